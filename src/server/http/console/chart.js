// Draws a result of times and numbers as lines. One further column, such as a host's name, gives a line for each of its values.

import { isNumber, text } from "./api.js";
import { element, find } from "./dom.js";

const COLOURS = ["#1f9d6b", "#3b82e0", "#d9822b", "#9b6bdf", "#d9534f", "#1fa2b5", "#c45ba0", "#8a9a2b"];
const HEIGHT_PIXELS = 220;

const holder = find("chart", HTMLElement);
const Plot = /** @type {typeof import("uplot")} */ (Reflect.get(window, "uPlot"));
/** @type {import("uplot") | undefined} */
let plot;

export function clearChart() {
  plot?.destroy();
  plot = undefined;
  holder.hidden = true;
  holder.replaceChildren();
}

/**
 * @param {import("./api.js").Page} result
 * @returns {Map<string, Map<number, number>> | undefined} The points of each line, by their time in milliseconds.
 */
function linesOf({ columns, types, rows }) {
  const time = types.findIndex((type) => type === "timestamp" || type === "date");
  const others = [...types.keys()].filter((at) => at !== time);
  const labels = others.filter((at) => !isNumber(types[at]));
  const numbers = others.filter((at) => isNumber(types[at]));
  if (time < 0 || numbers.length === 0 || labels.length > 1) return undefined;
  const lines = new Map();
  for (const row of rows) {
    const millis = Date.parse(text(row[time]));
    for (const at of numbers) {
      const parts = labels.map((label) => text(row[label]).slice(0, 40));
      const name = [...parts, ...(numbers.length > 1 || parts.length === 0 ? [columns[at]] : [])].join(" ");
      const points = lines.get(name) ?? lines.set(name, new Map()).get(name);
      // Two values for one moment make no line.
      if (points.has(millis)) return undefined;
      const value = Number(text(row[at]));
      if (Number.isFinite(millis) && Number.isFinite(value)) points.set(millis, value);
    }
  }
  return lines;
}

/** @param {import("./api.js").Page} result */
export function showChart(result) {
  clearChart();
  const all = [...(linesOf(result) ?? [])];
  const lines = all.slice(0, COLOURS.length);
  const times = [...new Set(lines.flatMap(([, points]) => [...points.keys()]))].sort((a, b) => a - b);
  if (times.length < 2) return;
  holder.hidden = false;
  const rule = { stroke: "#8884", width: 1 };
  const axis = { stroke: () => getComputedStyle(holder).color, grid: rule, ticks: rule };
  const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 5 });
  /** @type {import("uplot").Options} */
  const options = {
    width: holder.clientWidth,
    height: HEIGHT_PIXELS,
    ms: 1,
    tzDate: (millis) => Plot.tzDate(new Date(millis), "Etc/UTC"),
    axes: [axis, { ...axis, size: 60, values: (_, ticks) => ticks.map(short.format) }],
    series: [
      { label: "UTC", value: (_, millis) => (millis === null ? "–" : new Date(millis).toISOString()) },
      ...lines.map(([label], at) => ({ label, stroke: COLOURS[at], width: 1.5, spanGaps: lines.length > 1 })),
    ],
  };
  plot = new Plot(options, [times, ...lines.map(([, points]) => times.map((time) => points.get(time) ?? null))], holder);
  if (all.length > lines.length) holder.append(element("p", "", `The first ${lines.length} of ${all.length} lines.`));
  if (result.next_page) holder.append(element("p", "", "The chart has only the rows that are loaded."));
}

/** Follows a change of the window's size or of the theme. */
export function redrawChart() {
  plot?.setSize({ width: holder.clientWidth, height: HEIGHT_PIXELS });
}

addEventListener("resize", redrawChart);
