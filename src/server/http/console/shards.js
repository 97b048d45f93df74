// Shows which node owns each shard of a cluster, and how far Kafka and the bucket are behind. A single node shows nothing.

import { allRows, text } from "./api.js";
import { count, element, find, size } from "./dom.js";

const REFRESH_MILLIS = 2000;
const SHARDS = "SELECT shard, owner, state, unconfirmed_bytes, unpublished_bytes FROM system_views.shards";

const holder = find("cluster", HTMLElement);
let timer = 0;

/**
 * @param {string} owner
 * @param {unknown[][]} shards
 * @returns {HTMLElement}
 */
function node(owner, shards) {
  /** @type {(column: number) => string} */
  const total = (column) => size(shards.reduce((sum, row) => sum + Number(row[column]), 0));
  const marks = shards.map(([shard, , state]) =>
    Object.assign(element("i", state === "serving" ? "" : "idle"), { title: `Shard ${shard}: ${state}` }),
  );
  const idle = shards.filter(([, , state]) => state !== "serving").length;
  const facts = [count(shards.length, "shard"), idle && `${idle} not serving`].filter(Boolean).join(", ");
  const lag = owner ? [element("small", "", `${total(3)} unconfirmed, ${total(4)} unpublished`)] : [];
  return element("li", "", owner || "No owner", element("div", "", ...marks), element("small", "", facts), ...lag);
}

/** It goes on by itself for as long as the server answers that it is in a cluster. */
export async function showShards() {
  const rows = await allRows(SHARDS).catch(() => []);
  /** @type {(row: unknown[]) => string} */
  const ownerOf = ([, owner]) => (owner === null ? "" : text(owner));
  const owners = [...new Set(rows.map(ownerOf))].sort();
  const nodes = owners.map((owner) => node(owner, rows.filter((row) => ownerOf(row) === owner)));
  holder.replaceChildren(element("h3", "", "Cluster"), element("ul", "", ...nodes));
  holder.hidden = !rows.length;
  clearTimeout(timer);
  if (rows.length) timer = setTimeout(showShards, REFRESH_MILLIS);
}
