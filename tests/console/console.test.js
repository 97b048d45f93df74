// Drives each screen of the console in Chromium, against the real binary.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

const HTML = `<img src=x onerror="document.title='ran'"><script>document.title='ran'</script>`;
const PASSWORD = "pass:wörd";
const ENDLESS = `SELECT time_bucket(1ms, ts) AS b FROM app.logs WHERE ts > 0 AND ts < '2100-01-01'
  GROUP BY b FILL(0) HAVING count(*) > 1000`;

const directory = mkdtempSync(join(tmpdir(), "lastn-console-"));
const children = [];
let browser, server, demo;

async function start(args, port, variables) {
  const addresses = ["--listen", "127.0.0.1:0", "--http-listen", `127.0.0.1:${port}`];
  const child = spawn(process.env.LASTN, [...args, ...addresses], { env: variables, stdio: ["ignore", "pipe", "inherit"] });
  children.push(child);
  for await (const line of createInterface(child.stdout)) {
    const url = /http:\S+/.exec(line)?.[0];
    if (url) return { child, url };
  }
  throw new Error("the server did not start");
}

function serve(port = 0) {
  const args = ["serve", "--log-level", "error", "--query-timeout", "10min", "--data-dir", join(directory, "data")];
  return start(args, port, { LASTN_ADMIN_PASSWORD: PASSWORD });
}

async function cql(query, values) {
  const headers = { authorization: `Basic ${Buffer.from(`admin:${PASSWORD}`).toString("base64")}` };
  const response = await fetch(`${server.url}v1/query`, { method: "POST", headers, body: JSON.stringify({ query, values }) });
  const answer = await response.json();
  assert.equal(answer.error, undefined);
  return answer.rows;
}

const log = (second, status, message = "") =>
  cql("INSERT INTO app.logs (host, ts, status, message) VALUES ('a', ?, ?, ?)", [second * 1000, status, message]);

async function eventually(holds) {
  for (let tries = 0; !(await holds()); tries++) {
    assert.ok(tries < 600, "it never came to pass");
    await sleep(50);
  }
}

/** Opens a page that fails its test on a script's error, or on a request to anywhere else. */
async function open(context, url, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1200, height: 800 }, ...options });
  const faults = [];
  page.on("pageerror", (error) => faults.push(error));
  page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().includes(new URL(url).origin) || faults.push(request.url()));
  context.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

async function logIn(page, password = PASSWORD) {
  await page.getByLabel("Role").fill("admin");
  await page.getByLabel("Password").fill(password);
  await page.keyboard.press("Enter");
  if (password === PASSWORD) await page.getByRole("button", { name: /^logs/ }).waitFor();
}

async function run(page, statement) {
  await page.getByLabel("Query").fill(statement);
  await page.keyboard.press("Control+Enter");
}

const shows = (page, id, text) => page.locator(id).filter({ hasText: text }).waitFor();
const column = (page, number) => page.locator(`#rows td:nth-child(${number})`).allTextContents();
const link = (url, statement) => `${url}#${new URLSearchParams({ q: statement })}`;

async function screenshot(page, name) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), animations: "disabled" });
}

before(async () => {
  const args = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"];
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args });
  [server, demo] = await Promise.all([serve(), start(["demo", "--serve", "--data-dir", join(directory, "demo")], 0, {})]);
  await cql("CREATE KEYSPACE app WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}");
  await cql("CREATE TABLE app.logs (host text, ts timestamp, message text, status int, PRIMARY KEY (host, ts))");
});

after(async () => {
  await browser?.close();
  await Promise.all(children.filter((child) => child.kill("SIGKILL")).map((child) => once(child, "exit")));
  rmSync(directory, { recursive: true });
});

test("a wrong password is refused, and the right one opens the linked query", async (context) => {
  const page = await open(context, link(server.url, "SELECT cluster_name FROM system.local"));
  await logIn(page, "wrong");
  await shows(page, "#log-in-problem", "password is wrong");
  await screenshot(page, "log-in");
  await logIn(page);
  await shows(page, "#rows", "lastn");
  await page.getByRole("button", { name: "Log out admin" }).click();
  await page.getByLabel("Password").waitFor();
});

