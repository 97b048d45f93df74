//! Queries, ingest and tails over HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lastn::unstable::env::{Fault, SimDisk};
use lastn::unstable::server::{self, Config, Server};
use lastn::unstable::session::{self, Database, Settings};
use lastn::unstable::storage::EngineOptions;
use serde_json::{Value, json};

use crate::fixture::*;

const LOGS: &str = "CREATE TABLE k.logs (host text, ts timestamp, n bigint, note text, tags set<text>, PRIMARY KEY (host, ts))";
const INGEST: &str = "POST /v1/ingest/k/logs";

struct Site {
    database: Database,
    server: Server,
    disk: SimDisk,
    /// Lines that every request has.
    headers: String,
}

struct Answer {
    status: u16,
    headers: String,
    body: BufReader<std::net::TcpStream>,
}

impl Answer {
    fn text(self) -> String {
        std::io::read_to_string(self.body).unwrap()
    }

    #[track_caller]
    fn json(self) -> Value {
        let (status, text) = (self.status, self.text());
        assert_eq!(status, 200, "{text}");
        serde_json::from_str(&text).unwrap()
    }

    #[track_caller]
    fn refuses(self, status: u16, words: &str) -> Value {
        let (found, text) = (self.status, self.text());
        let error = serde_json::from_str::<Value>(&text).unwrap()["error"].take();
        assert!(
            found == status
                && error["code"].is_string()
                && error["message"].as_str().unwrap().contains(words),
            "{found} {text}"
        );
        error
    }

    /// The name, the data and the id of the next event that has data.
    fn event(&mut self) -> (String, Value, String) {
        let mut fields = std::collections::HashMap::new();
        for line in self.body.by_ref().lines().map(Result::unwrap) {
            match line.split_once(": ") {
                Some((name, value)) => drop(fields.insert(name.to_owned(), value.to_owned())),
                None if fields.contains_key("data") => break,
                None => {}
            }
        }
        let mut take = |name| fields.remove(name).unwrap_or_default();
        (take("event"), serde_json::from_str(&take("data")).unwrap(), take("id"))
    }
}

impl Site {
    fn new() -> Self {
        Self::with(EngineOptions::default(), |_, _| {})
    }

    fn with(options: EngineOptions, configure: impl FnOnce(&Database, &mut Config)) -> Self {
        let disk = SimDisk::default();
        let database = open_with(on_disk(&disk), options, Settings::default());
        let server = serve_database(&database, |config| {
            config.http_listen = Some(config.listen);
            database.session().execute(LOGS, &[]).unwrap();
            configure(&database, config);
        });
        Self { database, server, disk, headers: "Host: localhost\r\n".into() }
    }

    fn address(&self) -> SocketAddr {
        server::http_address(&self.server).unwrap()
    }

