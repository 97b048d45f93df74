// Runs a statement, and shows what comes back. One runs at a time.

import { Refusal, query, request } from "./api.js";
import { clearChart, showChart } from "./chart.js";
import { count, element, find } from "./dom.js";
import { editor, remember, showFailure, showNote } from "./editor.js";
import { follow } from "./live.js";
import { appendRows, clearRows } from "./rows.js";
import { clearSstables, showSstables } from "./sstables.js";

const PAGE_ROWS = 500;
const ENDS_IN_TAIL = /\btail\s+\d+(\s+allow\s+filtering)?[\s;]*$/i;

const status = find("status", HTMLElement);
const [cancelButton, pause, more, download] = ["cancel", "pause", "more", "download"].map((id) => find(id, HTMLButtonElement));

/** @type {AbortController | undefined} */
let running;
/** @type {{statement: string, result: import("./api.js").Page} | undefined} */
let shown;

/** Closing the connection stops the query in the server too. */
export function cancel() {
  if (!running) return;
  running.abort();
  running = undefined;
  status.textContent = pause.hidden ? "Cancelled" : "Stopped";
  cancelButton.hidden = pause.hidden = true;
}

/**
 * @param {string} statement
 * @param {(signal: AbortSignal) => Promise<void>} work
 */
async function attempt(statement, work) {
  cancel();
  const own = (running = new AbortController());
  showNote("");
  status.textContent = "Running…";
  cancelButton.hidden = false;
  try {
    await work(own.signal);
  } catch (failure) {
    if (own.signal.aborted) return;
    status.textContent = "";
    if (failure instanceof Refusal && failure.code === "read_only") {
      showNote("This statement is not a query, so the link has not run it. Read it, and press Run if you want it.");
    } else {
      showFailure(failure, statement);
    }
  }
  if (running === own) {
    own.abort();
    running = undefined;
    cancelButton.hidden = pause.hidden = true;
  }
}

/**
 * @param {string} statement
 * @param {object} fields
 * @param {AbortSignal} signal
 */
async function addPage(statement, fields, signal) {
  const started = performance.now();
  const page = await query(statement, { ...fields, page_size: PAGE_ROWS }, signal);
  const time = `${Math.ceil(performance.now() - started)} ms`;
  const result = { ...page, rows: (shown?.result.rows ?? []).concat(page.rows) };
  shown = { statement, result };
  appendRows(page);
  showChart(result);
  showNote(page.warnings?.join(" ") ?? "");
  more.hidden = !page.next_page;
  download.hidden = page.columns.length === 0 || page.columns[0] === "[applied]";
  await showSstables(page.trace, signal);
  status.textContent = page.columns.length
    ? `${count(result.rows.length, "row")}${page.next_page ? " so far" : ""}, ${time}`
    : `Done, ${time}`;
}

/**
 * @param {string} statement
 * @param {boolean} isReadOnly Whether the server is to refuse anything but a query.
 */
export async function run(statement, isReadOnly) {
  editor.value = statement;
  remember(statement);
  shown = undefined;
  more.hidden = download.hidden = true;
  [clearRows, clearChart, clearSstables].forEach((clear) => clear());
  await attempt(statement, (signal) =>
    ENDS_IN_TAIL.test(statement)
      ? follow(statement, signal)
      : addPage(statement, { trace: true, read_only: isReadOnly }, signal),
  );
}

cancelButton.addEventListener("click", cancel);

more.addEventListener("click", () => {
  if (!shown) return;
  const { statement, result } = shown;
  void attempt(statement, (signal) => addPage(statement, { page: result.next_page, read_only: true }, signal));
});

download.addEventListener("click", () => {
  const statement = shown?.statement ?? "";
  void attempt(statement, async (signal) => {
    const body = JSON.stringify({ query: statement, read_only: true });
    const file = await (await request("v1/query", { method: "POST", body, signal, headers: { accept: "text/csv" } })).blob();
    const link = Object.assign(element("a"), { href: URL.createObjectURL(file), download: "result.csv" });
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    status.textContent = "Downloaded all rows";
  });
});
