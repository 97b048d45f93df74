//! INSERT, UPDATE, DELETE and BATCH statements.

use std::iter::repeat_with;

use lastn::unstable::types::DataType;

use super::relations::Reach;
use super::table::{Column, Role, Table, Usage};
use super::values::Sample;
use super::{BOUND, Generator, commas, names};

const CELLS: [Role; 2] = [Role::Static, Role::Regular];
/// Counters are only raised up to this statement, and may be deleted after it.
const FIRST_COUNTER_DELETION: u32 = 600;

/// What the statements of a batch share.
#[derive(Clone, Default)]
struct Setting {
    conditional: bool,
    stamped: bool,
    /// In a conditional batch, the one partition.
    partition: Option<Vec<Sample>>,
}

impl Generator {
    pub(super) fn write(&mut self) -> String {
        let conditional = self.table.usage == Usage::Current && self.percent(30);
        let stamped = self.table.usage == Usage::Stamped;
        if !self.percent(12) {
            return self.modification(&Setting { conditional, stamped, partition: None });
        }
        let kind = match self.table.usage == Usage::Counters && !self.slips() {
            true => "COUNTER ",
            false => self.pick(&["", "UNLOGGED "]),
        };
        let shares_time = stamped && self.percent(50);
        let using = if shares_time { format!(" USING {}", self.timestamp()) } else { String::new() };
        let key = self.table.columns_of(&[Role::Partition]);
        let partition =
            conditional.then(|| key.iter().map(|column| self.sample(&column.data_type)).collect());
        let mut setting = Setting { conditional, stamped: stamped && !shares_time, partition };
        let mut text = format!("BEGIN {kind}BATCH{using}");
        for _ in 0..self.rng.u32(1..4) {
            text += &format!(" {};", self.modification(&setting));
            setting.conditional &= self.percent(50);
        }
        text + " APPLY BATCH"
    }

    fn modification(&mut self, setting: &Setting) -> String {
        if self.table.usage == Usage::Counters {
            self.counters_deleted |= self.statements > FIRST_COUNTER_DELETION;
            return if self.counters_deleted { self.delete(setting) } else { self.update(setting) };
        }
        match self.rng.u32(0..100) {
            0..40 => self.insert(setting),
            40..82 => self.update(setting),
            _ => self.delete(setting),
        }
    }

    fn insert(&mut self, setting: &Setting) -> String {
        let cells = self.some_columns(&CELLS, 5);
        let mut columns = self.table.columns_of(&[Role::Partition]);
        if !only_statics(&cells) || self.percent(50) {
            columns.extend(self.table.columns_of(&[Role::Clustering]));
        }
        if self.slips() {
            columns.pop();
        }
        if self.percent(92) {
            columns.extend(cells);
        }
        let mut key = setting.partition.iter().flatten();
        let body = if self.percent(12) && setting.partition.is_none() {
            let members =
                columns.iter().map(|column| (Sample::plain(&column.name), self.sample(&column.data_type)));
            let json = Sample::object(&members.collect::<Vec<_>>()).json;
            format!("JSON '{json}'{}", self.pick(&["", " DEFAULT UNSET"]))
        } else {
            let values = commas(columns.iter().map(|column| match column.role {
                Role::Partition | Role::Clustering => {
                    key.next().map_or_else(|| self.term(&column.data_type), |value| value.literal.clone())
                }
                _ => self.cell_term(&column.data_type),
            }));
            format!("({}) VALUES ({values})", names(&columns))
        };
        let condition = if setting.conditional { " IF NOT EXISTS" } else { "" };
        format!("INSERT INTO {} {body}{condition}{}", Table::NAME, self.using(setting, true))
    }

    fn update(&mut self, setting: &Setting) -> String {
        let mut columns = self.some_columns(&CELLS, 3);
        if self.slips() {
            columns.push(self.any_column());
        }
        let using = self.using(setting, true);
        let (assignments, reads_row) = self.edits(setting, &columns, Self::assignment);
        format!(
            "UPDATE {}{using} SET {assignments}{}",
            Table::NAME,
            self.target(setting, &columns, reads_row)
        )
    }

