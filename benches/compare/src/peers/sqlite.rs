//! SQLite, with a table that is clustered on the key and a write-ahead log.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::Connection;

use super::Embedded;
use crate::workload::{Reading, Row};

pub struct Sqlite(Connection, PathBuf);

impl Sqlite {
    pub fn create(directory: &Path) -> Result<Self> {
        let file = directory.join("fleet.db");
        let connection = Connection::open(&file)?;
        connection.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
             PRAGMA cache_size = -262144; PRAGMA mmap_size = 1073741824;
             CREATE TABLE fleet (sensor INTEGER, ts INTEGER, status INTEGER, value REAL, note TEXT,
                                 PRIMARY KEY (sensor, ts DESC)) WITHOUT ROWID",
        )?;
        Ok(Self(connection, file))
    }
}

impl Embedded for Sqlite {
    fn insert(&mut self, Reading { sensor, ts, status, value, note }: Reading) -> Result<()> {
        self.0
            .prepare_cached("INSERT INTO fleet VALUES (?, ?, ?, ?, ?)")?
            .execute((sensor, ts, status, value, note))?;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.0.query_row("PRAGMA wal_checkpoint(TRUNCATE)", (), |_| Ok(()))?)
    }

    fn latest_10(&mut self, sensor: i32) -> Result<Vec<Row>> {
        let mut select =
            self.0.prepare_cached("SELECT * FROM fleet WHERE sensor = ? ORDER BY ts DESC LIMIT 10")?;
        let rows = select.query_map([sensor], |row| {
            let (sensor, ts, status, value, note) = row.try_into()?;
            Ok(Reading { sensor, ts, status, value, note }.row())
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn bytes_on_disk(&mut self) -> Result<u64> {
        Ok(self.1.metadata()?.len())
    }
}
