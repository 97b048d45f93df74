//! Copies one table's pages to the target, and compares them with it.
//!
//! A row has up to two parts: its statics under the partition key, and its regular columns under the whole
//! primary key. A statement has one write time and one TTL, so a part takes a statement for each stamp:
//!
//! ```text
//! a at 10, b at 20, c at 10   is written as   INSERT (a, c) at 10, and UPDATE b at 20
//! ```

use std::cmp::Reverse;
use std::ops::Range;

use lastn::unstable::client::{
    BatchItem, BatchKind, Bound, Command, Parameters, Reply, Statement, StatementRef, ValueBuffer,
};
use lastn::unstable::cql::quote_name;
use lastn::unstable::env::{Clock, SystemClock};
use lastn::unstable::error;
use lastn::unstable::ingest::{Role, Target};
use lastn::unstable::types::{self, DataType};
use lastn::{ErrorKind, Result};

use super::cells::{self, Cell, CellContent, EXPIRY_SLACK_SECONDS, Stamp};
use super::scan::{Page, current_second};
use crate::catalog::{TableName, insert_statement, joined, key_markers, list};
use crate::connect::Client;

const IN_FLIGHT: usize = 128;
const BATCH_STATEMENTS_MAX: usize = 1000;

/// The prepared statements for the static part of every row, or for the regular part.
pub struct PartPlan {
    pub role: Role,
    key_columns: usize,
    pub source_lookup: Statement,
    target_lookup: Statement,
    /// Writes the row marker, and the columns that are a single cell. Statics and counters have no row
    /// marker.
    insert: Option<Statement>,
    update: Option<Statement>,
    /// A `DELETE` for each collection or user type that is not frozen, with the index of its column.
    deletes: Vec<(usize, Statement)>,
}

/// One part of a row that was read.
pub struct RowPart<'a> {
    pub plan: &'a PartPlan,
    pub key: Vec<&'a [u8]>,
    pub cells: Vec<Cell<'a>>,
}

pub struct TableCopy {
    pub table: TableName,
    pub source_scan: Statement,
    pub target_scan: Statement,
    /// The key's columns come first.
    pub columns: Vec<Target>,
    /// Where each column's selectors are in a row.
    spans: Vec<Range<usize>>,
    plans: Vec<PartPlan>,
    pub has_counters: bool,
    /// Whether the source shows the times of the cells in a collection, as Cassandra does from 5.0 on.
    shows_all_times: bool,
}

