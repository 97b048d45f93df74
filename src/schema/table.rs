//! A table, with its columns and indexes.
//!
//! Stored data refers to tables and columns by id, and never by name. Ids are not reused, so a table or
//! column that is dropped and created again does not see its old data.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{Resource, TableOptions};
use crate::error::{Result, invalid};
use crate::types::time::{Buckets, parse_zone};
use crate::types::{DataType, Duration};

/// Identifies a table in stored files. It is never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableId(pub u32);

/// Identifies a column in stored files. It is never reused within a table, so a dropped column's cells stay
/// hidden.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

impl ColumnId {
    /// The cell that holds a row's deletion.
    pub const ROW_DELETION: Self = Self(0);
    /// The cell that INSERT writes to keep a row alive.
    pub const ROW_MARKER: Self = Self(1);
    /// The id of a table's first column. Key columns have ids too.
    pub const FIRST: Self = Self(2);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnKind {
    PartitionKey { position: usize },
    Clustering { position: usize, descending: bool },
    Static,
    Regular,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub data_type: DataType,
    pub kind: ColumnKind,
}

/// The part of a column that an index covers: its whole value, or a collection's values, keys or entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexTarget {
    Whole,
    Values,
    Keys,
    Entries,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub name: String,
    pub column: ColumnId,
    pub target: IndexTarget,
    /// The class of a storage-attached index as the user wrote it, or `None` for a plain index. Both kinds
    /// work alike here, but Cassandra lets them replace ALLOW FILTERING in different queries.
    #[serde(default)]
    pub class: Option<String>,
    #[serde(default)]
    pub options: BTreeMap<String, String>,
}

impl Index {
    pub fn is_sasi(&self) -> bool {
        self.class.as_ref().is_some_and(|class| class.ends_with("SASIIndex"))
    }

    /// An option's value. Its name is in lower case.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    /// How `=` and LIKE compare the text of the indexed column.
    pub fn analyzer(&self) -> Analyzer {
        let is = |name, truth: &str| self.option(name).is_some_and(|it| it.eq_ignore_ascii_case(truth));
        let class = self.option("analyzer_class").unwrap_or_default();
        let is_delimited = class.ends_with(".DelimiterAnalyzer");
        let changes_case = is("case_sensitive", "false")
            || is("normalize_lowercase", "true")
            || is("normalize_uppercase", "true");
        Analyzer {
            ignores_case: changes_case && (!self.is_sasi() || class.ends_with(".NonTokenizingAnalyzer")),
            delimiter: self.option("delimiter").unwrap_or(",").chars().next().filter(|_| is_delimited),
        }
    }
}

/// How an index compares text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Analyzer {
    pub ignores_case: bool,
    /// Each part of the text between two of these counts as a value of its own.
    pub delimiter: Option<char>,
}

/// A column that was dropped. A new column may take its name only with a compatible type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DroppedColumn {
    pub data_type: DataType,
    pub is_static: bool,
    pub unix_millis: i64,
    /// Set if the column is *suspended*: its id, and the write time after which its cells are kept for its return.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspended: Option<(ColumnId, i64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    pub keyspace: String,
    pub name: String,
    /// The columns in the order of `SELECT *`: the partition key, the clustering columns, and then the rest.
    pub columns: Vec<Column>,
    pub partition_key_len: usize,
    pub clustering_len: usize,
    pub next_column_id: ColumnId,
    pub indexes: Vec<Index>,
    pub options: TableOptions,
    /// The id that clients see.
    #[serde(default)]
    pub uuid: [u8; 16],
    /// The key that signs paging states. Clients never see it.
    #[serde(default)]
    pub secret: [u8; 16],
    #[serde(default)]
    pub dropped: BTreeMap<String, DroppedColumn>,
    /// Set if lastn fills the table from a query, and nobody else may write to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollup: Option<Rollup>,
    /// Whether it was declared WITH COMPACT STORAGE.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_compact: bool,
}

/// What makes a table a *rollup*: the query whose result lastn keeps in it. Its first clustering column is a time
/// bucket of its source's first clustering column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollup {
    /// The table that the query reads. It is in the rollup's keyspace.
    pub source: TableId,
    /// The SELECT, as it was written.
    pub query: String,
    /// The zone of the times that the query gives without one. It is the server's zone when the rollup was made,
    /// or `None` if that has no name.
    pub time_zone: Option<String>,
    /// The first argument of the query's `time_bucket`.
    pub bucket_width: String,
    /// The third argument of the query's `time_bucket`.
    pub bucket_zone: Option<String>,
    /// Whether the rollup has its source's partition key. A write can then change only the groups of its own
    /// partition.
    pub is_per_partition: bool,
}

