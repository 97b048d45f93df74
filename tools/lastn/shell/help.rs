//! The text of the shell's `HELP` command, and the usage messages that are taken from it.

use lastn::unstable::error;
use lastn::{Error, Result};

use crate::display::{Screen, Style, nearest};

/// A heading whose first word is the topic, and the text that goes with it.
type Entry = (&'static str, &'static str);

/// The syntax of each command, and what it does.
const COMMANDS: &[Entry] = &[
    ("DESCRIBE TABLES | KEYSPACES | name", "list things, or show their CQL"),
    ("TRACING ON | OFF", "show what each query read and skipped"),
    ("EXPAND ON | OFF", "show each column on a line of its own"),
    ("PAGING ON | OFF | rows", "pause after each screenful"),
    ("TIMING ON | OFF", "show how long each statement took"),
    ("FORMAT TABLE | CSV | JSON | CHART", "choose how rows are shown"),
    ("CONSISTENCY [level]", "set how many copies a write needs"),
    ("SERIAL CONSISTENCY [level]", "the same for conditional writes"),
    ("COPY table FROM | TO 'file'", "import or export CSV"),
    ("SOURCE 'file'", "run a script"),
    ("LOGIN role ['password']", "become another role"),
    ("SHOW VERSION | HOST", "show the shell's version or the server"),
    ("CLEAR", "clear the screen"),
    ("EXIT", "leave, as Ctrl-D does"),
];

/// Each topic, and its examples.
const EXAMPLES: &[Entry] = &[
    (
        "SELECT",
        "SELECT * FROM t WHERE sensor = 1 ORDER BY ts DESC LIMIT 10;
SELECT * FROM t ORDER BY ts DESC LIMIT 10;      -- across partitions
SELECT * FROM t WHERE status >= 500 ORDER BY ts DESC LIMIT 10 ALLOW FILTERING;
SELECT * FROM t ORDER BY value DESC LIMIT 10;   -- by any column
SELECT * FROM t WHERE sensor = 1 LIMIT 10 OFFSET 20;
SELECT avg(value) FROM (SELECT value FROM t ORDER BY ts DESC LIMIT 1000);",
    ),
    (
        "GROUP",
        "SELECT time_bucket(1m, ts) AS minute, count(*) FILTER (WHERE status >= 500)
  FROM t GROUP BY minute FILL(0) ORDER BY minute DESC LIMIT 60;
SELECT time_bucket(1d, ts, 'Europe/Berlin') AS day, percentile(value, 0.99)
  FROM t GROUP BY day;
SELECT status, count(DISTINCT sensor) AS n
  FROM t GROUP BY status HAVING n > 10 ORDER BY n DESC LIMIT 20;
-- FILL also takes null, previous and linear. The other aggregates are min, max,
-- sum, avg, mean, stddev, first, last, delta, rate, approx_percentile and
-- approx_count_distinct.",
    ),
    (
        "WHERE",
        "SELECT * FROM t WHERE has_word(note, 'disk full') ORDER BY ts DESC LIMIT 10;
SELECT * FROM t WHERE note ILIKE '%timeout%' AND value IS NOT NULL LIMIT 10;
SELECT * FROM t WHERE NOT regexp_like(note, 'time(d )?out') LIMIT 10;
SELECT * FROM t WHERE (value, sensor) < (2.5, 7)
  ORDER BY value DESC, sensor DESC LIMIT 10;",
    ),
    (
        "FORMAT",
        "FORMAT CHART
SELECT time_bucket(1h, ts) AS hour, max(value) FROM t GROUP BY hour;  -- a line
SELECT time_bucket(1h, ts) AS hour, sensor, max(value)
  FROM t GROUP BY hour, sensor;                       -- a line for each sensor
SELECT status, count(*) FROM t GROUP BY status;       -- bars",
    ),
    (
        "INSERT",
        "INSERT INTO t (sensor, ts, value) VALUES (1, '2026-01-31 18:30', 2.5)
  USING TTL 86400;
INSERT INTO errors (sensor, ts) SELECT sensor, ts FROM t WHERE status >= 500;",
    ),
    (
        "ROLLUP",
        "CREATE ROLLUP by_minute AS
  SELECT sensor, time_bucket(1m, ts) AS minute, max(value) AS peak
  FROM t GROUP BY sensor, minute;
SELECT * FROM by_minute WHERE sensor = 1 ORDER BY minute DESC LIMIT 60;
DROP ROLLUP by_minute;",
    ),
    ("UPDATE", "UPDATE t SET value = 3 WHERE sensor = 1 AND ts = '2026-01-31 18:30';"),
    ("DELETE", "DELETE FROM t WHERE sensor = 1 AND ts < '2026-01-01';"),
    (
        "CREATE",
        "CREATE KEYSPACE ks
  WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1};
CREATE TABLE ks.t (sensor int, ts timestamp, status int, value double,
  PRIMARY KEY (sensor, ts)) WITH CLUSTERING ORDER BY (ts DESC);
CREATE INDEX ON ks.t (status);
-- For CREATE ROLLUP, see HELP ROLLUP.",
    ),
    ("ALTER", "ALTER TABLE t ADD note text;\nALTER TABLE t WITH retention = {'keep': '30d', 'by': 'ts'};"),
    ("DROP", "DROP ROLLUP by_minute;\nDROP TABLE t;\nDROP KEYSPACE ks;"),
    (
        "ROLLUP",
        "CREATE ROLLUP r AS SELECT sensor, time_bucket(1m, ts) AS minute, count(*) AS n
  FROM t GROUP BY sensor, minute;
SELECT * FROM system_views.rollups;
DROP ROLLUP r;",
    ),
    (
        "TRUNCATE",
        "TRUNCATE t;\nTRUNCATE t WHERE ts < '2026-01-01';\nTRUNCATE t WHERE writetime() < '2026-01-01';\nTRUNCATE t WHERE ts > '2100-01-01' DRY RUN;",
    ),
    ("USE", "USE ks;"),
    ("FLUSH", "FLUSH t;      -- writes the rows in memory to SSTables"),
    ("COMPACT", "COMPACT t;    -- merges SSTables, and drops what is deleted or expired"),
    (
        "COPY",
        "COPY t (sensor, ts, value) FROM 'in.csv' WITH HEADER = true AND NULL = 'NA';
COPY t TO 'out.csv' WITH HEADER = true AND DELIMITER = ';';
COPY t TO STDOUT;
-- Both take SPREADSHEET = false. FROM also takes QUOTE, ESCAPE, DECIMALSEP, ENCODING, ERRFILE,
-- LATER_WINS, IGNORE_UNKNOWN_COLUMNS and SKIP_EMPTY",
    ),
];

