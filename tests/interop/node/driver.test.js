// cassandra-driver, on its default settings.

import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { execFile } from "node:child_process";
import { env } from "node:process";
import { after, before, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";

import cassandra from "cassandra-driver";

const { types } = cassandra;
const client = new cassandra.Client({
  contactPoints: [`127.0.0.1:${env.INTEROP_PORT}`],
  localDataCenter: "datacenter1",
  keyspace: "node",
});
const prepared = { prepare: true };
const insert = "INSERT INTO events (sensor, seq, value) VALUES (?, ?, ?)";

before(() => client.connect());
after(() => client.shutdown());

test("schema metadata", async () => {
  const events = await client.metadata.getTable("node", "events");
  assert.deepEqual([events.partitionKeys[0].name, events.clusteringKeys[0].name], ["sensor", "seq"]);
  assert.deepEqual(events.clusteringOrder, ["DESC"]);
  assert.ok(events.columnsByName.unit.isStatic);
  assert.match(events.compactionClass, /TimeWindowCompactionStrategy$/);
  assert.deepEqual(events.indexes.map((index) => index.name), ["events_by_value"]);
  const address = await client.metadata.getUdt("node", "address");
  assert.deepEqual(address.fields.map((field) => field.name), ["street", "zip"]);
  assert.equal(client.getReplicas("node", Buffer.from("key")).length, 1);

  await client.execute("ALTER TABLE events ADD note text");
  assert.ok((await client.metadata.getTable("node", "events")).columnsByName.note);
});

test("every type", async () => {
  const values = {
    ascii_: "plain",
    bigint_: types.Long.fromString("-9000000000"),
    blob_: Buffer.from([0, 255]),
    boolean_: true,
    date_: types.LocalDate.fromString("2024-02-29"),
    decimal_: types.BigDecimal.fromString("12.50"),
    double_: 0.1,
    duration_: new types.Duration(1, 2, 3),
    float_: 1.5,
    inet_: types.InetAddress.fromString("192.0.2.1"),
    int_: -7,
    smallint_: 300,
    text_: "héllo",
    time_: types.LocalTime.fromString("13:14:15.5"),
    timestamp_: new Date("2024-02-29T13:14:15.500Z"),
    timeuuid_: types.TimeUuid.fromString("7e3a1000-c01f-11ee-8000-000000000001"),
    tinyint_: -8,
    uuid_: types.Uuid.fromString("123e4567-e89b-42d3-a456-426614174000"),
    varint_: types.Integer.fromString("18446744073709551616"),
    list_: [3, 1, 3],
    set_: ["a", "b"],
    map_: { k: [1, 2] },
    tuple_: new types.Tuple(1, "one"),
    udt_: { street: "High", zip: 7 },
  };
  const names = Object.keys(values);
  const markers = names.map((name) => `:${name}`);
  await client.execute(`INSERT INTO every_type (id, ${names}) VALUES (2, ${markers})`, values, prepared);
  const { rows } = await client.execute(`SELECT ${names} FROM every_type WHERE id IN (1, 2)`);
  const plain = (value) => JSON.parse(JSON.stringify(value, (key, part) => (key === "duration_" ? `${part}` : part)));
  assert.deepEqual(plain(rows), plain([values, values]));
});

test("paging", async () => {
  const sequence = Array.from({ length: 250 }, (_, index) => 249 - index);
  await cassandra.concurrent.executeConcurrent(client, insert, sequence.map((seq) => [1, seq, 0]));
  const result = await client.execute("SELECT seq FROM events WHERE sensor = ?", [1], { ...prepared, fetchSize: 100 });
  assert.equal(result.rows.length, 100);
  const found = [];
  for await (const row of result) {
    found.push(row.seq);
  }
  assert.deepEqual(found, sequence);
});

test("batches", async () => {
  await client.batch([1, 2].map((seq) => ({ query: insert, params: [2, seq, seq * 10] })), prepared);
  const { rows } = await client.execute("SELECT value FROM events WHERE sensor = 2");
  assert.deepEqual(rows.map((row) => row.value), [20, 10]);

  const refused = await client.batch(["UPDATE events SET value = 0 WHERE sensor = 2 AND seq = 1 IF value = 99"]);
  assert.deepEqual([refused.wasApplied(), refused.first().value], [false, 10]);

  const raise = "UPDATE totals SET n = n + ? WHERE id = 1";
  await client.batch([2, 3].map((by) => ({ query: raise, params: [by] })), { ...prepared, counter: true });
  assert.equal((await client.execute("SELECT n FROM totals")).first().n.toNumber(), 5);
});

test("tracing", async () => {
  const { info } = await client.execute("SELECT * FROM events WHERE sensor = 1 LIMIT 10", [], { traceQuery: true });
  const trace = await client.metadata.getTrace(info.traceId);
  assert.ok(trace.events.some((event) => event.activity.startsWith("Read ")));
});

test("restart", { timeout: 240_000 }, async () => {
  const read = () => client.execute("SELECT value FROM events WHERE sensor = ?", [3], prepared);
  await client.execute(insert, [3, 1, 30], prepared);
  await read();
  await promisify(execFile)(env.INTEROP_CONTROL, ["restart"]);
  for (let attempt = 0; attempt < 1200 && !(await read().catch(() => null)); attempt++) {
    await setTimeout(100);
  }
  assert.equal((await read()).first().value, 30);
});