test("a click shows a table's schema, retention, latest rows and SSTables", async (context) => {
  const page = await open(context, demo.url);
  await page.getByRole("button", { name: /^requests/ }).click();
  await shows(page, "#table-facts", "keeps 1d");
  await page.getByRole("button", { name: /^flights.*KiB in 53 SSTables|^flights.*MiB in 53 SSTables/ }).click();
  await shows(page, "#sstables", "Read 1 of 53 SSTables");
  await shows(page, "#sstables", "52 skipped: the limit was reached first");
  await shows(page, "#table-columns", "departs timestamp");
  assert.equal(await page.getByLabel("Query").inputValue(), "SELECT * FROM demo.flights ORDER BY departs DESC LIMIT 100");
  assert.deepEqual([await page.locator("rect").count(), await page.locator("rect.read").count()], [53, 1]);
  assert.match((await column(page, 2))[0], /^2014-01-01T/);
  await screenshot(page, "table");

  await run(page, `SELECT time_bucket(1d, departs) AS day, count(*) FILTER (WHERE delay > 60) AS late, avg(delay) AS mean_delay
FROM demo.flights WHERE departs < '2013-09-01' GROUP BY day ORDER BY day DESC LIMIT 90`);
  await shows(page, "#status", "90 rows");
  await shows(page, "#chart", "mean_delay");
  await shows(page, "#sstables", /17 skipped: outside the range\s*22 skipped: the limit/);
  await screenshot(page, "chart");
  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.getByRole("button", { name: "Light or dark" }).click();
  await page.reload();
  await shows(page, "#status", "90 rows");
  assert.notEqual(await background(), light);
  await screenshot(page, "dark");
});

test("a narrow window needs no scrolling sideways, and the keyboard is enough", async (context) => {
  const page = await open(context, demo.url, { viewport: { width: 380, height: 900 } });
  await page.getByRole("button", { name: /^requests/ }).waitFor();
  await page.getByLabel("Find a table").fill("req");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await shows(page, "#status", "100 rows");
  await page.getByLabel("Filter").fill("status = 200");
  // The count soon moves on, so each text is noted as it is shown.
  await page.locator("#status").evaluate((status) => {
    status.texts = [];
    new MutationObserver(() => status.texts.push(status.textContent)).observe(status, { childList: true });
  });
  await page.keyboard.press("Enter");
  const texts = () => page.locator("#status").evaluate((status) => status.texts);
  await eventually(async () => (await texts()).some((text) => /Live: 2[2-9] rows/.test(text)));
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await screenshot(page, "narrow");
  await page.keyboard.press("Escape");
  await shows(page, "#status", "Stopped");
});

test("a statement that is typed before the tables have come is not taken for a link", async (context) => {
  const page = await open(context, demo.url);
  await page.getByRole("button", { name: /^requests/ }).waitFor();
  const statement = "SELECT dest FROM demo.flights LIMIT 3";
  let [runs, release] = [0, undefined];
  const released = new Promise((resolve) => (release = resolve));
  await page.route("**/v1/**", async (route) => {
    const body = route.request().postData() ?? "";
    if (body.includes(statement)) runs++;
    if (body.includes("system_schema.tables")) await released;
    await route.continue();
  });
  await page.reload();
  await run(page, statement);
  await shows(page, "#status", "3 rows");
  release();
  await page.getByRole("button", { name: /^requests/ }).waitFor();
  await run(page, "SELECT dest FROM demo.flights LIMIT 4");
  await shows(page, "#status", "4 rows");
  assert.equal(runs, 1);
});

test("results page, download whole, and come back from the history", async (context) => {
  const page = await open(context, demo.url);
  const statement = "SELECT dest, flight FROM demo.flights LIMIT 700";
  await run(page, statement);
  await shows(page, "#status", "500 rows so far");
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByText("Download CSV").click()]);
  await page.getByText("More rows").click();
  await shows(page, "#status", "700 rows,");
  const lines = readFileSync(await download.path(), "utf8").trim().split("\n");
  assert.deepEqual(lines.slice(1).map((line) => line.split(",")[1]), await column(page, 2));

  await run(page, "SELECT '😀', plane\n  FROM demo.flights WHERE '😀' = plane LIMT 3");
  await shows(page, "#problem mark", "LIMT");
  assert.equal(await page.getByLabel("Query").evaluate((it) => it.value.slice(it.selectionStart, it.selectionEnd)), "LIMT");
  await screenshot(page, "error");
  await page.keyboard.press("Alt+ArrowUp");
  assert.equal(await page.getByLabel("Query").inputValue(), statement);
  await run(page, "CREATE ROLE r WITH PASSWORD = 'secret'");
  await shows(page, "#status", "Done");
  assert.doesNotMatch(page.url() + (await page.evaluate(() => JSON.stringify(localStorage))), /secret/);
});

