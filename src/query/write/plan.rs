//! Checks an INSERT, UPDATE or DELETE against its table, and builds its `Write`.

use std::sync::Arc;

use super::condition::IfClause;
use super::edit::{Edit, EditKind};
use super::json::JsonDocument;
use super::{NO_SELECT_IN_BATCH, Write, WriteKind};
use crate::cql::ast::{self, Action};
use crate::error::Result;
use crate::query::expression::{Compiler, Term};
use crate::query::lookup::column_index;
use crate::query::planner::Planner;
use crate::query::restriction::{Restriction, Restrictions};
use crate::schema::{Column, Permission, Table};
use crate::types::DataType;

impl Write {
    pub fn plan(planner: &mut Planner, statement: ast::Write) -> Result<Self> {
        let write = &statement;
        let table = planner.table(&write.table, Permission::Modify)?;
        if write.if_clause != ast::IfClause::None {
            // A condition that fails shows the stored row, so the caller needs SELECT too.
            planner.table(&write.table, Permission::Select)?;
        }
        ensure!(write.using.timeout.is_none(), "USING TIMEOUT goes on the batch, and not on its statements");
        let compiler = &mut Compiler::new(planner, &table);
        let mut json = None;
        let (kind, parts) = match &write.action {
            Action::Insert { columns, values } => {
                (WriteKind::Insert, insert(&table, given(compiler, columns, values)?)?)
            }
            Action::InsertSelect { .. } => refuse!("{NO_SELECT_IN_BATCH}"),
            Action::InsertJson { document, default_unset } => {
                let text = compiler.value(document, &DataType::Text, &"[json]")?;
                json = Some(JsonDocument { text, default_unset: *default_unset });
                (
                    WriteKind::Insert,
                    insert(&table, (0..table.columns.len()).map(|at| (at, Term::Column(at))).collect())?,
                )
            }
            Action::Update(assignments) => {
                let edits = assignments
                    .iter()
                    .map(|it| Edit::assignment(compiler, it, write.if_clause != ast::IfClause::None))
                    .collect::<Result<_>>()?;
                (WriteKind::Update, (Restrictions::plan(compiler, &write.conditions)?, edits))
            }
            Action::Delete(parts) => {
                let edits = parts.iter().map(|part| Edit::deletion(compiler, part)).collect::<Result<_>>()?;
                (WriteKind::Delete, (Restrictions::plan(compiler, &write.conditions)?, edits))
            }
        };
        let if_clause = IfClause::plan(compiler, &write.if_clause)?;
        let planned = Self::assemble(compiler, &table, kind, parts, if_clause, &write.using)?;
        Ok(Self { json, origin: Some(planner.origin(statement)), ..planned })
    }

    /// Plans an INSERT of these terms, each given with the position of its column.
    pub(super) fn plan_insert(
        planner: &mut Planner,
        table: Arc<Table>,
        values: Vec<(usize, Term)>,
        using: &ast::Using,
    ) -> Result<Self> {
        let parts = insert(&table, values)?;
        Self::assemble(&mut Compiler::new(planner, &table), &table, WriteKind::Insert, parts, None, using)
    }

    fn assemble(
        compiler: &mut Compiler,
        table: &Arc<Table>,
        kind: WriteKind,
        (keys, mut edits): (Restrictions, Vec<Edit>),
        if_clause: Option<IfClause>,
        using: &ast::Using,
    ) -> Result<Self> {
        edits.sort_by_key(|edit| table.columns[edit.column].id);
        let reads = if_clause.is_some() || edits.iter().any(|edit| edit.reads(&table.columns[edit.column]));
        let (statics, regular): (Vec<_>, Vec<_>) =
            edits.into_iter().partition(|edit| table.columns[edit.column].is_static());
        let tests_rows =
            if_clause.iter().flat_map(IfClause::columns).any(|column| !table.columns[column].is_static());
        let only_statics = regular.is_empty() && !tests_rows && !statics.is_empty();
        let planned = Self {
            kind,
            touches_rows: !only_statics || (kind == WriteKind::Insert && !keys.prefix.is_empty()),
            keys,
            regular,
            statics,
            ttl: compiler.optional(using.ttl.as_ref(), DataType::Int, "[ttl]")?,
            timestamp: compiler.optional(using.timestamp.as_ref(), DataType::BigInt, "[timestamp]")?,
            if_clause,
            json: None,
            origin: None,
            reads,
            table: table.clone(),
        };
        planned.check_keys()?;
        planned.check_options()?;
        Ok(planned)
    }

