// Starts the console, and connects its parts.

import { Refusal, server } from "./api.js";
import { redrawChart } from "./chart.js";
import { find } from "./dom.js";
import { editor, linkedStatement, showFailure } from "./editor.js";
import { setUpLogIn } from "./login.js";
import { cancel, run } from "./results.js";
import { showShards } from "./shards.js";
import { loadTables } from "./tables.js";

const THEME_KEY = "lastn-theme";

/** @returns {Promise<boolean>} Whether the server let the tables be listed. */
async function refreshTables() {
  try {
    await loadTables();
    void showShards();
    return true;
  } catch (failure) {
    // These two have a place of their own on the page.
    if (!(failure instanceof Refusal && ["away", "bad_credentials"].includes(failure.code))) showFailure(failure);
    return false;
  }
}

/** Anyone can make a link, so the server is told to refuse all but a query. */
function runLinked() {
  const statement = linkedStatement();
  if (statement) void run(statement, true);
}

async function runTyped() {
  if (!editor.value.trim()) return;
  const mayChangeTables = !/^\s*select\b/i.test(editor.value);
  await run(editor.value, false);
  if (mayChangeTables) await refreshTables();
}

async function start() {
  const typed = editor.value;
  // On a slow link the user may have begun a statement of their own meanwhile.
  if ((await refreshTables()) && editor.value === typed) runLinked();
}

const root = document.documentElement;
root.style.colorScheme = localStorage.getItem(THEME_KEY) ?? "";
find("theme", HTMLButtonElement).addEventListener("click", () => {
  const theme = root.style.colorScheme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.style.colorScheme = theme === "dark" ? "light" : "dark";
  localStorage.setItem(THEME_KEY, root.style.colorScheme);
  redrawChart();
});

find("run", HTMLButtonElement).addEventListener("click", runTyped);
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    void runTyped();
  } else if (event.key === "Escape") {
    cancel();
  }
});
addEventListener("popstate", runLinked);
server.addEventListener("back", refreshTables);
setUpLogIn(start);
void start();
