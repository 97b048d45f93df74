// Lists the tables, and shows the one that is chosen.

import { allRows, text } from "./api.js";
import { count, element, find, size } from "./dom.js";
import { showFailure } from "./editor.js";
import { run } from "./results.js";

const LATEST_ROWS = 100;
const TABLES = "SELECT keyspace_name, table_name FROM system_schema.tables";
const SIZES = `SELECT keyspace_name, table_name, sum(bytes), count(*) FROM system_views.catalog
  GROUP BY keyspace_name, table_name`;
const COLUMNS = `SELECT column_name, type, kind, position FROM system_schema.columns
  WHERE keyspace_name = ? AND table_name = ?`;
const KINDS = ["partition_key", "clustering", "static", "regular"];
const SYSTEM_KEYSPACE = /^system(_(auth|distributed|schema|traces|views|virtual_schema))?$/;

/** @typedef {{keyspace: string, name: string, facts: string}} Table */

const list = find("tables", HTMLElement);
const search = find("table-search", HTMLInputElement);
const condition = find("condition", HTMLInputElement);

/** @type {Table[]} */
let tables = [];
/** @type {Table | undefined} */
let chosen;
/** How the chosen table is written in a statement. */
let qualifiedName = "";

/**
 * @param {string} name
 * @returns {string}
 */
function quoted(name) {
  return `"${name.replaceAll('"', '""')}"`;
}

/**
 * @param {string} definition
 * @returns {string}
 */
function retention(definition) {
  const keep = /^ {4}(?:AND|WITH) retention = \{.*'keep': '([^']+)'/m.exec(definition)?.[1];
  const ttl = Number(/^ {4}AND default_time_to_live = (\d+)/m.exec(definition)?.[1]);
  const rules = [keep && `keeps ${keep}`, ttl && `rows expire after ${count(ttl, "second")}`].filter(Boolean);
  return rules.join(", ") || "keeps rows for ever";
}

/** @param {Table} table */
async function choose(table) {
  chosen = table;
  draw();
  list.querySelector(/** @type {"button"} */ ("[aria-current]"))?.focus();
  const fullName = `${quoted(table.keyspace)}.${quoted(table.name)}`;
  const [columns, described] = await Promise.all([
    allRows(COLUMNS, [table.keyspace, table.name]),
    allRows(`DESCRIBE ${fullName}`),
  ]);
  if (chosen !== table) return;
  columns.sort((a, b) => KINDS.indexOf(text(a[2])) - KINDS.indexOf(text(b[2])) || Number(a[3]) - Number(b[3]));
  const definition = described.map((row) => text(row.at(-1))).join("\n\n");
  // The definition has quotes only where a name needs them.
  const plainName = `${table.keyspace}.${table.name}`;
  qualifiedName = definition.split("\n", 1)[0].includes(` ${plainName} `) ? plainName : fullName;

  find("table", HTMLElement).hidden = false;
  find("table-name", HTMLElement).textContent = plainName;
  find("table-facts", HTMLElement).textContent = `${table.facts}; ${retention(definition)}`;
  find("table-definition", HTMLElement).textContent = definition;
  const items = columns.map(([name, type, kind, position]) => {
    const item = element("li", Number(position) >= 0 ? "key" : "", `${name} `, element("span", "dim", text(type)));
    return Object.assign(item, { title: text(kind).replace("_", " ") });
  });
  find("table-columns", HTMLElement).replaceChildren(...items);
  condition.value = "";

  const first = columns.find(([, , kind]) => kind === "clustering")?.map(text)[0];
  const order = first && (definition.includes(`\n    ${first} `) && /^[a-z]\w*$/.test(first) ? first : quoted(first));
  await run(`SELECT * FROM ${qualifiedName}${order ? ` ORDER BY ${order} DESC` : ""} LIMIT ${LATEST_ROWS}`, true);
}

function draw() {
  const wanted = search.value.trim().toLowerCase();
  const found = tables.filter(({ keyspace, name }) => `${keyspace}.${name}`.toLowerCase().includes(wanted));
  list.replaceChildren(found.length ? "" : element("p", "dim", tables.length ? "No table matches." : "There are no tables yet."));
  found.forEach((table, at) => {
    const button = element("button", "", table.name, element("small", "", table.facts));
    button.ariaCurrent = table.keyspace === chosen?.keyspace && table.name === chosen.name ? "true" : null;
    button.addEventListener("click", () => choose(table).catch(showFailure));
    list.append(table.keyspace === found[at - 1]?.keyspace ? "" : element("h3", "", table.keyspace), button);
  });
}

export async function loadTables() {
  const [names, sizes] = await Promise.all([allRows(TABLES), allRows(SIZES)]);
  const facts = new Map(
    sizes.map(([keyspace, name, bytes, files]) => [`${keyspace}.${name}`, `${size(Number(bytes))} in ${count(Number(files), "SSTable")}`]),
  );
  tables = names
    .map((row) => row.map(text))
    .filter(([keyspace]) => !SYSTEM_KEYSPACE.test(keyspace))
    .map(([keyspace, name]) => ({ keyspace, name, facts: facts.get(`${keyspace}.${name}`) ?? "nothing flushed yet" }))
    .sort((a, b) => a.keyspace.localeCompare(b.keyspace) || a.name.localeCompare(b.name));
  draw();
}

search.addEventListener("input", draw);

find("follow", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const filter = condition.value.trim();
  void run(`SELECT * FROM ${qualifiedName}${filter && ` WHERE ${filter}`} TAIL 20`, true);
});
