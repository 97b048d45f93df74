//! The syntax tree of the statements that define and describe the schema.

use super::{Name, Ordering, Type};
use crate::schema::{IndexTarget, Property};

/// A CREATE, ALTER or DROP of a keyspace, table, rollup, type or index.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    /// Whether the statement says IF EXISTS or, for CREATE, IF NOT EXISTS.
    pub lenient: bool,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    CreateKeyspace(String, Properties),
    AlterKeyspace(String, Properties),
    DropKeyspace(String),
    CreateTable(Name, TableLayout),
    AlterTable(Name, Alteration),
    DropTable(Name),
    /// The query is kept as text, which is how the schema stores it.
    CreateRollup(Name, String, Properties),
    DropRollup(Name),
    CreateType(Name, Vec<ColumnDefinition>),
    AlterType(Name, Alteration),
    DropType(Name),
    CreateIndex(Name, IndexDefinition),
    DropIndex(Name),
}

pub type Properties = Vec<(String, Property)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableLayout {
    pub columns: Vec<ColumnDefinition>,
    /// Every PRIMARY KEY that was written. A valid table has exactly one.
    pub primary_keys: Vec<PrimaryKey>,
    pub clustering_order: Vec<Ordering>,
    pub is_compact: bool,
    pub properties: Properties,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDefinition {
    pub name: String,
    pub data_type: Type,
    pub is_static: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PrimaryKey {
    pub partition: Vec<String>,
    pub clustering: Vec<String>,
}

/// The change that an ALTER TABLE or ALTER TYPE makes. `lenient` is true if IF EXISTS or IF NOT EXISTS stands
/// before the columns or fields.
#[derive(Clone, Debug, PartialEq)]
pub enum Alteration {
    Add {
        columns: Vec<ColumnDefinition>,
        lenient: bool,
    },
    Drop {
        columns: Vec<String>,
        lenient: bool,
        /// The time after USING TIMESTAMP.
        through_micros: Option<i64>,
    },
    DropCompactStorage,
    Rename {
        pairs: Vec<(String, String)>,
        lenient: bool,
    },
    /// A change of a column's or field's type. It is parsed only so that it can be refused with advice.
    Retype,
    With(Properties),
}

#[derive(Clone, Debug, PartialEq)]
pub struct IndexDefinition {
    pub name: Option<Name>,
    pub custom: bool,
    /// Each column, and the part of it that was asked for.
    pub targets: Vec<(String, Option<IndexTarget>)>,
    pub class: Option<String>,
    pub properties: Properties,
}

/// What a DESCRIBE asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DescribeTarget {
    Cluster,
    Schema {
        full: bool,
    },
    Keyspaces,
    Keyspace {
        name: Option<String>,
        only: bool,
    },
    Tables,
    Table(Name),
    Index(Name),
    Types,
    Type(Name),
    /// User functions or aggregates, of which there are none.
    Functions,
    /// A bare name, which may be that of a keyspace, table or index.
    Named(Name),
}
