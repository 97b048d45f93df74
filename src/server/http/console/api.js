// Talks to the server's HTTP interface.

import { find } from "./dom.js";

/**
 * @typedef {object} Trace
 * @property {string | null} keyspace
 * @property {string | null} table
 * @property {{micros: number, activity: string}[]} events
 * @property {{id: number, outcome: string}[]} sstables
 *
 * @typedef {object} Page
 * @property {string[]} columns
 * @property {string[]} types
 * @property {unknown[][]} rows
 * @property {string} [next_page]
 * @property {string[]} [warnings]
 * @property {Trace} [trace]
 */

const RETRY_MILLIS = 1000;

export class Refusal extends Error {
  /** @param {{code: string, message: string, line?: number, column?: number}} error */
  constructor(error) {
    super(error.message);
    this.code = error.code;
    this.line = error.line;
    this.column = error.column;
  }
}

/** It is kept in memory only, and so is gone with the page. */
let authorization = "";

/** Tells of `unauthenticated` when a log-in is needed, and of `back` when the server answers again. */
export const server = new EventTarget();

/**
 * @param {string} role
 * @param {string} password
 */
export function setCredentials(role, password) {
  authorization = `Basic ${btoa(String.fromCharCode(...new TextEncoder().encode(`${role}:${password}`)))}`;
}

/**
 * Parses JSON. A number that JavaScript would write with other digits keeps those that it came with.
 * @param {string} json
 * @returns {any}
 */
export function parse(json) {
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const keepDigits = (_, value, context) =>
    typeof value === "number" && context && String(value) !== context.source
      ? Reflect.get(JSON, "rawJSON")(context.source)
      : value;
  return JSON.parse(json, keepDigits);
}

/**
 * @param {unknown} value
 * @returns {string}
 */
export function text(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}

/**
 * @param {string} type
 * @returns {boolean}
 */
export function isNumber(type) {
  return /^((tiny|small|big|var)?int|counter|float|double|decimal)$/.test(type);
}

/** @returns {Promise<void>} */
export function pause() {
  return new Promise((resolve) => setTimeout(resolve, RETRY_MILLIS));
}

async function awaitServer() {
  const notice = find("away", HTMLElement);
  if (!notice.hidden) return;
  notice.hidden = false;
  while (!(await fetch("console/icon.svg").catch(() => null))?.ok) await pause();
  notice.hidden = true;
  server.dispatchEvent(new Event("back"));
}

/**
 * @param {string} path
 * @param {RequestInit & {headers?: Record<string, string>}} options
 * @returns {Promise<Response>}
 */
export async function request(path, options) {
  const headers = { ...options.headers, ...(authorization && { authorization }) };
  // Without credentials of its own, the browser does not show its own prompt for them.
  const response = await fetch(path, { ...options, headers, credentials: "omit" }).catch((failure) => {
    if (options.signal?.aborted) throw failure;
    void awaitServer();
    throw new Refusal({ code: "away", message: "The server did not answer." });
  });
  if (response.ok) return response;
  if (response.status === 401) server.dispatchEvent(new Event("unauthenticated"));
  // A proxy's errors are not JSON.
  const other = { error: { code: "away", message: `The server answered with the status ${response.status}.` } };
  throw new Refusal((await response.json().catch(() => other)).error);
}

/**
 * @param {string} statement
 * @param {object} [fields] The other fields of the request.
 * @param {AbortSignal} [signal]
 * @returns {Promise<Page>}
 */
export async function query(statement, fields, signal) {
  const body = JSON.stringify({ query: statement, ...fields });
  return parse(await (await request("v1/query", { method: "POST", body, signal })).text());
}

/**
 * @param {string} statement
 * @param {unknown[]} [values]
 * @param {AbortSignal} [signal]
 * @returns {Promise<unknown[][]>}
 */
export async function allRows(statement, values, signal) {
  let page = await query(statement, { values }, signal);
  let rows = page.rows;
  while (page.next_page) {
    page = await query(statement, { values, page: page.next_page }, signal);
    rows = rows.concat(page.rows);
  }
  return rows;
}