    fn delete(&mut self, setting: &Setting) -> String {
        let columns = if self.percent(50) { self.some_columns(&CELLS, 2) } else { Vec::new() };
        let (parts, reads_row) = self.edits(setting, &columns, Self::deletion);
        let using = self.using(setting, false);
        // Documented: a missing clustering key passes unnoticed where a token rules out the partition, or a
        // condition elsewhere in the batch fails.
        let needs_row = setting.partition.is_some() && columns.iter().any(|it| it.role == Role::Regular);
        let key = if needs_row { self.table.columns_of(&[Role::Clustering]) } else { Vec::new() };
        let names_row = |target: &String| key.iter().all(|column| target.contains(&column.name));
        let target = repeat_with(|| self.target(setting, &columns, reads_row))
            .find(|target| columns.is_empty() || !target.contains("token(") && names_row(target));
        let verb = format!("DELETE {parts}");
        format!("{} FROM {}{using}{}", verb.trim_end(), Table::NAME, target.unwrap())
    }

    /// The WHERE and IF clauses of a statement that writes these columns, or deletes whole rows.
    fn target(&mut self, setting: &Setting, columns: &[Column], reads_row: bool) -> String {
        let reach =
            if setting.conditional || setting.partition.is_some() { Reach::OneRow } else { Reach::Rows };
        let mut relations = match &setting.partition {
            Some(values) => {
                let key = self.table.columns.iter().zip(values);
                key.map(|(column, value)| format!("{} = {}", column.name, value.literal)).collect()
            }
            None => self.partition_relations(reach),
        };
        let names_rows = only_statics(columns) == self.slips();
        if names_rows {
            let ranges = columns.is_empty() && (!setting.conditional || self.slips());
            relations.extend(self.clustering_relations(if ranges { Reach::Range } else { reach }));
        }
        let mut text = self.where_clause(relations);
        if setting.conditional {
            let roles = if names_rows || self.slips() { &CELLS[..] } else { &[Role::Static] };
            let columns = if self.percent(25) { Vec::new() } else { self.some_columns(roles, 2) };
            let conditions: Vec<_> =
                columns.iter().filter_map(|column| self.lone_if_doubtful(column)).collect();
            // Documented: Cassandra reads only the rows that a condition names.
            let names_row = conditions.iter().any(|condition| condition.starts_with('v'));
            let exists = conditions.is_empty() || reads_row && !names_row;
            text += &format!(" IF {}", if exists { "EXISTS".into() } else { conditions.join(" AND ") });
        }
        text
    }

    /// Documented: Cassandra tests a row's conditions in an order of its own, and stops at a false one.
    fn lone_if_doubtful(&mut self, column: &Column) -> Option<String> {
        let condition = self.condition(column);
        let text = condition.replace(BOUND, "");
        let takes_null = [" = ", " != ", " IN "].iter().any(|operator| text.contains(operator));
        let is_doubtful = text.contains("unset")
            || text.contains("[null]")
            || !takes_null && ["null", "[]", "{}"].iter().any(|value| text.ends_with(value));
        let clashes = |(role, doubtful): &(Role, bool)| *role == column.role && (*doubtful || is_doubtful);
        if self.conditions.iter().any(clashes) {
            return None;
        }
        self.conditions.push((column.role, is_doubtful));
        Some(condition)
    }

    /// One edit for each column, and whether any depends on what the row holds.
    fn edits(
        &mut self,
        setting: &Setting,
        columns: &[Column],
        edit: fn(&mut Self, &Column) -> String,
    ) -> (String, bool) {
        // Documented: in a conditional batch, Cassandra reads nothing for a statement that has no condition.
        let is_unread = setting.partition.is_some() && !setting.conditional;
        let mut reads_row = false;
        let edits = commas(columns.iter().map(|column| {
            let keeps_elements = column.is_static_collection() && !self.table.removes_static_elements;
            let suits = |text: &String| {
                !(is_unread && reads(column, text) || keeps_elements && removes_element(column, text))
            };
            let text = repeat_with(|| edit(self, column)).find(suits).unwrap();
            reads_row |= column.role == Role::Regular && reads(column, &text);
            text
        }));
        (edits, reads_row)
    }