fn command(topic: &str) -> Option<&'static Entry> {
    COMMANDS.iter().find(|entry| entry.0.split(' ').next() == Some(topic))
}

pub fn topics<'a>() -> impl Iterator<Item = &'a str> {
    COMMANDS.iter().chain(EXAMPLES).filter_map(|entry| entry.0.split(' ').next())
}

pub fn usage(topic: &str) -> Error {
    error::invalid(format_args!("write it as: {}", command(topic).map_or(topic, |entry| entry.0)))
}

/// Shows the help on a topic, which must be in capitals. With no topic it lists the commands.
pub fn show(topic: Option<&str>, screen: &mut Screen) -> Result<()> {
    let describe = |(form, purpose): &Entry, screen: &mut Screen| {
        screen.line(format_args!("  {} {purpose}", screen.paint(Style::Keyword, format_args!("{form:<35}"))))
    };
    let Some(topic) = topic else {
        COMMANDS.iter().try_for_each(|entry| describe(entry, screen))?;
        screen.line("\nCQL ends with a semicolon. Tab completes, Ctrl-R searches, Ctrl-C cancels.")?;
        return screen
            .line("For examples: HELP SELECT, WHERE, GROUP, FORMAT, CREATE, ROLLUP, COPY and so on.");
    };
    let (entry, examples) = (command(topic), EXAMPLES.iter().find(|entry| entry.0 == topic));
    if entry.is_none() && examples.is_none() {
        let hint = nearest(topic, topics())
            .map_or("HELP lists the topics".into(), |near| format!("did you mean {near}?"));
        return Err(error::invalid(format_args!("there is no help on {topic}; {hint}")));
    }
    entry.map_or(Ok(()), |entry| describe(entry, screen))?;
    examples
        .iter()
        .flat_map(|entry| entry.1.lines())
        .try_for_each(|line| screen.line(format_args!("  {line}")))
}
