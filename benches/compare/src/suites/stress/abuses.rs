//! The ways in which clients misuse the server. A new one is one more entry of [`ABUSES`].

use std::io::Write;
use std::net::TcpStream;
use std::thread::Scope;
use std::time::Duration;

use anyhow::Result;
use lastn::unstable::client::{Connection, Parameters, ValueBuffer};
use lastn::unstable::protocol::{Command, Link};
use lastn::unstable::session::StatementRef;
use lastn::unstable::types::{integer, pack_elements};

use super::site::Site;
use crate::Plan;

pub const SENSORS: i32 = 1000;
const READINGS: i32 = 1_000_000;
const SECOND: Duration = Duration::from_secs(1);
const SCAN: &str = "SELECT count(*) FROM s.readings WHERE lower(note) LIKE '%s/1%' AND value % 3 = n % 5";

/// Its name, how many clients do it at once, and one round of it.
type Abuse = (&'static str, usize, fn(&Site, &mut Connection) -> Result<()>);

const ABUSES: &[Abuse] = &[
    ("sorts", 30, |_, connection| {
        run(connection, "SELECT * FROM s.readings ORDER BY value LIMIT 10 OFFSET 150000")
    }),
    ("groups", 2, |_, connection| {
        run(
            connection,
            "SELECT value, note, count(*) AS hits FROM s.readings GROUP BY value, note ORDER BY hits DESC LIMIT 1",
        )
    }),
    ("scans", 16, |_, connection| run(connection, SCAN)),
    ("CONTAINS on large sets", 2, |_, connection| {
        let conditions = Vec::from_iter((1..200).map(|number| format!("tags CONTAINS {}", 200_000 - number)));
        run(connection, &format!("SELECT p FROM s.tagged WHERE {} ALLOW FILTERING", conditions.join(" AND ")))
    }),
    ("long statements", 2, |site, connection| {
        site.pause(5 * SECOND);
        let list = vec!["1"; 200_000].join(",");
        run(
            connection,
            &format!("SELECT p FROM s.tagged WHERE p = -1 AND frozen_tags = {{{list}}} ALLOW FILTERING"),
        )
    }),
    ("reads of the large partition", 1, |_, connection| {
        run(connection, "SELECT count(*) FROM s.rows WHERE p = 0 AND n % 7 = 0")
    }),
    ("abandoned and killed queries", 1, abandon_and_kill),
    ("idle connections", 1, idle_connections),
    ("slow senders", 1, slow_senders),
    ("clients that read no answers", 1, unread_answers),
    ("prepared statements", 1, prepare_among_changes),
    ("new tables", 1, |site, connection| {
        site.pause(SECOND / 5);
        run(connection, &format!("CREATE TABLE s.t{} (p int PRIMARY KEY, v text)", fastrand::u64(..)))
    }),
    ("many SSTables and the retention view", 1, |site, connection| {
        site.pause(SECOND / 5);
        run(connection, &format!("INSERT INTO s.unmerged (p) VALUES ({}) USING TTL 60", fastrand::i32(..)))?;
        run(connection, "FLUSH s.unmerged")?;
        run(
            connection,
            "SELECT count(*) FROM system_views.retention WHERE keyspace_name = 's' AND table_name = 'unmerged'",
        )
    }),
];

pub fn start<'s>(scope: &'s Scope<'s, '_>, site: &'s Site, plan: &Plan) {
    for (name, clients, round) in ABUSES.iter().filter(|(name, ..)| plan.wants(name)) {
        for _ in 0..*clients {
            scope.spawn(move || site.repeat(name, |connection| round(site, connection)));
        }
    }
}

fn run(connection: &mut Connection, statement: &str) -> Result<()> {
    Ok(connection.run(statement).map(drop)?)
}

pub fn create_tables(connection: &mut Connection) -> Result<()> {
    run(
        connection,
        "CREATE KEYSPACE s WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}",
    )?;
    for table in [
        "readings (sensor int, n int, value int, note text, PRIMARY KEY (sensor, n)) WITH CLUSTERING ORDER BY (n DESC)",
        "tagged (p int PRIMARY KEY, tags set<int>, frozen_tags frozen<set<int>>)",
        "pages (p int PRIMARY KEY, page blob)",
        "altered (p int PRIMARY KEY, v int)",
        "unmerged (p int PRIMARY KEY) WITH compaction = {'class': 'SizeTieredCompactionStrategy', 'enabled': false}",
    ] {
        run(connection, &format!("CREATE TABLE s.{table}"))?;
    }
    for first in (0..READINGS).step_by(SENSORS as usize) {
        let insert = |n: i32| {
            let (sensor, value) = (n % SENSORS, fastrand::i32(0..200));
            format!(
                "INSERT INTO s.readings (sensor, n, value, note) VALUES ({sensor}, {n}, {value}, 'GET /items/{}');",
                n % 997
            )
        };
        run(
            connection,
            &format!(
                "BEGIN UNLOGGED BATCH {} APPLY BATCH",
                String::from_iter((first..first + SENSORS).map(insert))
            ),
        )?;
    }
    let mut insert = |statement: &str, p: i32, value: &[u8]| {
        connection.query(statement, Parameters::with(ValueBuffer::of(&[&p.to_be_bytes(), value]).values()))
    };
    for p in 0..8 {
        insert(
            "INSERT INTO s.tagged (p, tags) VALUES (?, ?)",
            p,
            &pack_elements((0..200_000).map(i32::to_be_bytes)),
        )?;
    }
    insert("INSERT INTO s.pages (p, page) VALUES (?, ?)", 0, &[7; 200_000])?;
    run(connection, "FLUSH")
}