    fn deletion(&mut self, column: &Column) -> String {
        match &column.data_type {
            _ if self.percent(50) || !column.data_type.is_multi_cell() && !self.slips() => {
                column.name.clone()
            }
            DataType::Set { element, .. } => format!("{}[{}]", column.name, self.term(element)),
            _ => self.part_of(column).map_or(column.name.clone(), |part| part.0),
        }
    }

    fn assignment(&mut self, column: &Column) -> String {
        let Column { name, data_type, .. } = column;
        if *data_type == DataType::Counter {
            return format!("{name} = {name} {} {}", self.pick(&["+", "-"]), self.term(data_type));
        }
        if self.percent(30) || !data_type.is_multi_cell() && !self.slips() {
            return format!("{name} = {}", self.cell_term(data_type));
        }
        match (self.rng.u32(0..8), data_type) {
            (0..3, DataType::Map { .. }) | (0, DataType::List { .. }) | (_, DataType::User { .. }) => {
                let (part, data_type) = self.part_of(column).unwrap();
                format!("{part} = {}", self.cell_term(&data_type))
            }
            (1 | 2, DataType::List { .. }) => format!("{name} = {} + {name}", self.term(data_type)),
            (3 | 4, DataType::Map { key, .. }) => {
                format!("{name} = {name} - {}", self.term(&DataType::set((**key).clone(), false)))
            }
            (3 | 4, _) => format!("{name} = {name} - {}", self.term(data_type)),
            _ => format!("{name} = {name} + {}", self.term(data_type)),
        }
    }

    fn cell_term(&mut self, data_type: &DataType) -> String {
        match self.rng.u32(0..20) {
            0 | 1 => self.written(Sample::null()),
            2 if self.prepared => format!("{BOUND}unset{BOUND}"),
            _ => self.term(data_type),
        }
    }

    fn using(&mut self, setting: &Setting, may_expire: bool) -> String {
        let mut options = Vec::new();
        if setting.stamped {
            options.push(self.timestamp());
        }
        if may_expire && self.percent(15) && (self.table.usage != Usage::Counters || self.slips()) {
            // Each statement has a TTL of its own, so that no tie depends on the second in which it ran.
            options.push(format!("TTL {}", self.number(i64::from(self.statements) * 1000)));
        }
        if options.is_empty() { String::new() } else { format!(" USING {}", options.join(" AND ")) }
    }

    /// Times rise slowly and overlap, so that writes arrive late and tie.
    fn timestamp(&mut self) -> String {
        let micros = i64::from(self.statements / 8) + self.rng.i64(1..8);
        format!("TIMESTAMP {}", self.number(micros))
    }
}

fn only_statics(columns: &[Column]) -> bool {
    !columns.is_empty() && columns.iter().all(|column| column.role == Role::Static)
}

/// Whether an assignment or deletion depends on the column's value.
fn reads(Column { name, data_type, .. }: &Column, edit: &str) -> bool {
    let starts = |rest: &str| edit.strip_prefix(name).is_some_and(|edit| edit.starts_with(rest));
    match data_type {
        DataType::List { .. } => starts("[") || starts(&format!(" = {name} - ")),
        _ => data_type.is_scalar() && starts(&format!(" = {name} + ")),
    }
}

fn removes_element(Column { name, .. }: &Column, edit: &str) -> bool {
    let edit = edit.replace(BOUND, "");
    edit.starts_with(&format!("{name} = {name} - "))
        || edit.starts_with(&format!("{name}[")) && (edit.ends_with(" = null") || !edit.contains(" = "))
}