test("stored text stays text, and integers keep every digit", async (context) => {
  const name = `"${HTML.replaceAll('"', '""')}"`;
  await cql(`CREATE TABLE app.odd (p text, ${name} timestamp, n bigint, all_n list<varint>, PRIMARY KEY (p, ${name}))`);
  for (const time of [1000, 2000]) {
    await cql(`INSERT INTO app.odd (p, ${name}, n, all_n) VALUES (?, ?, 9223372036854775807, [${"9".repeat(30)}])`, [HTML, time]);
  }
  await cql("FLUSH app.odd");
  const page = await open(context, server.url);
  await logIn(page);
  await page.getByRole("button", { name: /^odd/ }).click();
  await shows(page, "#status", "2 rows");
  const cells = await page.locator("#rows tbody tr:first-child td").allTextContents();
  assert.deepEqual(cells, [HTML, "1970-01-01T00:00:02Z", `[${"9".repeat(30)}]`, "9223372036854775807"]);
  await screenshot(page, "html");
  await run(page, `SELECT p, ${name}, n FROM app.odd`);
  await shows(page, "#chart", "<img src=x");
  await run(page, `SELECT "<img src=x>" FROM app.odd`);
  await shows(page, "#problem", "<img src=x>");
  assert.deepEqual([await page.title(), await page.locator("main img, main script").count()], ["lastn", 0]);
});

test("a link never runs a write, and another site's page cannot either", async (context) => {
  await cql("CREATE TABLE app.kept (p int PRIMARY KEY)");
  const page = await open(context, link(server.url, "DROP TABLE app.kept"));
  await logIn(page);
  await shows(page, "#problem", "has not run it");
  await cql("SELECT * FROM app.kept");
  await page.getByRole("button", { name: /^Run/ }).click();
  await page.getByRole("button", { name: /^kept/ }).waitFor({ state: "detached" });

  const site = createServer((_, response) => response.end("another site")).listen(0, "127.0.0.1");
  await once(site, "listening");
  const other = await browser.newPage();
  context.after(() => other.close().then(() => site.close()));
  await other.goto(`http://127.0.0.1:${site.address().port}/`);
  const send = (url) => fetch(url, { method: "POST", mode: "no-cors", body: '{"query": "DROP TABLE demo.requests"}' }).catch(() => {});
  await other.evaluate(send, `${demo.url}v1/query`);
  const check = await fetch(`${demo.url}v1/query`, { method: "POST", body: '{"query": "DESCRIBE demo.requests"}' });
  assert.equal(check.status, 200);
});

test("cancel stops the query in the server", async (context) => {
  const page = await open(context, server.url);
  await logIn(page);
  await run(page, ENDLESS);
  const running = async () => (await cql("SELECT count(*) FROM system_views.queries"))[0][0] - 1;
  await eventually(async () => (await running()) === 1);
  await page.getByRole("button", { name: /^Cancel/ }).click();
  await shows(page, "#status", "Cancelled");
  await eventually(async () => (await running()) === 0);
});

test("the live view filters, pauses, and outlasts the server, with no gap and no repeat", async (context) => {
  await log(50, 500, "first");
  const page = await open(context, server.url);
  await logIn(page);
  await page.getByRole("button", { name: /^logs/ }).click();
  await shows(page, "#status", "1 row");
  await page.getByLabel("Filter").fill("status >= 500");
  await page.getByText("Follow live").click();
  await shows(page, "#status", "Live: 1 row");
  await log(51, 200, "filtered out");
  await log(10, 503, HTML);
  await shows(page, "#status", "Live: 2 rows");

  await page.getByRole("button", { name: "Pause" }).click();
  await log(52, 500, "while paused");
  await shows(page, "#status", "Paused: 2 rows");
  await page.getByRole("button", { name: "Resume" }).click();
  await shows(page, "#status", "Live: 3 rows");

  server.child.kill("SIGKILL");
  await page.getByText("cannot be reached").waitFor();
  await screenshot(page, "away");
  server = await serve(new URL(server.url).port);
  await log(53, 500, "after the restart");
  await shows(page, "#status", "Live: 4 rows");
  await page.getByText("cannot be reached").waitFor({ state: "hidden" });
  assert.deepEqual(await column(page, 3), ["after the restart", "while paused", HTML, "first"]);
  await screenshot(page, "live");
});

test("a cluster's owners and their lag are listed, and a single node has none", async (context) => {
  const page = await open(context, server.url);
  await logIn(page);
  await page.getByRole("button", { name: /^logs/ }).waitFor();
  const cluster = page.getByRole("region", { name: "Cluster" });
  assert.equal(await cluster.count(), 0);

  const rows = [[0, HTML, "serving", 10, 2048], [1, HTML, "waiting", 0, 1024], [2, null, "unowned", null, null]];
  await page.route("**/v1/query", (route) =>
    route.request().postData().includes("system_views.shards") ? route.fulfill({ json: { columns: [], rows } }) : route.continue(),
  );
  await page.getByLabel("Query").fill("DESCRIBE app.logs");
  await page.keyboard.press("Control+Enter");
  await cluster.waitFor();
  assert.deepEqual(await cluster.getByRole("listitem").allTextContents(), [
    "No owner1 shard, 1 not serving",
    `${HTML}2 shards, 1 not serving10 B unconfirmed, 3 KiB unpublished`,
  ]);
});