/// A table to remove on a full disk, with rows on disk and in memory.
pub fn fill_scrap(connection: &mut Connection) -> Result<()> {
    run(connection, "CREATE TABLE IF NOT EXISTS s.scrap (p int, n int, PRIMARY KEY (p, n))")?;
    for n in [10, 60, 20, 70] {
        run(connection, &format!("INSERT INTO s.scrap (p, n) VALUES (0, {n})"))?;
        if n == 60 {
            run(connection, "FLUSH s.scrap")?;
        }
    }
    Ok(())
}

fn query(text: &str) -> Command<'_> {
    Command::Run(StatementRef::Text(text), Parameters::default())
}

fn abandon_and_kill(site: &Site, connection: &mut Connection) -> Result<()> {
    let mut leaver = site.connect()?;
    (0..4).try_for_each(|_| leaver.send(&query(SCAN)).map(drop))?;
    leaver.flush()?;
    site.pause(SECOND);
    drop(leaver);
    let running = connection.run("SELECT id, statement FROM system_views.queries")?;
    let scan = running.rows().find(|row| row[1] == Some(SCAN.as_bytes())).and_then(|row| integer(row[0]?));
    scan.map_or(Ok(()), |id| run(connection, &format!("KILL QUERY {id}")))
}

/// Each of 5,000 connections sends a long request and gets a long answer, and then stays open until the server is killed.
fn idle_connections(site: &Site, connection: &mut Connection) -> Result<()> {
    let (text, mut idle) =
        (format!("SELECT page FROM s.pages WHERE p = 0 {}", " ".repeat(50_000)), Vec::new());
    while idle.len() < 5000 && site.is_running() {
        let mut used = site.connect()?;
        used.run(&text)?;
        idle.push(used.interrupter());
    }
    eprintln!("  {} connections are idle", idle.len());
    while site.is_running() && run(connection, "SELECT key FROM system.local").is_ok() {
        site.pause(SECOND);
    }
    Ok(())
}

fn raw_socket(site: &Site, then: &[u8]) -> Result<TcpStream> {
    let (mut socket, mut startup) = (TcpStream::connect(site.address)?, Vec::new());
    Command::Startup(vec![("CQL_VERSION", "3.0.0")]).encode(Link::default(), 0, &mut startup);
    socket.write_all(&[&startup, then].concat())?;
    Ok(socket)
}

/// Each sends half of a request of 16 MB as fast as it is read, and then a byte now and then.
fn slow_senders(site: &Site, _: &mut Connection) -> Result<()> {
    let mut frame = Vec::new();
    query(&" ".repeat(16_000_000)).encode(Link::default(), 1, &mut frame);
    let mut senders = (0..40).map(|_| Ok((raw_socket(site, &[])?, 0))).collect::<Result<Vec<_>>>()?;
    for _ in 0..150 {
        for (socket, sent) in &mut senders {
            socket.set_nonblocking(true)?;
            *sent += socket.write(&frame[*sent..(*sent + 1).max(frame.len() / 2)]).unwrap_or(0);
        }
        site.pause(SECOND / 5);
    }
    Ok(())
}

fn unread_answers(site: &Site, _: &mut Connection) -> Result<()> {
    let mut sockets = Vec::new();
    for (text, clients) in
        [("SELECT page FROM s.pages WHERE p = 0", 100), ("SELECT * FROM s.large WHERE writer = 0", 4)]
    {
        let mut frames = Vec::new();
        (1..50).for_each(|stream| query(text).encode(Link::default(), stream, &mut frames));
        sockets.extend((0..clients).map(|_| raw_socket(site, &frames)));
    }
    site.pause(30 * SECOND);
    sockets.into_iter().try_for_each(|socket| socket.map(drop))
}

/// Statements that are all different, each under another schema.
fn prepare_among_changes(site: &Site, connection: &mut Connection) -> Result<()> {
    let list = vec!["?"; 1000].join(",");
    run(connection, &format!("ALTER TABLE s.altered WITH comment = '{}'", fastrand::u64(..)))?;
    for _ in 0..5 {
        connection
            .prepare(&format!("SELECT * FROM s.altered WHERE p IN ({list}) LIMIT {}", fastrand::i32(1..)))?;
    }
    site.pause(SECOND / 5);
    Ok(())
}