impl TableCopy {
    pub fn prepare(table: &TableName, source: &mut Client, target: &mut Client) -> Result<Self> {
        let existing = table.columns(target, " to compare")?;
        let columns = table.columns(source, "")?;
        let keys =
            |columns: &[Target]| columns.iter().filter(|column| column.is_key()).cloned().collect::<Vec<_>>();
        if keys(&columns) != keys(&existing) || !columns.iter().all(|column| existing.contains(column)) {
            return Err(error::invalid(
                "the table exists here with other columns or another key; drop it first",
            ));
        }
        let shows_all_times = shows_all_times(table, &columns, source)?;
        let selectors =
            |column: &Target| cells::selectors(column, !shows_all_times && column.data_type.is_multi_cell());
        let selectors: Vec<_> = columns.iter().map(selectors).collect();
        let spans = selectors
            .iter()
            .scan(0, |end, own| Some(std::mem::replace(end, *end + own.len())..*end))
            .collect();
        let select = format!("SELECT {} FROM {table}", list(selectors.iter().flatten()));
        let having = |role| columns.iter().filter(move |column| column.role == role);
        let token =
            format!("token({})", list(having(Role::PartitionKey).map(|column| quote_name(&column.name))));
        let scan = format!("{select} WHERE {token} >= ? AND {token} <= ?");
        let source_scan = source.prepare(&scan)?;
        let has_counters = columns.iter().any(|column| column.data_type == DataType::Counter);

        let mut plans = Vec::new();
        for (role, key_role) in [(Role::Static, Role::PartitionKey), (Role::Regular, Role::Clustering)] {
            let key = || columns.iter().filter(|column| column.role <= key_role);
            let assignments = list(having(role).flat_map(assignments));
            let using = if has_counters { "" } else { "USING TIMESTAMP ? AND TTL ? " };
            let update = (!assignments.is_empty())
                .then(|| format!("UPDATE {table} {using}SET {assignments} WHERE {}", key_markers(key())));
            let single_cells = having(role).filter(|column| !column.data_type.is_multi_cell());
            let insert = (role == Role::Regular && !has_counters)
                .then(|| insert_statement(table, key().chain(single_cells)));
            if insert.is_some() || update.is_some() {
                let multi_cell = columns
                    .iter()
                    .enumerate()
                    .filter(|(_, column)| column.role == role && column.data_type.is_multi_cell());
                let deletes = multi_cell.map(|(index, column)| {
                    let (name, key) = (quote_name(&column.name), key_markers(key()));
                    Ok((
                        index,
                        target
                            .prepare(&format!("DELETE {name} FROM {table} USING TIMESTAMP ? WHERE {key}"))?,
                    ))
                });
                let deletes = deletes.collect::<Result<_>>()?;
                let lookup = format!("{select} WHERE {} LIMIT 1", key_markers(key()));
                plans.push(PartPlan {
                    deletes,
                    role,
                    key_columns: key().count(),
                    source_lookup: source.prepare(&lookup)?,
                    target_lookup: target.prepare(&lookup)?,
                    insert: insert.map(|text| target.prepare(&text)).transpose()?,
                    update: update.map(|text| target.prepare(&text)).transpose()?,
                });
            }
        }
        let target_scan = target.prepare(&scan)?;
        Ok(Self {
            table: table.clone(),
            source_scan,
            target_scan,
            columns,
            spans,
            plans,
            has_counters,
            shows_all_times,
        })
    }

    pub fn is_undated(&self, column: &Target) -> bool {
        !self.shows_all_times && column.data_type.is_multi_cell()
    }

    /// Writes a page of the source to the target. Returns how many rows had no cell to take a write time
    /// from.
    pub fn copy(&self, page: &Page, target: &mut Client) -> Result<u64> {
        let parts = self.parts(page)?;
        // An increment or an append would count twice if sent twice, so only what the copy lacks is sent.
        let stored = if self.has_counters || self.plans.iter().any(|plan| !plan.deletes.is_empty()) {
            look_up(&parts, target, |plan| &plan.target_lookup)?
        } else {
            Vec::new()
        };
        let mut undated = 0;
        for (index, part) in parts.iter().enumerate() {
            let stored =
                stored.get(index).map(|page| self.stored_cells(part.plan, page)).transpose()?.flatten();
            let expires = part.cells.iter().any(|cell| cell.stamp.expires_seconds.is_some());
            let now = if expires { current_second(target)? } else { 0 };
            let writes = self.writes(part, stored.as_deref(), now);
            undated += u64::from(part.cells.is_empty());
            for writes in writes.chunks(BATCH_STATEMENTS_MAX) {
                let items = writes.iter().map(|(statement, values)| BatchItem {
                    source: StatementRef::Id(&statement.id),
                    values: values.values(),
                });
                let items: Vec<_> = items.collect();
                target.send(&match items[..] {
                    [only] => Command::Run(only.source, Parameters::with(only.values)),
                    _ => Command::Batch(BatchKind::Unlogged, items, Parameters::default()),
                })?;
                // A full batch is awaited, so that the rest of a long list cannot overtake it.
                await_writes(target, if writes.len() == BATCH_STATEMENTS_MAX { 0 } else { IN_FLIGHT })?;
            }
        }
        await_writes(target, 0).map(|()| undated)
    }