impl Rollup {
    pub fn buckets(&self) -> Result<Buckets> {
        let width: Duration = self.bucket_width.parse()?;
        let zone = self.bucket_zone.as_deref().map_or(Some(TimeZone::UTC), parse_zone);
        let zone =
            zone.ok_or_else(|| invalid("this machine does not know the zone of the rollup's buckets"))?;
        Buckets::new(width, zone).map_err(invalid)
    }

    /// The zone in which to plan the query.
    pub fn zone_or(&self, server_zone: &TimeZone) -> TimeZone {
        self.time_zone.as_deref().and_then(parse_zone).unwrap_or_else(|| server_zone.clone())
    }
}

impl Column {
    pub fn is_partition_key(&self) -> bool {
        matches!(self.kind, ColumnKind::PartitionKey { .. })
    }

    pub fn is_key(&self) -> bool {
        !matches!(self.kind, ColumnKind::Static | ColumnKind::Regular)
    }

    pub fn is_static(&self) -> bool {
        self.kind == ColumnKind::Static
    }

    pub fn is_descending(&self) -> bool {
        matches!(self.kind, ColumnKind::Clustering { descending: true, .. })
    }
}

impl Table {
    /// How many columns the primary key has.
    pub fn key_len(&self) -> usize {
        self.partition_key_len + self.clustering_len
    }

    /// The table as something on which permissions are granted.
    pub fn resource(&self) -> Resource {
        Resource::Table(self.keyspace.clone(), self.name.clone())
    }

    /// Whether the empty value in a column stands for null. A key cannot be null, so a rollup stores it that way. Text
    /// and blobs are often empty themselves, so in them it does not.
    pub fn has_empty_for_null(&self, column: &Column) -> bool {
        let Some(rollup) = &self.rollup else { return false };
        let may_be_null = match column.kind {
            ColumnKind::PartitionKey { .. } => !rollup.is_per_partition,
            ColumnKind::Clustering { position, .. } => position > 0,
            _ => false,
        };
        may_be_null && !matches!(column.data_type, DataType::Text | DataType::Ascii | DataType::Blob)
    }

    /// A rollup as it is stored: a plain table, with two last columns that no statement can see. They hold the
    /// first expiry and the oldest write among a bucket's raw rows, which tell when those begin to go. No column is
    /// ever added to a rollup, so their ids stay free.
    pub fn with_hidden_columns(&self) -> Self {
        let mut stored = Self { rollup: None, ..self.clone() };
        for name in ["first expiry", "oldest write"] {
            let (id, data_type) = (stored.next_column_id, DataType::BigInt);
            stored.columns.push(Column { id, name: name.into(), data_type, kind: ColumnKind::Regular });
            stored.next_column_id.0 += 1;
        }
        stored
    }

    /// A dropped column that is suspended, and the write time through which its cells went.
    pub fn suspended_column(&self, name: &str) -> Option<(Column, i64)> {
        let DroppedColumn { data_type, is_static, suspended, .. } = self.dropped.get(name)?;
        let kind = if *is_static { ColumnKind::Static } else { ColumnKind::Regular };
        suspended.map(|(id, micros)| {
            (Column { id, name: name.into(), data_type: data_type.clone(), kind }, micros)
        })
    }

    /// Whether an INSERT keeps its row alive by itself. In a compact table, only a value does.
    #[inline]
    pub fn has_row_markers(&self) -> bool {
        !self.is_compact || self.value_columns().is_empty()
    }

    pub fn has_counters(&self) -> bool {
        self.value_columns().iter().any(|column| column.data_type == DataType::Counter)
    }

    pub fn partition_key(&self) -> &[Column] {
        &self.columns[..self.partition_key_len]
    }

    pub fn clustering(&self) -> &[Column] {
        &self.columns[self.partition_key_len..][..self.clustering_len]
    }

    /// The static and regular columns.
    pub fn value_columns(&self) -> &[Column] {
        &self.columns[self.partition_key_len + self.clustering_len..]
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// How `=` compares a column's text, if an index makes that differ from plain equality. An index that splits the
    /// text serves only LIKE.
    pub fn analyzer(&self, column: &Column) -> Option<Analyzer> {
        let mut analyzers =
            self.indexes.iter().filter(|index| index.column == column.id).map(Index::analyzer);
        analyzers.find(|analyzer| analyzer.ignores_case)
    }

    pub fn column_by_id(&self, id: ColumnId) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }
}
