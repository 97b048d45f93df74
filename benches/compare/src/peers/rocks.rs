//! RocksDB, keyed by the sensor and the inverted time, with a prefix Bloom filter and LZ4.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use rocksdb::{BlockBasedOptions, Cache, DB, DBCompressionType, Options, ReadOptions, SliceTransform};

use super::Embedded;
use crate::process::bytes_in;
use crate::workload::{Reading, Row};

pub struct Rocks(DB);

impl Rocks {
    pub fn create(directory: &Path) -> Result<Self> {
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(256 << 20)?);
        table.set_bloom_filter(10.0, false);
        table.set_whole_key_filtering(false);
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_block_based_table_factory(&table);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_prefix_extractor(SliceTransform::create_fixed_prefix(4));
        options.set_write_buffer_size(128 << 20);
        Ok(Self(DB::open(&options, directory)?))
    }

    /// From the first line of its log.
    pub fn version(&self) -> Result<String> {
        let log = std::fs::read_to_string(self.0.path().join("LOG"))?;
        let version = log.split_once("RocksDB version: ").and_then(|(_, rest)| rest.lines().next());
        Ok(version.context("the log names no version")?.into())
    }
}

impl Embedded for Rocks {
    fn insert(&mut self, Reading { sensor, ts, status, value, note }: Reading) -> Result<()> {
        let key = [&sensor.to_be_bytes()[..], &(!ts).to_be_bytes()].concat();
        Ok(self.0.put(key, [&status.to_be_bytes()[..], &value.to_be_bytes(), note.as_bytes()].concat())?)
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush()?;
        for busy in ["rocksdb.compaction-pending", "rocksdb.num-running-compactions"] {
            while self.0.property_int_value(busy)? > Some(0) {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }

    fn latest_10(&mut self, sensor: i32) -> Result<Vec<Row>> {
        let mut options = ReadOptions::default();
        options.set_prefix_same_as_start(true);
        let mut cursor = self.0.raw_iterator_opt(options);
        cursor.seek(sensor.to_be_bytes());
        let mut rows = Vec::with_capacity(10);
        while let (0..10, Some(key), Some(fields)) = (rows.len(), cursor.key(), cursor.value()) {
            let reading = Reading {
                sensor: i32::from_be_bytes(key[..4].try_into()?),
                ts: !i64::from_be_bytes(key[4..].try_into()?),
                status: i32::from_be_bytes(fields[..4].try_into()?),
                value: f64::from_be_bytes(fields[4..12].try_into()?),
                note: str::from_utf8(&fields[12..])?.into(),
            };
            rows.push(reading.row());
            cursor.next();
        }
        Ok(rows)
    }

    fn bytes_on_disk(&mut self) -> Result<u64> {
        bytes_in(self.0.path(), |name| name.ends_with(".sst"))
    }
}