    /// Compares a page of the source with the target, and describes each row that differs.
    pub fn compare(&self, page: &Page, target: &mut Client) -> Result<Vec<String>> {
        let parts = self.parts(page)?;
        let mut differences = Vec::new();
        for (part, found) in parts.iter().zip(look_up(&parts, target, |plan| &plan.target_lookup)?) {
            let lasts = |cell: &Cell| cell.stamp.lasts_past(found.read_at + EXPIRY_SLACK_SECONDS);
            let problem = match self.stored_cells(part.plan, &found)? {
                None if part.cells.is_empty() || part.cells.iter().any(lasts) => Some("is missing".into()),
                None => None,
                Some(stored) => cells::difference(&part.cells, &stored, found.read_at)
                    .map(|(column, how)| format!("differs in the {how} of {}", self.columns[column].name)),
            };
            differences.extend(problem.map(|problem| format!("{} {problem}", self.describe(part))));
        }
        Ok(differences)
    }

    /// Names a row by its key.
    pub fn describe(&self, part: &RowPart) -> String {
        let literal = |(column, value): (&Target, &&[u8])| {
            format!("{} = {}", quote_name(&column.name), column.data_type.to_literal(value))
        };
        format!("the row with {}", joined(self.columns.iter().zip(&part.key).map(literal), " AND "))
    }

    /// Splits a page's rows into parts. A partition's statics are given once for the page.
    pub fn parts<'a>(&'a self, page: &'a Page) -> Result<Vec<RowPart<'a>>> {
        let (mut parts, mut partition) = (Vec::new(), Vec::new());
        for row in page.reply.rows() {
            for plan in &self.plans {
                // A partition with only statics comes as a row with no clustering key.
                let Some(key) = row[..plan.key_columns].iter().copied().collect::<Option<Vec<_>>>() else {
                    if self.plans.iter().any(|plan| plan.role == Role::Static) {
                        continue;
                    }
                    return Err(error::invalid(
                        "a row has only the first of its clustering columns, which COMPACT STORAGE allows in Cassandra and not \
                         in lastn; write it there with a whole key",
                    ));
                };
                if plan.role == Role::Static && std::mem::replace(&mut partition, key.clone()) == key {
                    continue;
                }
                let cells = self.cells(plan, &row, page.read_at)?;
                if plan.role == Role::Regular || !cells.is_empty() {
                    parts.push(RowPart { plan, key, cells });
                }
            }
        }
        Ok(parts)
    }

    fn own_columns(&self, plan: &PartPlan) -> impl Iterator<Item = (usize, &Target)> {
        self.columns.iter().enumerate().filter(|(_, column)| column.role == plan.role)
    }

