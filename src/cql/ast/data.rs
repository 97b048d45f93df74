//! The syntax tree of the statements that read and write rows.

use serde::{Deserialize, Serialize};

use super::{ColumnPart, Condition, Expr, Name, Operator, Relation};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Select {
    pub json: bool,
    pub distinct: bool,
    /// The selected expressions. There are none for `SELECT *`.
    pub selectors: Vec<Selector>,
    pub from: From,
    /// The conditions of the WHERE clause, which must all hold.
    pub conditions: Vec<Condition>,
    pub group_by: Vec<Expr>,
    pub fill: Option<Fill>,
    pub having: Option<Expr>,
    pub order_by: Vec<SortKey>,
    /// The column and the vector of an `ORDER BY column ANN OF vector`.
    pub nearest: Option<(String, Expr)>,
    pub per_partition_limit: Option<Expr>,
    pub limit: Option<Expr>,
    pub offset: Option<Expr>,
    pub allow_filtering: bool,
    /// The duration after USING TIMEOUT.
    pub timeout: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selector {
    pub expr: Expr,
    pub alias: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum From {
    Table(Name),
    Subquery(Box<Select>),
}

/// What FILL gives the aggregates of a bucket that has no rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fill {
    Previous,
    Linear,
    /// A literal, or null.
    Constant(Expr),
}

/// One item of a SELECT's ORDER BY.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
}

/// One item of a table's CLUSTERING ORDER BY.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ordering {
    pub column: String,
    pub descending: bool,
}

/// An INSERT, UPDATE or DELETE.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub table: Name,
    pub action: Action,
    pub using: Using,
    pub conditions: Vec<Condition>,
    pub if_clause: IfClause,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Insert {
        columns: Vec<String>,
        values: Vec<Expr>,
    },
    InsertSelect {
        /// If there are none, the columns are those that the query names.
        columns: Vec<String>,
        query: Box<Select>,
    },
    InsertJson {
        document: Expr,
        default_unset: bool,
    },
    Update(Vec<Assignment>),
    /// Deletes the named columns or parts of them, or whole rows if none is named.
    Delete(Vec<ColumnPart>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub target: ColumnPart,
    pub operation: Operation,
    pub value: Expr,
}

/// The form of an assignment: `c = v`, `c = c + v`, `c = c - v` or `c = v + c`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Set,
    Add,
    Subtract,
    Prepend,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Using {
    pub ttl: Option<Expr>,
    pub timestamp: Option<Expr>,
    pub timeout: Option<Expr>,
}

/// The IF clause.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum IfClause {
    None,
    Exists,
    NotExists,
    Relations(Vec<Relation>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub kind: BatchKind,
    pub using: Using,
    pub writes: Vec<Write>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchKind {
    Logged,
    Unlogged,
    Counter,
}

/// The WHERE clause of a TRUNCATE.
#[derive(Clone, Debug, PartialEq)]
pub struct Cut {
    /// The column that is compared, or `None` for `writetime()`.
    pub column: Option<String>,
    pub operator: Operator,
    pub value: Expr,
    pub is_dry_run: bool,
}
