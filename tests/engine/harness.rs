//! One table in an engine on a simulated disk.

use std::ops::{ControlFlow, Range};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lastn::Result;
use lastn::unstable::env::{Clock, Env, SimClock, SimDisk, UnixMicros, UnixSeconds};
use lastn::unstable::schema::{Column, ColumnId, ColumnKind, Keyspace, Table, TableId};
use lastn::unstable::storage::*;
use lastn::unstable::types::{DataType, integer};

pub const DIRECTORY: &str = "/data";
pub const DAY: u32 = 86_400;
/// Midnight, 2026-01-01.
pub const START: UnixSeconds = UnixSeconds(20_454 * DAY);

/// The seeds to try: `quick` of them, unless `LASTN_SEEDS` asks for more. `LASTN_SEED` picks one.
pub fn seeds(quick: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    number("LASTN_SEED").map_or(0..number("LASTN_SEEDS").unwrap_or(quick), |seed| seed..seed + 1)
}

pub fn options(sizes: Sizes) -> EngineOptions {
    EngineOptions { background: false, sizes, cache_bytes: 1 << 20, ..EngineOptions::default() }
}

pub fn table(id: u32, columns: &[(&str, DataType, ColumnKind)]) -> Table {
    let column = |(id, (name, data_type, kind)): (u32, &(&str, DataType, ColumnKind))| Column {
        id: ColumnId(id),
        name: name.to_string(),
        data_type: data_type.clone(),
        kind: *kind,
    };
    Table {
        id: TableId(id),
        keyspace: "ks".into(),
        name: format!("t{id}"),
        columns: (ColumnId::FIRST.0..).zip(columns).map(column).collect(),
        partition_key_len: 1,
        clustering_len: columns
            .iter()
            .filter(|column| matches!(column.2, ColumnKind::Clustering { .. }))
            .count(),
        next_column_id: ColumnId(ColumnId::FIRST.0 + columns.len() as u32),
        ..Table::default()
    }
}

/// `(p int, t timestamp, v bigint, tags set<int>, note text, PRIMARY KEY (p, t))`, `t DESC`.
pub fn series(id: u32) -> Table {
    table(
        id,
        &[
            ("p", DataType::Int, ColumnKind::PartitionKey { position: 0 }),
            ("t", DataType::Timestamp, ColumnKind::Clustering { position: 0, descending: true }),
            ("v", DataType::BigInt, ColumnKind::Regular),
            ("tags", DataType::Set { element: Arc::new(DataType::Int), frozen: false }, ColumnKind::Regular),
            ("note", DataType::Text, ColumnKind::Regular),
        ],
    )
}

pub fn partition(number: i32) -> PartitionKey {
    PartitionKey::from_bytes(&number.to_be_bytes())
}

/// A row of [`series`], as INSERT would write it.
pub fn point(table: &Table, millis: i64, value: i64, stamp: Stamp) -> Row {
    let mut row = Row::default();
    row.push_clustering(&table.columns[1], &millis.to_be_bytes());
    row.put(ColumnId::ROW_MARKER, stamp, &[]);
    row.put(table.columns[2].id, stamp, &value.to_be_bytes());
    row
}

pub struct Store {
    pub disk: SimDisk,
    pub clock: Arc<SimClock>,
    pub options: EngineOptions,
    pub engine: Engine,
}

impl Store {
    pub fn new(options: EngineOptions, table: &Table) -> Self {
        let store = Self::open(SimDisk::default(), START, options).unwrap();
        store.define(table).unwrap();
        store
    }

    pub fn open(disk: SimDisk, now: UnixSeconds, options: EngineOptions) -> Result<Self> {
        let clock = Arc::new(SimClock::at(UnixMicros(i64::from(now.0) * 1_000_000)));
        let env = Env { disk: Arc::new(disk.clone()), clock: clock.clone() };
        Ok(Self { engine: Engine::open(env, Path::new(DIRECTORY), options.clone())?, disk, clock, options })
    }

    pub fn reopen(self) -> Self {
        let (now, Self { disk, options, engine, .. }) = (self.now(), self);
        drop(engine);
        Self::open(disk, now, options).unwrap()
    }

    /// Creates or replaces a table's definition.
    pub fn define(&self, table: &Table) -> Result<()> {
        self.engine.alter_schema(|schema| {
            let keyspace = schema.keyspaces.entry("ks".into()).or_insert_with(|| Keyspace {
                name: "ks".into(),
                replication: Default::default(),
                durable_writes: true,
                tablets: Default::default(),
                tables: Default::default(),
                types: Default::default(),
            });
            keyspace.tables.insert(table.name.clone(), Arc::new(table.clone()));
            Ok(())
        })
    }

    pub fn now(&self) -> UnixSeconds {
        self.clock.now().seconds()
    }

    pub fn advance(&self, seconds: u32) {
        self.clock.advance(Duration::from_secs(seconds.into()));
    }

    /// For a write made now.
    pub fn stamp(&self, ttl_seconds: u32) -> Stamp {
        self.clock.advance(Duration::from_micros(2));
        Stamp::live(WriteTime(self.clock.now().0), ttl_seconds, self.now())
    }

    pub fn write(&self, fill: impl FnOnce(&mut Batch)) -> Result<()> {
        let mut batch = Batch::default();
        fill(&mut batch);
        self.engine.wait(self.engine.write(&batch, Budget::UNLIMITED)?)
    }

    /// Writes points of [`series`] whose value is their time, as one batch.
    pub fn put(
        &self,
        table: &Table,
        p: i32,
        millis: impl IntoIterator<Item = i64>,
        ttl_seconds: u32,
    ) -> Result<()> {
        let (key, stamp) = (partition(p), self.stamp(ttl_seconds));
        self.write(|batch| {
            millis.into_iter().for_each(|t| batch.put_row(table.id, &key, &point(table, t, t, stamp)))
        })
    }

    /// The `(p, t, v)` of every row of [`series`], sorted.
    pub fn points(&self, table: &Table) -> Result<Vec<(i32, i64, i64)>> {
        let (slices, mut points) = ([Slice::all()], Vec::new());
        let read = Read::new(table, Partitions::ALL, &slices, self.now());
        self.engine.read(&read, &mut ReadStats::default(), &mut |found| {
            let number = |index: usize| found.single(&table.columns[index]).and_then(integer).unwrap_or(-1);
            points.push((number(0) as i32, number(1), number(2)));
            Ok(ControlFlow::Continue(()))
        })?;
        points.sort_unstable();
        Ok(points)
    }

    /// The files on disk whose path holds `text`, and their sizes.
    pub fn files(&self, text: &str) -> Vec<(std::path::PathBuf, u64)> {
        self.disk.files().into_iter().filter(|(path, _)| path.to_string_lossy().contains(text)).collect()
    }
}
