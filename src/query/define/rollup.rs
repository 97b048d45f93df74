//! CREATE and DROP ROLLUP, and the rule that no change of schema may break a rollup.

use jiff::tz::TimeZone;

use super::table::build_table;
use super::{EditResult, SchemaEditor};
use crate::cql::ast::{Alteration, Properties, TableLayout};
use crate::cql::{self, TokenKind};
use crate::error::{Result, invalid};
use crate::query::Context;
use crate::query::lookup::find_user_table;
use crate::schema::{Permission, Property, RetentionClock, Rollup, Schema, Table};

/// Checks the text of a query in a keyspace, and derives the table that keeps its result. That takes the planner of
/// SELECT, which lies above this module.
pub type DeriveTable = fn(&Schema, &str, &str, &TimeZone) -> Result<(Rollup, TableLayout)>;

impl SchemaEditor<'_> {
    pub(super) fn create_rollup(&mut self, name: &str, query: &str, properties: &Properties) -> EditResult {
        if self.keyspace()?.tables.contains_key(name) {
            return self.already_exists(name);
        }
        let zone = &self.context.node.settings.timezone;
        let (rollup, mut layout) = (self.derive_table)(self.schema, &self.keyspace, query, zone)?;
        // Only lastn writes to a rollup, and always with a newer write time, so a tombstone need not wait.
        layout.properties.push(("gc_grace_seconds".into(), Property::Text("0".into())));
        layout.properties.extend(properties.iter().cloned());
        let table =
            Table { rollup: Some(rollup), ..build_table(self.schema, &self.keyspace, name, &layout)? };
        check_options(&table)?;
        // A rollup shows its source's data, and can delay that table's retention and changes.
        if let Some(source) = self.schema.source_of(&table) {
            let context = Context { schema: self.schema, ..*self.context };
            context.require(Permission::Select, &source.resource())?;
            context.require(Permission::Alter, &source.resource())?;
        }
        self.add_table(table, &layout)
    }

    pub(super) fn drop_rollup(&mut self, name: &str) -> EditResult {
        let Some(table) = self.found(find_user_table(self.schema, &self.keyspace, name))? else {
            return Ok(None);
        };
        ensure!(table.rollup.is_some(), "{name} is no rollup; use DROP TABLE");
        self.remove_table(name)
    }

    /// Refuses the edit if a rollup's query would fail or mean something else after it.
    pub(super) fn check_rollups(&self, before: &Schema) -> Result<()> {
        for table in self.schema.tables() {
            let Some((rollup, old_source)) = table.rollup.as_ref().zip(before.source_of(table)) else {
                continue;
            };
            let refusal = |why: &dyn std::fmt::Display| {
                invalid(format_args!(
                    "the rollup {} reads {}, and {why}; drop it first",
                    table.name, old_source.name
                ))
            };
            let source = self.schema.source_of(table).ok_or_else(|| refusal(&"needs it"))?;
            let [old_types, types] = [before, &*self.schema]
                .map(|schema| schema.keyspaces.get(&table.keyspace).map(|it| &it.types));
            if source == old_source && types == old_types {
                continue;
            }
            let id_in = |table: &Table, name: &str| table.column(name).map(|column| column.id);
            let is_moved =
                |name: &String| id_in(old_source, name).is_some_and(|id| id_in(source, name) != Some(id));
            if let Some(name) = names_in(&rollup.query).find(is_moved) {
                return Err(refusal(&format_args!("needs its column {name}")));
            }
            let zone = rollup.zone_or(&self.context.node.settings.timezone);
            let (_, layout) = (self.derive_table)(self.schema, &table.keyspace, &rollup.query, &zone)
                .map_err(|error| refusal(&format_args!("could not be kept after this change ({error})")))?;
            if build_table(self.schema, &table.keyspace, &table.name, &layout)?.columns != table.columns {
                return Err(refusal(&"would have other columns after this change"));
            }
        }
        Ok(())
    }
}

/// The words of a query that may name a column.
fn names_in(query: &str) -> impl Iterator<Item = String> {
    cql::tokens(query).filter_map(|token| match token.kind {
        TokenKind::Word => Some(token.text.to_ascii_lowercase()),
        TokenKind::QuotedName => Some(token.unquoted()),
        _ => None,
    })
}

pub fn check_alteration(table: &Table, alteration: &Alteration) -> Result<()> {
    ensure!(
        table.rollup.is_none() || matches!(alteration, Alteration::With(_)),
        "{} is a rollup, whose columns are those of its query; drop it and create it again",
        table.name
    );
    Ok(())
}

/// A rollup's rows are written whenever their groups change, so only their bucket can say how old they are.
pub fn check_options(table: &Table) -> Result<()> {
    let Some(bucket) = table.clustering().first().filter(|_| table.rollup.is_some()) else { return Ok(()) };
    ensure!(
        table.options.default_ttl_seconds == 0
            && table.options.retention.is_none_or(|retention| retention.by != RetentionClock::WriteTime),
        "a rollup's rows age by their bucket; use retention = {{'keep': '400d', 'by': '{}'}}",
        bucket.name
    );
    Ok(())
}