    fn cells<'a>(&self, plan: &PartPlan, row: &[Option<&'a [u8]>], read_at: i64) -> Result<Vec<Cell<'a>>> {
        let mut cells = Vec::new();
        for (index, column) in self.own_columns(plan) {
            cells::split(index, column, &row[self.spans[index].clone()], read_at, &mut cells)?;
        }
        Ok(cells)
    }

    /// The cells in the result of a lookup, or `None` if it found no row.
    pub fn stored_cells<'a>(&self, plan: &PartPlan, found: &'a Page) -> Result<Option<Vec<Cell<'a>>>> {
        found.reply.rows().next().map(|row| self.cells(plan, &row, found.read_at)).transpose()
    }

    /// The statements that turn the target's `stored` cells into those of the source's part.
    fn writes<'a>(
        &self,
        part: &RowPart<'a>,
        stored: Option<&[Cell<'a>]>,
        now: i64,
    ) -> Vec<(&'a Statement, ValueBuffer)> {
        // An undated column that differs is replaced whole, at the present time.
        let of_column = |cells: &'_ [Cell<'a>], column| {
            Vec::from_iter(cells.iter().map(|it| it.content).filter(|it| it.column == column))
        };
        let is_replaced = |column: usize| {
            self.is_undated(&self.columns[column])
                && of_column(&part.cells, column) != of_column(stored.unwrap_or_default(), column)
                && !of_column(&part.cells, column).is_empty()
        };
        let replaced =
            Vec::from_iter(part.plan.deletes.iter().map(|it| it.0).filter(|column| is_replaced(*column)));
        let kept = stored.into_iter().flatten().filter(|cell| !replaced.contains(&cell.content.column));
        let mut lacking = cells::lacking(&part.cells, &Vec::from_iter(kept.copied()));
        let present_micros = SystemClock.now().0;
        let all_else_expires =
            part.cells.iter().all(|it| it.stamp == Stamp::UNDATED || it.stamp.expires_seconds.is_some());
        let push_stamp = |stamp: Option<Stamp>, values: &mut ValueBuffer| match stamp {
            Some(Stamp::UNDATED) => {
                values.push(Bound::Value(&present_micros.to_be_bytes()));
                values.push(if all_else_expires { Bound::Unset } else { Bound::Value(&[0; 4]) });
            }
            _ => push_stamp(stamp, now, values),
        };
        lacking.retain(|cell| cell.stamp.lasts_past(now));
        let mut groups = cells::groups(&lacking, &self.columns);
        let push_key =
            |values: &mut ValueBuffer| part.key.iter().for_each(|value| values.push(Bound::Value(value)));
        let mut writes = Vec::new();

        // Elements older than all that the source has were replaced there, by a tombstone that CQL does not show.
        for (column, delete) in &part.plan.deletes {
            let times = |cells: &[Cell]| -> Vec<i64> {
                cells
                    .iter()
                    .filter(|cell| cell.content.column == *column)
                    .map(|cell| cell.stamp.written_micros)
                    .collect()
            };
            let oldest = times(&part.cells).into_iter().min();
            let stored_times = times(stored.unwrap_or_default());
            let through = match replaced.contains(column) {
                true => (!stored_times.is_empty()).then_some(present_micros - 1),
                false => stored_times.into_iter().filter(|&time| Some(time) < oldest).max(),
            };
            if let Some(through) = through {
                let mut values = ValueBuffer::of(&[&through.to_be_bytes()]);
                push_key(&mut values);
                writes.push((delete, values));
            }
        }

        // CQL does not show the row marker. It is given the stamp of the cells that last longest.
        let lifetime = |stamp: &Stamp| {
            (
                *stamp != Stamp::UNDATED,
                stamp.expires_seconds.unwrap_or(i64::MAX),
                Reverse(stamp.written_micros),
            )
        };
        let marked = groups.iter_mut().max_by_key(|(stamp, _)| lifetime(stamp));
        if let Some(insert) = part
            .plan
            .insert
            .as_ref()
            .filter(|_| stored.is_none() && (marked.is_some() || part.cells.is_empty()))
        {
            let mut values = ValueBuffer::default();
            push_key(&mut values);
            let contents = marked.as_ref().map_or(&[][..], |group| &group.1);
            for (index, column) in
                self.own_columns(part.plan).filter(|(_, column)| !column.data_type.is_multi_cell())
            {
                push_column(index, column, contents, &[], &mut values);
            }
            push_stamp(marked.as_ref().map(|group| group.0), &mut values);
            writes.push((insert, values));
            if let Some((_, contents)) = marked {
                contents.retain(|content| self.columns[content.column].data_type.is_multi_cell());
            }
        }
        for (stamp, contents) in groups.iter().filter(|(_, contents)| !contents.is_empty()) {
            let mut values = ValueBuffer::default();
            if !self.has_counters {
                push_stamp(Some(*stamp), &mut values);
            }
            for (index, column) in self.own_columns(part.plan) {
                push_column(index, column, contents, stored.unwrap_or_default(), &mut values);
            }
            push_key(&mut values);
            writes.extend(part.plan.update.as_ref().map(|update| (update, values)));
        }
        writes
    }
}

fn shows_all_times(table: &TableName, columns: &[Target], source: &mut Client) -> Result<bool> {
    let Some(column) = columns.iter().find(|column| column.data_type.is_multi_cell()) else {
        return Ok(true);
    };
    match source.prepare(&format!("SELECT writetime({}) FROM {table}", quote_name(&column.name))) {
        // Cassandra 4.1 takes a user type, and gives one time for the whole of it.
        Ok(statement) => Ok(statement.result.specs.iter().all(|spec| spec.data_type.is_collection())),
        Err(error) if error.kind() == ErrorKind::Invalid => Ok(false),
        Err(error) => Err(error),
    }
}

