//! Writes whose acknowledgements are recorded, so that the end of the run can look for each.
//!
//! A writer repeats its next write until that is acknowledged. So all that is to be recorded is how far it has come.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::thread::Scope;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use lastn::unstable::client::{Connection, Parameters, ValueBuffer};
use lastn::unstable::types::{elements, integer};

use super::site::Site;

const LARGE_WRITERS: usize = 16;
const LARGE_BYTES: usize = 10 << 20;
/// The writers of large values all start at once, this often.
const LARGE_INTERVAL: Duration = Duration::from_secs(10);
const ROWS_AT_ONCE: i32 = 20;

/// How many writes of each kind have been acknowledged.
#[derive(Default)]
pub struct Ledger {
    rows: AtomicI32,
    appends: AtomicI32,
    large: [AtomicI32; LARGE_WRITERS],
}

pub fn create_tables(connection: &mut Connection) -> Result<()> {
    for table in [
        "rows (p int, n int, PRIMARY KEY (p, n))",
        "appends (p int PRIMARY KEY, numbers set<int>)",
        "large (writer int PRIMARY KEY, version int, value blob)",
    ] {
        connection.run(&format!("CREATE TABLE s.{table}"))?;
    }
    Ok(())
}

/// Bytes that do not compress, and that start with their version.
fn large_value(noise: &[u8], version: i32) -> Vec<u8> {
    [&version.to_be_bytes(), &noise[4..]].concat()
}

fn noise() -> Vec<u8> {
    let mut noise = vec![0; LARGE_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
}

impl Ledger {
    pub fn start_writers<'s>(&'s self, scope: &'s Scope<'s, '_>, site: &'s Site) {
        scope.spawn(|| {
            site.repeat("writes to one large partition", |connection| {
                let first = self.rows.load(Relaxed);
                let inserts = (first..first + ROWS_AT_ONCE)
                    .map(|n| format!("INSERT INTO s.rows (p, n) VALUES (0, {n});"));
                connection
                    .run(&format!("BEGIN UNLOGGED BATCH {} APPLY BATCH", String::from_iter(inserts)))?;
                self.rows.store(first + ROWS_AT_ONCE, Relaxed);
                site.pause(Duration::from_millis(5));
                Ok(())
            })
        });
        scope.spawn(|| {
            site.repeat("appends to one set", |connection| {
                let next = self.appends.load(Relaxed);
                connection
                    .run(&format!("UPDATE s.appends SET numbers = numbers + {{{next}}} WHERE p = 0"))?;
                self.appends.store(next + 1, Relaxed);
                site.pause(Duration::from_millis(2));
                Ok(())
            })
        });
        for (writer, acknowledged) in (0i32..).zip(&self.large) {
            let noise = noise();
            let write_and_read = move |connection: &mut Connection| {
                let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
                site.pause(LARGE_INTERVAL - Duration::from_millis((now % LARGE_INTERVAL.as_millis()) as u64));
                let version = acknowledged.load(Relaxed) + 1;
                let value = large_value(&noise, version);
                let values = ValueBuffer::of(&[&writer.to_be_bytes(), &version.to_be_bytes(), &value]);
                let insert = "INSERT INTO s.large (writer, version, value) VALUES (?, ?, ?)";
                connection.query(insert, Parameters::with(values.values()))?;
                acknowledged.store(version, Relaxed);
                let reply = connection.run(&format!("SELECT value FROM s.large WHERE writer = {writer}"))?;
                site.require(reply.rows().eq([[Some(&value[..])]]), "a large value was not read back");
                Ok(())
            };
            scope.spawn(move || site.repeat("values of 10 MiB", write_and_read));
        }
    }

    /// Returns how many acknowledged writes were looked for, and how many of them are missing.
    pub fn check(&self, connection: &mut Connection) -> Result<(i64, i64)> {
        let (rows, appends) = (i64::from(self.rows.load(Relaxed)), i64::from(self.appends.load(Relaxed)));
        let reply = connection.run(&format!("SELECT count(*) FROM s.rows WHERE p = 0 AND n < {rows}"))?;
        let mut found = reply.rows().filter_map(|row| integer(row[0]?)).sum::<i64>();
        for row in connection.run("SELECT numbers FROM s.appends")?.rows() {
            found += elements(row[0].unwrap_or_default())
                .filter_map(|it| integer(it?))
                .filter(|it| *it < appends)
                .count() as i64;
        }
        let (mut wanted, noise) = (rows + appends, noise());
        for (writer, acknowledged) in self.large.iter().enumerate().filter(|(_, it)| it.load(Relaxed) > 0) {
            let reply =
                connection.run(&format!("SELECT version, value FROM s.large WHERE writer = {writer}"))?;
            let is_current = |row: &Vec<Option<&[u8]>>| {
                let version = row[0].and_then(integer).unwrap_or(0) as i32;
                version >= acknowledged.load(Relaxed) && row[1] == Some(&large_value(&noise, version))
            };
            (wanted, found) = (wanted + 1, found + reply.rows().filter(is_current).count() as i64);
        }
        Ok((wanted, wanted - found))
    }
}
