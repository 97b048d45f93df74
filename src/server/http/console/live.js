// Follows a tail. After a pause or a lost connection it goes on from its last event, so it misses and repeats nothing.

import { Refusal, parse, pause, request } from "./api.js";
import { count, find } from "./dom.js";
import { prependRows } from "./rows.js";

const SHOWN_ROWS_MAX = 500;

const status = find("status", HTMLElement);
const toggle = find("pause", HTMLButtonElement);

/**
 * Reads server-sent events. The browser's own EventSource cannot log in.
 * @param {Response} response
 * @returns {AsyncGenerator<Record<string, string>>}
 */
async function* events(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; (chunk = await reader?.read()) && !chunk.done; ) {
    rest += chunk.value;
    const whole = chunk.value.includes("\n") ? rest.split("\n\n") : [rest];
    rest = whole.pop() ?? "";
    for (const event of whole) {
      yield Object.fromEntries(event.split("\n").map((line) => [line.split(":", 1)[0], line.slice(line.indexOf(":") + 2)]));
    }
  }
}

/**
 * Returns only when `signal` stops it, or by an error that another try would not cure.
 * @param {string} statement
 * @param {AbortSignal} signal
 */
export async function follow(statement, signal) {
  let [lastId, total, isPaused, connection] = ["", 0, false, new AbortController()];
  let wake = () => {};
  /** @type {(state: string) => void} */
  const show = (state) => {
    toggle.textContent = isPaused ? "Resume" : "Pause";
    status.textContent = `${state}: ${count(total, "row")}, newest first${total > SHOWN_ROWS_MAX ? `; ${SHOWN_ROWS_MAX} are shown` : ""}`;
  };
  const onToggle = () => {
    isPaused = !isPaused;
    show(isPaused ? "Paused" : "Connecting");
    if (isPaused) connection.abort();
    else wake();
  };
  toggle.addEventListener("click", onToggle, { signal });
  signal.addEventListener("abort", () => wake());
  show("Connecting");
  toggle.hidden = false;
  while (!signal.aborted) {
    if (isPaused) {
      await new Promise((resolve) => (wake = () => resolve(null)));
      continue;
    }
    connection = new AbortController();
    const either = AbortSignal.any([signal, connection.signal]);
    try {
      const path = `v1/tail?${new URLSearchParams({ query: statement })}`;
      for await (const { id, event, data } of events(await request(path, { signal: either, headers: { "last-event-id": lastId } }))) {
        if (either.aborted) break;
        if (event === "error") throw new Refusal(parse(data).error);
        if (data) {
          const page = parse(data);
          total += page.rows.length;
          prependRows(page, SHOWN_ROWS_MAX);
        }
        lastId = id;
        show("Live");
      }
    } catch (failure) {
      if (failure instanceof Refusal && !["away", "overloaded", "io"].includes(failure.code)) throw failure;
    }
    if (!either.aborted) {
      show("Connecting");
      await pause();
    }
  }
}
