// Asks for a role and a password when the server wants them.

import { query, server, setCredentials } from "./api.js";
import { find } from "./dom.js";

const dialog = find("log-in", HTMLDialogElement);
const role = find("role", HTMLInputElement);
const password = find("password", HTMLInputElement);
const problem = find("log-in-problem", HTMLElement);
const logOut = find("log-out", HTMLButtonElement);

/** @param {() => void} onLogIn */
export function setUpLogIn(onLogIn) {
  server.addEventListener("unauthenticated", () => dialog.open || dialog.showModal());
  logOut.addEventListener("click", () => location.reload());
  dialog.addEventListener("submit", async (event) => {
    event.preventDefault();
    setCredentials(role.value, password.value);
    password.value = "";
    try {
      await query("SELECT key FROM system.local");
    } catch (failure) {
      problem.textContent = failure instanceof Error ? failure.message : "";
      password.focus();
      return;
    }
    problem.textContent = "";
    logOut.textContent = `Log out ${role.value}`;
    logOut.hidden = false;
    dialog.close();
    onLogIn();
  });
}
