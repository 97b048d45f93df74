// Draws a table's SSTables on a time axis, each coloured by what the query did with it.

import { allRows, text } from "./api.js";
import { count, element, find, size } from "./dom.js";

/** The trace's word for each fate, and what it means. */
const FATES = new Map([
  ["read", "read"],
  ["counted", "counted from summaries"],
  ["filter", "skipped: cannot match the filter"],
  ["bloom", "skipped: lack the partition"],
  ["expired", "skipped: expired"],
  ["slice", "skipped: outside the range"],
  ["limit", "skipped: the limit was reached first"],
]);
const LANES_MAX = 8;
const LANE_PIXELS = 18;
/** The least part of the axis that an SSTable takes, so that it can be seen. */
const WIDTH_MIN = 0.004;
const CATALOG = `SELECT sstable, min_clustering, max_clustering, min_writetime, max_writetime, rows, bytes
  FROM system_views.catalog WHERE keyspace_name = ? AND table_name = ?`;

const holder = find("sstables", HTMLElement);

/** @typedef {{first: number, last: number, fate: string, title: string}} Span */

export function clearSstables() {
  holder.hidden = true;
}

/**
 * @param {unknown} key The clustering values of a row, with commas between them.
 * @returns {number} The first of them in milliseconds, or NaN if it is no time.
 */
function clusteringTime(key) {
  const first = text(key).split(",")[0];
  return /^\d{4}-\d\d-\d\d/.test(first) ? Date.parse(first.replace(" ", "T")) : NaN;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(Node | string)[]} children
 * @returns {SVGElement}
 */
function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, String(value)));
  made.append(...children);
  return made;
}

/**
 * SSTables that overlap in time lie under each other.
 * @param {Span[]} spans
 * @param {string} meaning What the times are.
 * @returns {Element[]}
 */
function picture(spans, meaning) {
  spans.sort((a, b) => a.first - b.first);
  const start = spans[0].first;
  const length = spans.reduce((most, span) => Math.max(most, span.last - start), 1);
  /** @type {number[]} Where the last SSTable of each lane ends. */
  const ends = [];
  const bars = spans.map(({ first, last, fate, title }) => {
    const free = ends.findIndex((end) => end < first);
    const lane = free >= 0 ? free : ends.length < LANES_MAX ? ends.length : ends.indexOf(Math.min(...ends));
    ends[lane] = last;
    const width = Math.max(WIDTH_MIN, (last - first) / length);
    const x = Math.min((first - start) / length, 1 - width);
    const place = { x: `${100 * x}%`, width: `${100 * width}%`, y: lane * LANE_PIXELS, height: LANE_PIXELS, rx: 2 };
    return shape("rect", { ...place, class: fate }, shape("title", {}, title));
  });
  const svg = shape("svg", { height: ends.length * LANE_PIXELS, role: "img", "aria-label": `The SSTables by ${meaning}` });
  // Those that were read come last, so that none is hidden.
  [false, true].forEach((isRead) => bars.forEach((bar) => bar.classList.contains("read") === isRead && svg.append(bar)));
  const characters = length > 5 * 86_400_000 ? 10 : length > 300_000 ? 16 : 19;
  const ticks = [0, 1, 2, 3, 4].map((tick) => new Date(start + (tick * length) / 4).toJSON() ?? "");
  const labels = ticks.map((tick) => element("span", "", tick.slice(0, characters).replace("T", " ")));
  return [svg, element("div", "axis", ...labels)];
}

/**
 * @param {import("./api.js").Trace | undefined} trace
 * @param {AbortSignal} signal
 */
export async function showSstables(trace, signal) {
  if (!trace?.sstables.length) return;
  const fates = new Map(trace.sstables.map(({ id, outcome }) => [id, outcome]));
  // A merge may have replaced some since the query ran.
  const known = (await allRows(CATALOG, [trace.keyspace, trace.table], signal)).filter(([id]) => fates.has(Number(id)));
  const hasTimes = known.every(([, first, last]) => first === null || clusteringTime(first) <= clusteringTime(last));
  const spans = known.map(([id, firstKey, lastKey, firstWrite, lastWrite, rows, bytes]) => {
    const fate = fates.get(Number(id)) ?? "";
    const [first, last] =
      hasTimes && firstKey !== null
        ? [firstKey, lastKey].map(clusteringTime)
        : [firstWrite, lastWrite].map((micros) => Number(text(micros)) / 1000);
    const title = `SSTable ${id}, with ${count(Number(rows), "row")} in ${size(Number(bytes))}; ${FATES.get(fate)}`;
    return { first, last, fate, title };
  });
  /** @type {(fate: string) => number} */
  const total = (fate) => trace.sstables.filter(({ outcome }) => outcome === fate).length;
  const legend = [...FATES].filter(([fate]) => total(fate)).map(([fate, words]) => element("li", fate, `${total(fate)} ${words}`));
  const meaning = hasTimes && known.some(([, first]) => first !== null) ? "the times of their rows" : "write time";
  const events = trace.events.map(({ micros, activity }) => `${String(micros).padStart(7)} µs  ${activity}`);
  const summary = `Read ${total("read")} of ${count(trace.sstables.length, "SSTable")}`;
  holder.replaceChildren(
    element("p", "", element("strong", "", summary), element("span", "dim", `, shown by ${meaning} in UTC`)),
    ...(spans.length ? picture(spans, meaning) : []),
    element("ul", "", ...legend),
    element("details", "", element("summary", "", "The trace"), element("pre", "", events.join("\n"))),
  );
  holder.hidden = false;
}