/// The `SET` clauses for a column. A collection is added to, since replacing it would write a tombstone.
fn assignments(column: &Target) -> Vec<String> {
    let name = quote_name(&column.name);
    match &column.data_type {
        DataType::User { definition, frozen: false } => {
            definition.fields.iter().map(|(field, _)| format!("{name}.{} = ?", quote_name(field))).collect()
        }
        other if other.is_multi_cell() || *other == DataType::Counter => vec![format!("{name} = {name} + ?")],
        _ => vec![format!("{name} = ?")],
    }
}

/// Binds the markers of a column's `assignments`.
fn push_column(
    index: usize,
    column: &Target,
    contents: &[CellContent],
    stored: &[Cell],
    values: &mut ValueBuffer,
) {
    let own = || contents.iter().filter(|content| content.column == index);
    let bound = |content: Option<&CellContent<'_>>, values: &mut ValueBuffer| {
        values.push(content.map_or(Bound::Unset, |content| Bound::Value(content.value)))
    };
    match (&column.data_type, own().next()) {
        (DataType::User { definition, frozen: false }, _) => {
            (0..definition.fields.len())
                .for_each(|field| bound(own().find(|content| content.field == field), values));
        }
        (DataType::Counter, Some(total)) => {
            let before =
                stored.iter().find(|cell| cell.content.column == index).map(|cell| cell.content.value);
            let [total, before] =
                [Some(total.value), before].map(|wire| wire.and_then(types::integer).unwrap_or(0));
            values.push(Bound::Value(&total.wrapping_sub(before).to_be_bytes()));
        }
        (DataType::Map { frozen: false, .. }, Some(_)) => {
            values
                .push(Bound::Value(&types::pack_entries(own().map(|content| (content.key, content.value)))));
        }
        (other, Some(_)) if other.is_multi_cell() => {
            values.push(Bound::Value(&types::pack_elements(own().map(|content| content.value))));
        }
        (_, content) => bound(content, values),
    }
}

fn push_stamp(stamp: Option<Stamp>, now: i64, values: &mut ValueBuffer) {
    let Some(stamp) = stamp else { return (0..2).for_each(|_| values.push(Bound::Unset)) };
    let ttl = stamp.expires_seconds.map_or(0, |expires| expires - now) as i32;
    values.push(Bound::Value(&stamp.written_micros.to_be_bytes()));
    values.push(Bound::Value(&ttl.to_be_bytes()));
}

/// Waits until at most so many writes are in flight.
fn await_writes(target: &mut Client, left: usize) -> Result<()> {
    while target.in_flight() > left {
        target.receive()?.1.into_reply()?;
    }
    Ok(())
}

/// Reads what a server holds under each part's key. The results are in the order of the parts.
pub fn look_up(
    parts: &[RowPart],
    server: &mut Client,
    lookup: fn(&PartPlan) -> &Statement,
) -> Result<Vec<Page>> {
    let mut found = Vec::with_capacity(parts.len());
    for parts in parts.chunks(IN_FLIGHT) {
        let read_at = current_second(server)?;
        let send = |part: &RowPart| {
            let key = ValueBuffer::of(&part.key);
            let parameters = Parameters { values: key.values(), ..server.parameters() };
            server.send(&Command::Run(StatementRef::Id(&lookup(part.plan).id), parameters))
        };
        let streams = parts.iter().map(send).collect::<Result<Vec<_>>>()?;
        let receive = |_| server.receive().and_then(|(stream, answer)| Ok((stream, answer.into_reply()?)));
        let mut replies: Vec<(i16, Reply)> = streams.iter().map(receive).collect::<Result<_>>()?;
        replies.sort_by_cached_key(|(stream, _)| streams.iter().position(|sent| sent == stream));
        found.extend(replies.into_iter().map(|(_, reply)| Page { reply, read_at }));
    }
    Ok(found)
}
