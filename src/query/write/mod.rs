//! INSERT, UPDATE, DELETE and batches.
//!
//! `plan` turns a statement into a [`Write`]: the keys of its rows, and an `Edit` for each column. `apply`
//! runs it, by turning the edits into cells and handing them to the engine as one atomic batch.
//!
//! Most writes read nothing and lock no partition. Conditions (`cas`), counters and some list operations
//! depend on what is stored, so they hold their partitions' locks from the read to the write. In a cluster, `owners` has them
//! run where those partitions are.

mod apply;
mod batch;
mod bulk;
mod cas;
mod condition;
mod edit;
mod future;
mod insert_select;
mod inserts;
mod json;
mod owners;
mod plan;
mod read;
mod target;

use std::sync::Arc;

pub use self::batch::Batch;
pub use self::bulk::BulkInsert;
use self::condition::IfClause;
use self::edit::Edit;
pub use self::insert_select::InsertSelect;
pub use self::inserts::Inserts;
pub use self::owners::{Execute, execute};
use super::expression::Term;
use super::restriction::Restrictions;
use super::shards::Origin;
use super::{Context, Request};
use crate::cql::ast;
use crate::error::Result;
use crate::schema::Table;

const VALUE_BYTES_MAX: usize = 16 << 20;
/// The limit on all that one statement or batch writes.
const BATCH_BYTES_MAX: usize = 64 << 20;

pub const NO_SELECT_IN_BATCH: &str = "INSERT … SELECT is not atomic, so it cannot be part of a batch";

/// A planned INSERT, UPDATE or DELETE.
pub struct Write {
    table: Arc<Table>,
    kind: WriteKind,
    pub keys: Restrictions,
    /// The edits of regular columns. These and `statics` are sorted by column id, which is the order of a
    /// row's cells.
    regular: Vec<Edit>,
    statics: Vec<Edit>,
    /// False if the write concerns only static columns.
    touches_rows: bool,
    ttl: Option<Term>,
    timestamp: Option<Term>,
    if_clause: Option<IfClause>,
    /// The document of an INSERT JSON. The keys and edits are then `Term::Column`s, which read its members.
    json: Option<json::JsonDocument>,
    /// Whether the write depends on what is stored, and so must lock its partitions.
    reads: bool,
    /// The insert of an INSERT … SELECT has none.
    origin: Option<Origin<ast::Write>>,
}

impl Write {
    /// Whether this is a DELETE of whole rows, ranges or partitions, and not of some columns.
    #[inline]
    fn deletes_rows(&self) -> bool {
        self.kind == WriteKind::Delete && self.regular.is_empty() && self.statics.is_empty()
    }

    /// Refuses a request whose consistency level needs more copies of this write than will exist.
    #[inline]
    pub(super) fn check_replicas(&self, context: &Context, request: &Request) -> Result<()> {
        let Some(levels) = request.levels else { return Ok(()) };
        levels.check_write(context, &self.table.keyspace, self.if_clause.is_some())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum WriteKind {
    Insert,
    Update,
    Delete,
}