    /// By HTTP 1.0, whose answers end with their connection and so come without chunks.
    fn send(&self, request: &str, headers: &str, body: impl AsRef<[u8]>) -> Answer {
        let (mut socket, body) = (Socket::open(self.address()), body.as_ref());
        let head =
            format!("{request} HTTP/1.0\r\n{}{headers}Content-Length: {}\r\n\r\n", self.headers, body.len());
        socket.send_bytes(&[head.as_bytes(), body].concat());
        let mut body = BufReader::new(socket.0);
        let headers =
            Vec::from_iter(body.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()))
                .join("\n");
        Answer { status: headers[9..12].parse().unwrap(), headers, body }
    }

    fn query(&self, request: Value) -> Answer {
        self.send("POST /v1/query", "", request.to_string())
    }

    #[track_caller]
    fn rows(&self, query: &str) -> Value {
        self.query(json!({ "query": query })).json()["rows"].take()
    }

    fn log_in(&mut self, credentials: &str) {
        self.headers =
            format!("Host: localhost\r\nAuthorization: Basic {}\r\n", BASE64_STANDARD.encode(credentials));
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

#[test]
fn a_query_binds_its_values_and_pages() {
    let site = Site::new();
    let (insert, note) = (
        "INSERT INTO k.logs (host, ts, n, note, tags) VALUES ('a', ?, ?, ?, ?)",
        "=1'); DROP TABLE k.logs; --\n\"",
    );
    for ts in [json!(1000), json!("1970-01-01T00:00:02Z"), json!(3000)] {
        let written = site.query(json!({"query": insert, "values": [ts, i64::MAX, note, ["y", "x"]]})).json();
        assert_eq!(written, json!({"columns": [], "types": [], "rows": []}));
    }
    let mut request = json!({"query": "SELECT ts, n, note, tags FROM k.logs WHERE host = :h", "values": {"h": "a"}, "page_size": 2});
    let first = site.query(request.clone()).json();
    assert_eq!(first["types"], json!(["timestamp", "bigint", "text", "set<text>"]));
    assert_eq!(first["rows"][1], json!(["1970-01-01T00:00:02Z", i64::MAX, note, ["x", "y"]]));
    request["page"] = first["next_page"].clone();
    let second = site.query(request).json();
    assert_eq!((second["rows"].as_array().unwrap().len(), second.get("next_page")), (1, None));

    let all = json!({"query": "SELECT ts, note FROM k.logs", "page_size": 1}).to_string();
    let line = |second| format!("1970-01-01T00:00:0{second}Z,\"'{}\"\n", note.replace('"', "\"\""));
    assert_eq!(
        site.send("POST /v1/query", "Accept: text/csv\r\n", all).text(),
        format!("ts,note\n{}{}{}", line(1), line(2), line(3))
    );

    site.rows("FLUSH");
    let trace =
        site.query(json!({"query": "SELECT n FROM k.logs LIMIT 1", "trace": true})).json()["trace"].take();
    assert!(
        trace["sstables"][0]["outcome"] == "read" && trace["events"].to_string().contains("Read summary"),
        "{trace}"
    );
}

#[test]
fn a_bad_request_gets_a_status_and_a_reason() {
    let site = Site::new();
    let error = site.query(json!({"query": "SELECT *\n FORM k.t"})).refuses(400, "FORM");
    assert_eq!([&error["line"], &error["column"]], [2, 2]);
    let select = "SELECT * FROM k.t WHERE p = ?";
    for (request, status, words) in [
        (json!({"query": select}), 400, "1 markers, but 0 values"),
        (json!({"query": select, "values": ["x"]}), 400, "bad value for p"),
        (json!({"query": select, "values": 1}), 400, "must be an array"),
        (json!({"query": select, "values": [1], "page": "AAAA"}), 400, "does not belong"),
        (json!({"qeury": select}), 400, "qeury"),
        (json!({"query": "USE k"}), 400, "name the keyspace"),
        (json!({"query": LOGS}), 409, "exists"),
        (json!({"query": "TRUNCATE k.t", "read_only": true}), 403, "read_only"),
    ] {
        site.query(request).refuses(status, words);
    }
    site.send("POST /v1/query", "", b"\xff{").refuses(400, "must be JSON");
    site.send("GET /v1/query", "", "").refuses(405, "POST /v1/query");
    site.send("GET /v2", "", "").refuses(404, "/v1/tail");
    site.send("GET /v1/tail?query=TRUNCATE+k.t", "", "").refuses(400, "TAIL n");
    site.send("GET /v1/tail", "", "").refuses(400, "query");
}

#[test]
fn every_form_of_a_body_gives_the_same_rows() {
    let lines = "{\"host\": \"é\", \"ts\": 1767225600000, \"n\": 1, \"tags\": [\"b\", \"a\"]}\n\
                 {\"Host\": \"é\", \"ts\": \"2026-01-01T01:00:01+01:00\", \"n\": 9007199254740993}\n";
    let csv = "host,ts,n,tags\né,2026-01-01 00:00:00Z,1,\"[\"\"b\"\",\"\"a\"\"]\"\né,2026-01-01 00:00:01Z,9007199254740993,\n";
    let utf16 = Vec::from_iter(format!("\u{feff}{csv}").encode_utf16().flat_map(u16::to_le_bytes));
    let site = Site::new();
    for body in [
        lines.into(),
        format!("[{}]", lines.trim().replace('\n', ",")).into_bytes(),
        format!("\u{feff}{}\r\n", lines.replace('\n', "\r\n")).into(),
        gzip(lines.as_bytes()),
        zstd::encode_all(csv.as_bytes(), 0).unwrap(),
        csv.into(),
        utf16,
    ] {
        site.rows("TRUNCATE k.logs");
        assert_eq!(site.send(INGEST, "", &body).json(), json!({"written": 2}));
        let rows = json!([
            ["é", "2026-01-01T00:00:00Z", 1, ["a", "b"]],
            ["é", "2026-01-01T00:00:01Z", 9007199254740993i64, null]
        ]);
        assert_eq!(site.rows("SELECT host, ts, n, tags FROM k.logs"), rows);
    }
    for empty in ["", "[]", "\n"] {
        assert_eq!(site.send(INGEST, "", empty).json(), json!({"written": 0}), "{empty:?}");
    }
    site.send(INGEST, "", r#"{"host": "é", "ts": 1767225600000, "n": null, "note": "new"}"#).json();
    assert_eq!(site.rows("SELECT n, note, tags FROM k.logs LIMIT 1"), json!([[null, "new", ["a", "b"]]]));
}

#[test]
fn a_record_is_read_in_the_light_of_its_neighbours_and_what_is_left_out_is_named() {
    let site = Site::new();
    site.rows("CREATE TABLE k.prices (p int PRIMARY KEY, price double, day date)");
    for (body, rows) in [
        (r#"[{"p": 1, "price": "1.234"}, {"p": 2, "price": "1.234,5"}]"#, json!([[1234.0, null]])),
        (
            r#"[{"p": 1, "day": "03/04/2026"}, {"p": 2, "day": "23/04/2026"}]"#,
            json!([[1234.0, "2026-04-03"]]),
        ),
    ] {
        assert_eq!(site.send("POST /v1/ingest/k/prices", "", body).json(), json!({"written": 2}));
        assert_eq!(site.rows("SELECT price, day FROM k.prices WHERE p = 1"), rows);
    }
    let answer = site.send("POST /v1/ingest/k/prices", "", r#"{"batch": 7, "records": [{"p": 3}]}"#).json();
    assert!(answer["warnings"][0].as_str().unwrap().contains("batch"), "{answer}");
}

#[test]
fn a_request_is_written_whole_and_durably_or_not_at_all() {
    let site = Site::new();
    let with = |last: &str| format!("{{\"host\": \"a\", \"ts\": \"2026-01-01\", \"n\": 2}}\n{last}");
    let (repeat, unknown) =
        (r#"{"host": "a", "ts": "2026-01-01", "n": 1}"#, r#"{"host": "b", "ts": "2026-01-01", "nite": 1}"#);
    for (last, words) in [
        (r#"{"host": "b", "ts": "2026-01-01", "n": "many"}"#, "line 2, column n"),
        (r#"{"host": "b"}"#, "line 2, column ts"),
        (r#"{"host": "b", "ts": "03/04/2026"}"#, "date-order"),
        (r#"{"host": "b", "ts"#, "line 2"),
        (repeat, "line 2 has the same key as line 1"),
        (unknown, "did you mean note?"),
    ] {
        site.send(INGEST, "", with(last)).refuses(400, words);
    }
    site.send(&format!("{INGEST}?later-win"), "", with("")).refuses(400, "there are later-wins");
    site.send("POST /v1/ingest/k/lugs", "", with("")).refuses(404, "logs");
    site.send("POST /v1/ingest/system/local", "", "{}").refuses(403, "system");
    assert_eq!(site.rows("SELECT * FROM k.logs"), json!([]));

    site.send(
        &format!("{INGEST}?ignore-unknown-columns&ttl-from=nite"),
        "",
        with(&unknown.replace("1}", "900, \"x\": 1}")),
    )
    .json();
    site.send(&format!("{INGEST}?later_wins=true"), "", with(repeat)).json();
    let survivor = open(on_disk(&site.disk.after_power_loss(0))).session();
    let rows = survivor.execute("SELECT n FROM k.logs WHERE host IN ('a', 'b')", &[]).unwrap();
    assert_eq!(Vec::from_iter(rows.map(|row| row.unwrap().get::<Option<i64>>(0).unwrap())), [Some(1), None]);
}

#[test]
fn sizes_are_limited_also_after_decompression() {
    let site = Site::with(EngineOptions::default(), |_, config| config.limits.frame_bytes = 1 << 20);
    let large = gzip(&vec![b' '; 3 << 20]);
    site.send(INGEST, "", &large).refuses(413, "1048576 bytes once decompressed");
    site.send(INGEST, "", gzip(&large)).refuses(400, "compressed twice");
    site.send(INGEST, "", &gzip(b"host,ts\na,1\n")[..20]).refuses(400, "cut short");
    site.send(INGEST, "Content-Encoding: br\r\n", "x").refuses(415, "gzip");
    let mut socket = Socket::open(site.address());
    socket.send_bytes(
        format!("{INGEST} HTTP/1.0\r\nHost: localhost\r\nContent-Length: 2000000\r\n\r\n").as_bytes(),
    );
    let answer = std::io::read_to_string(socket.0).unwrap();
    assert!(answer.contains(" 413 ") && answer.contains("max_frame_size"), "{answer}");
}

#[test]
fn a_server_that_is_behind_says_so_and_then_recovers() {
    let site = Site::with(
        EngineOptions { memtable_bytes: 1 << 20, background: false, ..EngineOptions::default() },
        |_, _| {},
    );
    let body = String::from_iter(
        (0..5000).map(|host| format!("{{\"host\": \"{host}\", \"ts\": \"2026-01-01\"}}\n")),
    );
    site.send(INGEST, "", &body).json();
    let answer = site.send(INGEST, "", &body);
    assert!(answer.headers.contains("retry-after: 1"));
    answer.refuses(429, "memtable_size");
    site.rows("FLUSH");
    site.disk.set_fault(Fault::Full);
    site.send(INGEST, "", &body).refuses(503, "space");
    site.disk.set_fault(Fault::None);
    site.send(INGEST, "", &body).json();
}

#[test]
fn a_tail_resumes_from_its_last_event_and_ends_with_its_permission() {
    let mut site = Site::with(EngineOptions::default(), |database, config| {
        session::store(database).ensure_superuser("admin", "pass:é").unwrap();
        config.require_login = true;
    });
    let (admin, tail) =
        (site.database.session(), "GET /v1/tail?query=SELECT+t+FROM+k.t+WHERE+p+%3D+?+TAIL+1&values=[1]");
    let run = move |statement: &str| drop(admin.execute(statement, &[]).unwrap());
    let insert = |t: i32| run(&format!("INSERT INTO k.t (p, t) VALUES (1, {t})"));
    ["CREATE ROLE reader WITH LOGIN = true AND PASSWORD = 'one'", "GRANT SELECT ON k.t TO reader"]
        .into_iter()
        .for_each(&run);
    assert!(site.send(tail, "", "").headers.contains("www-authenticate: Basic"));
    site.log_in("admin:pass:é");
    site.rows("SELECT * FROM k.logs");
    site.log_in("reader:two");
    site.send(tail, "", "").refuses(401, "password is wrong");
    site.log_in("reader:one");
    site.send(INGEST, "", "{}").refuses(403, "lacks MODIFY");

    [5, 6].into_iter().for_each(insert);
    let mut events = site.send(tail, "", "");
    assert_eq!(events.event().1["rows"], json!([[6]]));
    insert(1);
    let (_, data, id) = events.event();
    assert_eq!(data["rows"], json!([[1]]));
    insert(2);
    let mut resumed = site.send(tail, &format!("Last-Event-ID: {id}\r\n"), "");
    assert_eq!(resumed.event().1["rows"], json!([[2]]));

    run("REVOKE SELECT ON k.t FROM reader");
    insert(3);
    let (name, data, _) = resumed.event();
    assert_eq!((&*name, &data["error"]["code"], &*resumed.text()), ("error", &json!("unauthorized"), ""));
    run("ALTER ROLE reader WITH PASSWORD = 'two'");
    site.send(tail, "", "").refuses(401, "password is wrong");
}

#[test]
fn another_website_cannot_reach_it() {
    let mut site =
        Site::with(EngineOptions::default(), |_, config| config.http_hosts = vec!["db.example".into()]);
    for (headers, status) in [
        ("Host: localhost:9043\r\nOrigin: http://localhost:9043\r\nSec-Fetch-Site: same-origin", 200),
        ("Host: [::1]:1", 200),
        ("Host: DB.example\r\nOrigin: https://db.example", 200),
        ("Host: localhost:9043\r\nOrigin: http://localhost:3000", 403),
        ("Host: localhost\r\nOrigin: null", 403),
        ("Host: localhost\r\nSec-Fetch-Site: cross-site", 403),
        ("Host: other.example\r\nOrigin: http://other.example", 403),
        ("Host: 127.0.0.1.other.example", 403),
        ("Host: 192.0.2.1", 403),
        ("Accept: */*", 403),
    ] {
        site.headers = format!("{headers}\r\n");
        assert_eq!(site.query(json!({"query": "SELECT * FROM k.t"})).status, status, "{headers}");
    }
    site.headers = "Host: localhost\r\nSec-Fetch-Site: cross-site\r\n".into();
    let console = site.send("GET /", "", "");
    assert!(console.headers.contains("frame-ancestors 'none'") && console.text().contains("<title>lastn"));

    let exposed =
        Config { http_listen: Some(([0, 0, 0, 0], 9043).into()), ..Config::new(([127, 0, 0, 1], 0).into()) };
    assert!(exposed.check_exposure().unwrap_err().to_string().contains("0.0.0.0:9043"));
}

#[test]
fn a_query_stops_when_its_client_leaves() {
    let site = Site::new();
    let endless = "SELECT time_bucket(1ms, ts) AS b FROM k.logs WHERE ts > 0 AND ts < '2100-01-01' GROUP BY b FILL(0) HAVING count(*) > 0";
    let (mut socket, body) = (Socket::open(site.address()), json!({ "query": endless }).to_string());
    let started = std::time::Instant::now();
    socket.send_bytes(
        format!("POST /v1/query HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .as_bytes(),
    );
    eventually(|| site.rows("SELECT count(*) FROM system_views.queries") == json!([[2]]));
    drop(socket);
    eventually(|| site.rows("SELECT count(*) FROM system_views.queries") == json!([[1]]));
    assert!(started.elapsed() < Settings::default().query_timeout, "it ended only by its time limit");
}
