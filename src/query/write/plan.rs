//! Checking a write against its table.

use super::edit::{Edit, How};
use super::guard::Guard;
use super::json::Document;
use super::{Verb, Write};
use crate::cql::ast::{self, Action};
use crate::error::Result;
use crate::query::expression::{Compiler, Term};
use crate::query::planner::{Planner, column_index};
use crate::query::restriction::{Restriction, Restrictions};
use crate::schema::{Column, Permission, Table};
use crate::types::DataType;

impl Write {
    pub fn plan(planner: &mut Planner, write: &ast::Write) -> Result<Self> {
        let table = planner.table(&write.table, Permission::Modify)?;
        if write.guard != ast::Guard::None {
            // A condition that fails shows the row.
            planner.table(&write.table, Permission::Select)?;
        }
        let compiler = &mut Compiler::new(planner, &table);
        let mut json = None;
        let (verb, (keys, mut edits)) = match &write.action {
            Action::Insert { columns, values } => {
                (Verb::Insert, insert(&table, given(compiler, columns, values)?)?)
            }
            Action::InsertJson { document, default_unset } => {
                let text = compiler.value(document, &DataType::Text, &"[json]")?;
                json = Some(Document { text, default_unset: *default_unset });
                (
                    Verb::Insert,
                    insert(&table, (0..table.columns.len()).map(|at| (at, Term::Column(at))).collect())?,
                )
            }
            Action::Update(assignments) => {
                let edits = assignments
                    .iter()
                    .map(|it| Edit::assignment(compiler, it, write.guard != ast::Guard::None))
                    .collect::<Result<_>>()?;
                (Verb::Update, (Restrictions::plan(compiler, &write.conditions)?, edits))
            }
            Action::Delete(parts) => {
                let edits = parts.iter().map(|part| Edit::deletion(compiler, part)).collect::<Result<_>>()?;
                (Verb::Delete, (Restrictions::plan(compiler, &write.conditions)?, edits))
            }
        };
        edits.sort_by_key(|edit: &Edit| table.columns[edit.column].id);

        let guard = Guard::plan(compiler, &write.guard)?;
        let reads = guard.is_some() || edits.iter().any(|edit| edit.reads(&table.columns[edit.column]));
        let (statics, regular): (Vec<_>, Vec<_>) =
            edits.into_iter().partition(|edit| table.columns[edit.column].is_static());
        let tests_rows =
            guard.iter().flat_map(Guard::columns).any(|column| !table.columns[column].is_static());
        let only_statics = regular.is_empty() && !tests_rows && !statics.is_empty();
        let planned = Self {
            verb,
            touches_rows: !only_statics || (verb == Verb::Insert && !keys.prefix.is_empty()),
            keys,
            regular,
            statics,
            ttl: compiler.optional(write.using.ttl.as_ref(), DataType::Int, "[ttl]")?,
            timestamp: compiler.optional(write.using.timestamp.as_ref(), DataType::BigInt, "[timestamp]")?,
            guard,
            json,
            reads,
            table: table.clone(),
        };
        planned.check_keys()?;
        planned.check_options()?;
        Ok(planned)
    }

    fn check_keys(&self) -> Result<()> {
        let (table, keys) = (&self.table, &self.keys);
        let names = |columns: &[Column]| columns.iter().map(|it| &*it.name).collect::<Vec<_>>().join(", ");
        ensure!(!keys.is_extended, "OR, != and NOT IN are for SELECT; a write names its rows with = and IN");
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
        let deletes_rows = self.verb == Verb::Delete && self.regular.is_empty() && self.statics.is_empty();
        ensure!(
            !self.touches_rows || keys.lists_rows(table) || (deletes_rows && self.guard.is_none()),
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
            self.guard.is_none() || self.timestamp.is_none(),
            "a write with a condition gets its own write time; drop USING TIMESTAMP"
        );
        if self.table.has_counters() {
            ensure!(
                self.verb != Verb::Insert,
                "a table of counters takes no INSERT; use UPDATE … SET c = c + 1"
            );
            ensure!(self.guard.is_none(), "a table of counters takes no conditions");
            ensure!(
                self.ttl.is_none() && self.timestamp.is_none(),
                "a table of counters takes no TTL or TIMESTAMP"
            );
        }
        Ok(())
    }
}

/// The columns of an INSERT, and their values.
fn given(compiler: &mut Compiler, names: &[String], values: &[ast::Expr]) -> Result<Vec<(usize, Term)>> {
    ensure!(
        names.len() == values.len(),
        "the INSERT has {} columns and {} values",
        names.len(),
        values.len()
    );
    let table = compiler.table;
    let mut seen = vec![false; table.columns.len()];
    let compile = |(name, value): (&String, _)| {
        let index = column_index(table, name)?;
        ensure!(!std::mem::replace(&mut seen[index], true), "the INSERT names {name} twice");
        Ok((index, compiler.value(value, &table.columns[index].data_type, name)?))
    };
    names.iter().zip(values).map(compile).collect()
}

fn insert(table: &Table, mut given: Vec<(usize, Term)>) -> Result<(Restrictions, Vec<Edit>)> {
    given.sort_by_key(|(column, _)| *column);
    let edits = given.split_off(given.partition_point(|(column, _)| *column < table.key_len()));
    let names_row = given.last().is_some_and(|(column, _)| *column >= table.partition_key_len);
    let needed = if names_row { table.key_len() } else { table.partition_key_len };
    if let Some(missing) = (0..needed).find(|&at| given.get(at).is_none_or(|(column, _)| *column != at)) {
        refuse!("the INSERT needs a value for the key column {}", table.columns[missing].name);
    }
    let mut key: Vec<_> =
        given.into_iter().map(|(column, value)| Restriction::equal(column, value)).collect();
    let prefix = key.split_off(table.partition_key_len);
    let edits = edits.into_iter().map(|(column, value)| Edit { column, how: How::Set(value) });
    Ok((Restrictions { partitions: vec![key], prefix, ..Restrictions::default() }, edits.collect()))
}
