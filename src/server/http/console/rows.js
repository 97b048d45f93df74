// Draws rows as a table.

import { isNumber, text } from "./api.js";
import { element, find } from "./dom.js";

/** A longer value is cut off until it is asked for, since a browser takes seconds to lay out megabytes. */
const SHOWN_CHARACTERS_MAX = 2000;

const holder = find("rows", HTMLElement);
let body = element("tbody");
let heading = "";

export function clearRows() {
  holder.hidden = true;
  holder.replaceChildren();
  heading = "";
}

/**
 * @param {unknown} value
 * @param {string} type
 * @returns {HTMLElement}
 */
function cell(value, type) {
  const whole = text(value);
  const content = element("div", value === null ? "null" : "", whole.slice(0, SHOWN_CHARACTERS_MAX));
  if (whole.length > SHOWN_CHARACTERS_MAX) {
    const expand = element("button", "", "Show all");
    expand.addEventListener("click", () => content.replaceChildren(whole));
    content.append("… ", expand);
  }
  return element("td", isNumber(type) ? "number" : "", content);
}

/**
 * Starts a new table if the page has other columns than those that are shown.
 * @param {import("./api.js").Page} page
 * @param {unknown[][]} rows
 * @param {string} className
 * @returns {HTMLElement[]}
 */
function lines({ columns, types }, rows, className) {
  if (heading !== text([columns, types])) {
    heading = text([columns, types]);
    body = element("tbody");
    const names = columns.map((name, at) =>
      element("th", isNumber(types[at]) ? "number" : "", name, " ", element("small", "", types[at])),
    );
    holder.replaceChildren(element("table", "", element("thead", "", element("tr", "", ...names)), body));
  }
  holder.hidden = columns.length === 0;
  return rows.map((row) => element("tr", className, ...row.map((value, at) => cell(value, types[at]))));
}

/** @param {import("./api.js").Page} page */
export function appendRows(page) {
  lines(page, page.rows, "").forEach((line) => body.append(line));
}

/**
 * Puts the rows on top, newest first, and keeps no more than `most`.
 * @param {import("./api.js").Page} page
 * @param {number} most
 */
export function prependRows(page, most) {
  lines(page, page.rows.slice(-most), "new").forEach((line) => body.prepend(line));
  while (body.rows.length > most) body.deleteRow(-1);
}
