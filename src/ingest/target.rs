//! Describes where imported values go: the columns of the table, and the write times and TTLs beside them.
//!
//! The tools learn a table's columns from a server, so these types hold nothing of `schema`.

use crate::schema::{Column, ColumnKind};
use crate::types::DataType;

/// A table's column of this name takes each row's line number, unless the file has such a column too.
pub const LINE_COLUMN: &str = "_line";

/// The kind of a table's column. The variants of the primary key sort first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    PartitionKey,
    Clustering,
    Static,
    Regular,
}

/// A column of the table that rows are written to.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub name: String,
    pub data_type: DataType,
    pub role: Role,
}

impl Target {
    pub fn of(column: &Column) -> Self {
        let role = match column.kind {
            ColumnKind::PartitionKey { .. } => Role::PartitionKey,
            ColumnKind::Clustering { .. } => Role::Clustering,
            ColumnKind::Static => Role::Static,
            ColumnKind::Regular => Role::Regular,
        };
        Self { name: column.name.clone(), data_type: column.data_type.clone(), role }
    }

    pub fn is_key(&self) -> bool {
        self.role <= Role::Clustering
    }
}

/// The names of the file's columns that give each row's write time and TTL.
#[derive(Clone, Debug, Default)]
pub struct TimeColumns {
    pub write_time_from: Option<String>,
    pub ttl_from: Option<String>,
}

/// The write time or the expiry of a single stored cell. For a column `v`, `export --with-times` writes them
/// as the extra columns `writetime(v)` and `expires(v)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellTime {
    Written,
    Expires,
}

impl CellTime {
    pub const ALL: [Self; 2] = [Self::Written, Self::Expires];

    fn function(self) -> &'static str {
        ["writetime", "expires"][self as usize]
    }

    pub fn name(self, column: &str) -> String {
        format!("{}({column})", self.function())
    }

    /// Splits a name such as `writetime(v)` into the kind of time and the column.
    pub fn parse(name: &str) -> Option<(Self, &str)> {
        let (function, column) = name.strip_suffix(')')?.split_once('(')?;
        Some((Self::ALL.into_iter().find(|kind| kind.function() == function)?, column))
    }

    /// The type of the extra column. A column that stores a cell for each element (`has_elements`) gets a map
    /// from each element's position to its time.
    pub fn data_type(self, has_elements: bool) -> DataType {
        let one = if self == Self::Written { DataType::BigInt } else { DataType::Timestamp };
        if has_elements { DataType::map(DataType::Int, one, true) } else { one }
    }

    /// The index of this time for `column` in an `EncodedRow`, when the table has `columns` columns.
    pub fn index(self, column: usize, columns: usize) -> usize {
        columns + 2 + 2 * column + self as usize
    }
}