    /// Checks that the WHERE clause names whole rows, or for a plain DELETE, ranges of them.
    fn check_keys(&self) -> Result<()> {
        let (table, keys) = (&self.table, &self.keys);
        let names = |columns: &[Column]| columns.iter().map(|it| &*it.name).collect::<Vec<_>>().join(", ");
        ensure!(
            !keys.is_extended,
            "OR, !=, NOT and other expressions in WHERE are for SELECT; a write names its rows with = and IN"
        );
        ensure!(
            !keys.partitions.is_empty(),
            "a write needs = or IN on the whole partition key: {}",
            names(table.partition_key())
        );
        ensure!(
            keys.filter.is_empty(),
            "a write can restrict only key columns, and a clustering column only after = or IN on those before it"
        );
        let restricts_rows = keys.restricts_clustering(table);
        ensure!(
            self.touches_rows || !restricts_rows,
            "this changes only static columns, so it cannot restrict clustering columns"
        );
        ensure!(
            !self.touches_rows || keys.lists_rows(table) || (self.deletes_rows() && self.if_clause.is_none()),
            "this needs a value for every clustering column: {}",
            names(table.clustering())
        );

        Ok(())
    }

    pub(super) fn names_one_row(&self) -> bool {
        self.keys.is_one_partition() && self.keys.prefix.iter().all(Restriction::is_equality)
    }

    fn check_options(&self) -> Result<()> {
        ensure!(
            self.if_clause.is_none() || self.timestamp.is_none(),
            "a write with a condition gets its own write time; drop USING TIMESTAMP"
        );
        if self.table.has_counters() {
            ensure!(
                self.kind != WriteKind::Insert,
                "a table of counters takes no INSERT; use UPDATE … SET c = c + 1"
            );
            ensure!(self.if_clause.is_none(), "a table of counters takes no conditions");
            ensure!(
                self.ttl.is_none() && self.timestamp.is_none(),
                "a table of counters takes no TTL or TIMESTAMP"
            );
        }
        Ok(())
    }
}

/// Compiles the values of an INSERT, each with the position of its column.
fn given(compiler: &mut Compiler, names: &[String], values: &[ast::Expr]) -> Result<Vec<(usize, Term)>> {
    ensure!(
        names.len() == values.len(),
        "the INSERT has {} columns and {} values",
        names.len(),
        values.len()
    );
    let table = compiler.table;
    let compile = |(index, value): (usize, _)| {
        let column = &table.columns[index];
        Ok((index, compiler.value(value, &column.data_type, &column.name)?))
    };
    positions(table, names)?.into_iter().zip(values).map(compile).collect()
}

/// The position of each column that an INSERT names.
pub(super) fn positions(table: &Table, names: &[String]) -> Result<Vec<usize>> {
    let mut seen = vec![false; table.columns.len()];
    let position = |name: &String| {
        let index = column_index(table, name)?;
        ensure!(!std::mem::replace(&mut seen[index], true), "the INSERT names {name} twice");
        Ok(index)
    };
    names.iter().map(position).collect()
}

/// Splits the values of an INSERT into equalities on the key and edits of the other columns, as an UPDATE has
/// them.
fn insert(table: &Table, mut given: Vec<(usize, Term)>) -> Result<(Restrictions, Vec<Edit>)> {
    given.sort_by_key(|(column, _)| *column);
    let edits = given.split_off(given.partition_point(|(column, _)| *column < table.key_len()));
    ensure!(
        table.has_row_markers() || !edits.is_empty(),
        "with COMPACT STORAGE, a row exists only by its values; give one beside the key"
    );
    let names_row = given.last().is_some_and(|(column, _)| *column >= table.partition_key_len);
    let needed = if names_row { table.key_len() } else { table.partition_key_len };
    if let Some(missing) = (0..needed).find(|&at| given.get(at).is_none_or(|(column, _)| *column != at)) {
        refuse!("the INSERT needs a value for the key column {}", table.columns[missing].name);
    }
    let mut key: Vec<_> =
        given.into_iter().map(|(column, value)| Restriction::equal(column, value)).collect();
    let prefix = key.split_off(table.partition_key_len);
    let edits = edits.into_iter().map(|(column, value)| Edit { column, kind: EditKind::Set(value) });
    Ok((Restrictions { partitions: vec![key], prefix, ..Restrictions::default() }, edits.collect()))
}
