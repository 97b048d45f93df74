// The query editor: its text, its history, the query in the URL, and errors at their position.

import { Refusal } from "./api.js";
import { element, find } from "./dom.js";

const HISTORY_KEY = "lastn-history";
const HISTORY_MAX = 50;

export const editor = find("statement", HTMLTextAreaElement);
const choices = find("history", HTMLSelectElement);
const problem = find("problem", HTMLElement);

/** @returns {string[]} */
function pastStatements() {
  return JSON.parse(localStorage.getItem(HISTORY_KEY) ?? "[]");
}

function showHistory() {
  const options = pastStatements().map((past) => new Option(past.slice(0, 120), past));
  choices.replaceChildren(new Option("History", ""), ...options);
}

/** @returns {string | null} */
export function linkedStatement() {
  return new URLSearchParams(location.hash.slice(1)).get("q");
}

/**
 * Puts a statement in the history and the URL, unless it may hold a password.
 * @param {string} statement
 */
export function remember(statement) {
  if (/\bpassword\b/i.test(statement)) return;
  if (linkedStatement() !== statement) history.pushState(null, "", `#${new URLSearchParams({ q: statement })}`);
  const others = pastStatements().filter((past) => past !== statement);
  if (statement.length < 10_000) {
    localStorage.setItem(HISTORY_KEY, JSON.stringify([statement, ...others].slice(0, HISTORY_MAX)));
  }
  showHistory();
}

/** @param {string} note It hides the last one if it is empty. */
export function showNote(note) {
  problem.className = "note";
  problem.hidden = !note;
  problem.replaceChildren(note);
}

/**
 * @param {unknown} failure
 * @param {string} [statement] The text that the failure's position refers to.
 */
export function showFailure(failure, statement = "") {
  showNote(failure instanceof Error ? failure.message : String(failure));
  problem.className = "";
  if (!(failure instanceof Refusal && failure.line && failure.column)) return;
  const lines = statement.split("\n");
  const line = lines[failure.line - 1] ?? "";
  // The server counts characters, and JavaScript counts halves of some.
  const before = [...line].slice(0, failure.column - 1).join("");
  const word = /^(\w+|.)?/u.exec(line.slice(before.length))?.[0] ?? "";
  problem.append(element("pre", "", before, element("mark", "", word || "…"), line.slice(before.length + word.length)));
  if (editor.value !== statement) return;
  const start = [...lines.slice(0, failure.line - 1), before].join("\n").length;
  editor.focus();
  editor.setSelectionRange(start, start + word.length);
}

choices.addEventListener("change", () => {
  editor.value = choices.value || editor.value;
});

editor.addEventListener("keydown", (event) => {
  const step = { ArrowUp: 1, ArrowDown: -1 }[event.key];
  if (!event.altKey || !step) return;
  event.preventDefault();
  const past = pastStatements();
  editor.value = past[past.indexOf(editor.value) + step] ?? editor.value;
});

showHistory();
