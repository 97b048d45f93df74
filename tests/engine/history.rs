//! Random histories, applied to the engine and to the naive reader alike.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::Arc;

use fastrand::Rng;
use lastn::unstable::schema::{ColumnId, ColumnKind, Index, IndexTarget, Table, TimeWindows};
use lastn::unstable::storage::*;
use lastn::unstable::types::{self, DataType};

use crate::harness::{self, Store, partition};
use crate::naive::*;
use crate::totals;

const LONG_PREFIX: &str = "longer than the bounds in a summary: ";

/// Keeps the order of the integers.
fn wire(column: usize, value: i32) -> Vec<u8> {
    match column {
        2 => "\0x".repeat(value as usize).into_bytes(),
        4 if value < 4 => value.to_string().into_bytes(),
        4 => format!("{LONG_PREFIX}{value:04}").into_bytes(),
        5 if value == 0 => Vec::new(),
        5 => (f64::from(value - 3) / 4.0).to_be_bytes().to_vec(),
        _ => value.to_be_bytes().to_vec(),
    }
}

pub fn unwire(column: usize, bytes: &[u8]) -> Value {
    match column {
        6 | 8 => types::elements(bytes).flat_map(|element| unwire(0, element.unwrap())).collect(),
        2 | 4 | 5 => vec![(0..).find(|value| wire(column, *value) == bytes).unwrap()],
        _ => vec![types::integer(bytes).unwrap() as i32],
    }
}

pub struct History {
    pub store: Store,
    pub naive: Naive,
    /// The rows that folds were given as totals.
    pub totalled_rows: std::cell::Cell<u64>,
    table: Table,
    random: Rng,
    /// Each history has its own mix.
    partitions: i32,
    keys: i32,
    deletion_share: f64,
    ttl_share: f64,
    has_statics: bool,
    /// Of the writes that set every single-cell column and nothing else, as most do in a time series.
    plain_share: f64,
    /// Of steps, beyond the usual few.
    flush_share: f64,
    /// How far keys and write times have moved on, and by how much they do with each write.
    progress: (f64, f64),
    /// Writes stay newer than whatever may have been purged.
    least_write: i64,
    dropped: Option<usize>,
}

impl History {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let descending = [random.bool(), random.bool()];
        let set = || DataType::Set { element: Arc::new(DataType::Int), frozen: false };
        let mut table = harness::table(
            1,
            &[
                ("p", DataType::Int, ColumnKind::PartitionKey { position: 0 }),
                ("c1", DataType::Int, ColumnKind::Clustering { position: 0, descending: descending[0] }),
                ("c2", DataType::Text, ColumnKind::Clustering { position: 1, descending: descending[1] }),
                ("a", DataType::Int, ColumnKind::Regular),
                ("b", DataType::Text, ColumnKind::Regular),
                ("d", DataType::Double, ColumnKind::Regular),
                ("m", set(), ColumnKind::Regular),
                ("s", DataType::Int, ColumnKind::Static),
                ("sm", set(), ColumnKind::Static),
            ],
        );
        table.options.gc_grace_seconds = [0, 5, 1_000_000][random.usize(..3)];
        table.options.compaction.windows =
            random.bool().then_some(TimeWindows { length_seconds: 20, ticks_per_second: 1 });
        for column in table.columns.iter().filter(|_| random.u8(..4) == 0) {
            let (name, target, options) = (column.name.clone(), IndexTarget::Whole, Default::default());
            table.indexes.push(Index { name, column: column.id, target, class: None, options });
        }
        let sizes =
            Sizes { block_rows: [1, 3, 3, 8, 100][random.usize(..5)], block_bytes: 5000, ..Sizes::TINY };
        let mut options = harness::options(sizes);
        // A cache that is always full makes reads decode pieces of blocks.
        if seed % 4 == 3 {
            options.cache_bytes = 0;
        }
        let mut pick = |choices: &[f64]| choices[random.usize(..choices.len())];
        Self {
            store: Store::new(options, &table),
            naive: Naive { descending, writes: Vec::new(), wire: Some(wire) },
            table,
            totalled_rows: 0.into(),
            partitions: pick(&[1.0, 2.0, 4.0, 12.0]) as i32,
            keys: pick(&[2.0, 6.0, 30.0]) as i32,
            deletion_share: pick(&[0.0, 0.0, 0.03, 0.2]),
            ttl_share: pick(&[0.0, 0.0, 0.3, 0.9]),
            has_statics: pick(&[0.0, 1.0]) > 0.0,
            plain_share: 0.0,
            flush_share: 0.0,
            progress: (0.0, pick(&[0.0, 0.2, 1.0, 5.0])),
            least_write: 0,
            dropped: None,
            random,
        }
    }

    /// A time series with a few exceptions, whose blocks have long stretches of plain rows.
    pub fn mostly_plain(self) -> Self {
        let (deletion_share, ttl_share) = (self.deletion_share / 4.0, self.ttl_share / 8.0);
        Self {
            plain_share: 0.97,
            deletion_share,
            ttl_share,
            partitions: self.partitions.min(2),
            progress: (0.0, 1.0),
            ..self
        }
    }

    /// Many SSTables that are seldom merged, and a directory that keeps up with most of them.
    pub fn with_many_sstables(mut self) -> Self {
        self.table.options.compaction.min_threshold = [4, 12, 32][self.random.usize(..3)];
        self.store.define(&self.table).unwrap();
        Self { flush_share: 0.25, partitions: self.partitions.max(2), ..self }
    }

    /// Events with a partition each, whose files get a key index.
    pub fn with_tiny_partitions(self) -> Self {
        let (deletion_share, ttl_share) = (self.deletion_share / 4.0, self.ttl_share / 8.0);
        Self { partitions: 150, has_statics: false, deletion_share, ttl_share, ..self }
    }

    /// Writes, or flushes, compacts, cuts, alters, restarts or lets time pass.
    pub fn step(mut self) -> Self {
        let (engine, id) = (&self.store.engine, self.table.id);
        if self.random.f64() < self.flush_share {
            engine.flush(id).unwrap();
            if self.random.u8(..3) == 0 {
                engine.maintain().unwrap();
                self.write_after_purged_cells();
            }
            return self;
        }
        match self.random.u32(..100) {
            0..6 => engine.flush(id).unwrap(),
            6..9 => self.store.advance(self.random.u32(..8)),
            9 if self.random.u8(..3) == 0 => self.store = self.store.reopen(),
            10 if self.random.u8(..3) == 0 => self.cut(),
            10 if self.random.u8(..6) == 0 => {
                // The engine remembers what it has merged for such a cut, and the naive reader does not.
                self.store = self.store.reopen();
                self.cut_sparing_the_oldest();
            }
            11 if self.random.u8(..8) == 0 && self.dropped.is_none() => self.drop_column(),
            12 | 13 => {
                if self.random.u8(..4) == 0 { engine.compact(id) } else { engine.maintain() }.unwrap();
                self.write_after_purged_cells();
            }
            _ => self.write(),
        }
        self
    }

    /// A merge may have purged dead cells, and a later write that is older than one of them would show.
    fn write_after_purged_cells(&mut self) {
        let (grace, now) = (self.table.options.gc_grace_seconds, self.store.now());
        let purgeable = self.naive.writes.iter().filter(|(_, _, stamp)| stamp.purgeable_at(grace) <= now);
        self.least_write =
            purgeable.map(|(_, _, stamp)| stamp.written.0 + 2).fold(self.least_write, i64::max);
    }

    fn drop_column(&mut self) {
        let dropped = *self.dropped.insert(self.random.usize(REGULAR));
        self.naive
            .writes
            .retain(|(_, write, _)| !matches!(write, Write::Cell { column, .. } if *column == dropped));
        // It comes back under a new id, as after DROP and ADD.
        self.table.columns[dropped].id = self.table.next_column_id;
        self.table.next_column_id.0 += 1;
        self.store.define(&self.table).unwrap();
    }

    fn cut_sparing_the_oldest(&mut self) {
        let [one, other] = [(); 2].map(|()| WriteTime(self.random.i64(0..=self.progress.0 as i64 + 5)));
        let times = one.min(other)..=one.max(other);
        let (gone, mut kept): (Vec<_>, Vec<_>) = std::mem::take(&mut self.naive.writes)
            .into_iter()
            .partition(|(.., stamp)| times.contains(&stamp.written));
        kept.retain(|(partition, old, stamp)| {
            stamp.written > *times.end()
                || !gone.iter().any(|(at, new, _)| at == partition && self.naive.replaces(new, old))
        });
        self.naive.writes = kept;
        // What is left of the oldest deletions depends on the merges so far.
        self.least_write = self.least_write.max(times.start().0 + 1);
        self.store.engine.truncate(self.table.id, &[Cut::Written(times)]).unwrap();
        self.write_after_purged_cells();
    }

    fn cut(&mut self) {
        let mut writes = std::mem::take(&mut self.naive.writes);
        let cut = if self.random.bool() {
            let through = WriteTime(self.random.i64(0..=self.progress.0 as i64 + 5));
            writes.retain(|(_, _, stamp)| stamp.written > through);
            Cut::Written(WriteTime::MIN..=through)
        } else {
            let stretch = self.stretch();
            writes.retain(|(_, write, _)| match write {
                Write::Cell { row: Some(row), .. } | Write::DeleteRow(row) => {
                    !self.naive.holds(&stretch, row)
                }
                _ => true,
            });
            Cut::Rows(self.slice(&stretch))
        };
        self.naive.writes = writes;
        self.store.engine.truncate(self.table.id, &[cut]).unwrap();
    }

    /// Near the newest, but now and then late.
    fn recent(&mut self, spread: i32) -> i32 {
        let now = self.progress.0 as i32;
        let least = if self.random.u8(..20) == 0 { 0 } else { now };
        self.random.i32(least..now + spread)
    }

    fn stretch(&mut self) -> Stretch {
        let first = self.random.i32(0..self.progress.0 as i32 + self.keys);
        let mut ends = [first, first + self.random.i32(0..self.keys)].map(|c1| {
            let prefix = [c1, self.random.i32(0..3)][..[0, 1, 1, 1, 2, 2][self.random.usize(..6)]].to_vec();
            let is_included = prefix.is_empty() || self.random.bool();
            (prefix, is_included)
        });
        if self.naive.descending[0] {
            ends.reverse();
        }
        let [start, end] = ends;
        Stretch { start, end }
    }

    fn slice(&self, Stretch { start, end }: &Stretch) -> Slice {
        let position = |prefix: &[i32], is_after: bool| {
            let values: Vec<_> = prefix.iter().zip(1..).map(|(value, column)| wire(column, *value)).collect();
            let key = clustering_key(self.table.clustering(), &values);
            if is_after { Slice::after(&key) } else { key }
        };
        Slice { start: position(&start.0, !start.1), end: position(&end.0, end.1) }
    }

    pub fn write(&mut self) {
        self.progress.0 += self.progress.1;
        let (p, key) = (self.random.i32(0..self.partitions), [self.recent(self.keys), self.random.i32(0..3)]);
        let written = WriteTime(i64::from(self.recent(6)).max(self.least_write + self.random.i64(0..3)));
        let ttl = if self.random.f64() < self.ttl_share { self.random.u32(1..15) } else { 0 };
        let (live, dead) =
            (Stamp::live(written, ttl, self.store.now()), Stamp::deleted(written, ttl, self.store.now()));
        let mut writes = Vec::new();
        if self.random.f64() < self.deletion_share {
            let deletion = match self.random.u8(..10) {
                0 => Write::DeletePartition,
                1..4 => Write::DeleteRange(self.stretch()),
                _ => Write::DeleteRow(key),
            };
            writes.push((deletion, Stamp { ttl_seconds: 0, ..dead }));
        } else {
            let row = Some(key).filter(|_| !self.has_statics || self.random.u8(..8) > 0);
            let cell = |column, element, value| Write::Cell { row, column, element, value };
            let is_plain = self.random.f64() < self.plain_share;
            let is_insert = row.is_some() && (is_plain || self.random.u8(..3) > 0);
            writes.extend(is_insert.then(|| (cell(MARKER, None, 0), live)));
            for column in if row.is_some() { REGULAR } else { STATIC } {
                // Column `a` follows time.
                let value = if column == 3 { self.recent(4) } else { self.random.i32(0..8) };
                match self.random.u8(..if is_insert { 12 } else { 24 }) {
                    _ if is_plain && SETS.contains(&column) => {}
                    _ if is_plain => writes.push((cell(column, None, value), live)),
                    0 => writes.push((cell(column, None, 0), dead)),
                    1 if SETS.contains(&column) => writes.push((cell(column, Some(value), value), dead)),
                    roll @ 2..10 if SETS.contains(&column) => {
                        let before = Stamp { written: WriteTime(written.0 - 1), ..dead };
                        writes.extend((roll < 5).then(|| (cell(column, None, 0), before)));
                        writes.push((cell(column, Some(value), value), live));
                    }
                    1..10 => writes.push((cell(column, None, value), live)),
                    _ => {}
                }
            }
        }
        self.store.write(|batch| self.fill(batch, p, &writes)).unwrap();
        self.naive.writes.extend(writes.into_iter().map(|(write, stamp)| (p, write, stamp)));
    }

    fn fill(&self, batch: &mut Batch, p: i32, writes: &[(Write, Stamp)]) {
        let (table, key, mut row) = (&self.table, partition(p), Row::default());
        if let Some((Write::Cell { row: Some(values), .. } | Write::DeleteRow(values), _)) = writes.first() {
            (1..3).for_each(|column| {
                row.push_clustering(&table.columns[column], &wire(column, values[column - 1]))
            });
        }
        for (write, stamp) in writes {
            match write {
                Write::DeletePartition => batch.delete_partition(table.id, &key, *stamp),
                Write::DeleteRange(stretch) => {
                    batch.delete_range(table.id, &key, &self.slice(stretch), *stamp)
                }
                Write::DeleteRow(_) => row.put(ColumnId::ROW_DELETION, *stamp, &[]),
                Write::Cell { column: MARKER, .. } => row.put(ColumnId::ROW_MARKER, *stamp, &[]),
                Write::Cell { column, element: Some(element), .. } => {
                    collection::put_keyed(
                        &mut row,
                        &table.columns[*column],
                        *stamp,
                        &wire(*column, *element),
                        &[],
                    );
                }
                Write::Cell { column, .. } if stamp.tombstone => {
                    row.put(table.columns[*column].id, *stamp, &[])
                }
                Write::Cell { column, value, .. } => {
                    row.put(table.columns[*column].id, *stamp, &wire(*column, *value))
                }
            }
        }
        row.reconcile();
        if row.key().is_empty() {
            batch.put_statics(table.id, &key, &row)
        } else {
            batch.put_row(table.id, &key, &row)
        }
    }

    fn condition(&mut self, columns: &[usize], depth: u8) -> Condition {
        use Comparison::*;
        let column = columns[self.random.usize(..columns.len())];
        let values = if [1, 3].contains(&column) { self.progress.0 as i32 + 6 } else { 8 };
        let mut operands: Vec<_> = (0..self.random.usize(1..4)).map(|_| self.random.i32(0..values)).collect();
        // A long list of numbers is tested in another way than a short one.
        if [1, 3].contains(&column) && operands.len() == 3 {
            operands.extend((-18..2).map(|half| 2 * half));
        }
        match self.random.u8(if depth < 2 { 0 } else { 5 }..12) {
            0..3 => Condition::All(
                (0..self.random.u8(2..4)).map(|_| self.condition(columns, depth + 1)).collect(),
            ),
            3..5 => Condition::Any((0..2).map(|_| self.condition(columns, depth + 1)).collect()),
            11 if column > 2 => Condition::IsNull(column),
            9 | 10 if column == 4 => Condition::Matches(operands[0], self.random.u8(..4) == 0),
            _ if SETS.contains(&column) => Condition::Contains(column, operands[0]),
            5 => Condition::In(column, operands),
            6 => Condition::NotIn(column, operands),
            _ => {
                let comparisons = [Equal, Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual];
                Condition::Compare(column, comparisons[self.random.usize(..comparisons.len())], operands[0])
            }
        }
    }

    pub fn query(&mut self) -> Query {
        let mut partitions: Vec<_> = (0..=self.partitions).collect();
        self.random.shuffle(&mut partitions);
        partitions.truncate([1, 1, 2, 5][self.random.usize(..4)]);
        let mut tokens = [0, 1].map(|_| partition(self.random.i32(0..self.partitions)).token());
        tokens.sort_unstable();
        let is_whole = self.random.bool();
        let everything = Stretch { start: (Vec::new(), true), end: (Vec::new(), true) };
        let static_rows = is_whole && self.random.bool();
        let filtered: &[usize] =
            if static_rows { &[0, 7, 8] } else { &[0, 1, 2, 3, 3, 3, 4, 4, 5, 5, 6, 7, 8] };
        let (reversed, sort_columns) = (self.random.bool(), [1, 1, 2, 3][self.random.usize(..4)]);
        let mut by_value: Vec<_> = [0, 1, 2, 3, 4, 5, 7].map(|column| (column, self.random.bool())).into();
        self.random.shuffle(&mut by_value);
        by_value.truncate(sort_columns);
        Query {
            listed: self.random.bool().then_some(partitions),
            tokens: if self.random.u8(..5) == 0 { tokens[0]..=tokens[1] } else { i64::MIN..=i64::MAX },
            stretches: if is_whole {
                vec![everything]
            } else {
                (0..self.random.u8(1..4)).map(|_| self.stretch()).collect()
            },
            sort: match self.random.u8(..5) {
                0 | 1 => Sort::Partition { reversed },
                2 | 3 => Sort::Clustering { reversed, columns: self.random.usize(1..3) },
                _ => Sort::Value(by_value),
            },
            filter: (self.random.u8(..5) < 2).then(|| self.condition(filtered, 0)),
            columns: if self.random.bool() {
                (0..COLUMNS).collect()
            } else {
                (0..COLUMNS).filter(|c| *c < 3 || self.random.u8(..3) == 0).collect()
            },
            static_rows,
            per_partition_limit: (self.random.u8(..6) == 0).then(|| self.random.u64(1..4)),
            offset: if self.random.u8(..3) == 0 { self.random.u64(..40) } else { 0 },
            limit: [1, 3, 10, 1000, 1000][self.random.usize(..5)],
        }
    }

    fn filter(&self, condition: &Condition) -> Filter<'_> {
        let operand = |column: &usize, value: &i32| Cow::Owned(wire(*column, *value));
        let operands = |column, values: &[i32]| values.iter().map(|value| operand(column, value)).collect();
        let (column, test) = match condition {
            Condition::All(all) => return Filter::All(all.iter().map(|part| self.filter(part)).collect()),
            Condition::Any(any) => return Filter::Any(any.iter().map(|part| self.filter(part)).collect()),
            Condition::Compare(column, comparison, value) => {
                (column, Test::Compare(*comparison, operand(column, value)))
            }
            Condition::In(column, values) => (column, Test::In(operands(column, values))),
            Condition::NotIn(column, values) => (column, Test::NotIn(operands(column, values))),
            Condition::Contains(column, value) => (column, Test::Contains(operand(column, value))),
            Condition::IsNull(column) => {
                return Filter::External(*column, vec![&self.table.columns[*column]]);
            }
            Condition::Matches(value, is_negated) => {
                let text = String::from_utf8(wire(4, *value)).unwrap();
                let pattern = match value % 4 {
                    0 => Pattern::like(&text.replace("summary", "s_m%"), None, false),
                    1 => Pattern::like(&text.to_uppercase().replace("LONGER", "%"), None, true),
                    2 => Pattern::regex(&format!("^{text}$")),
                    _ => Pattern::words(&text),
                };
                (&4, Test::Matches { pattern: pattern.unwrap().into(), is_negated: *is_negated })
            }
        };
        Filter::Test(&self.table.columns[*column], test)
    }

    /// The engine's answer, in pages of a random size with flushes between some; its count; and how many rows
    /// came in a batch behind another.
    pub fn answer(&mut self, query: &Query, stats: &mut ReadStats) -> (Vec<Answer>, u64, u64) {
        let page_size = [1, 2, 7, u64::MAX, u64::MAX][self.random.usize(..5)];
        let (flush_after, is_batched, mut batched_rows) = (self.random.usize(..200), self.random.bool(), 0);
        let (table, engine) = (&self.table, &self.store.engine);
        let listed: Option<Vec<_>> =
            query.listed.as_ref().map(|listed| listed.iter().map(|p| partition(*p)).collect());
        let mut slices = query.stretches.iter().map(|stretch| self.slice(stretch)).collect();
        Slice::normalize(&mut slices);
        let filter = query.filter.as_ref().map(|condition| self.filter(condition));
        let ids: Vec<_> = query.columns.iter().map(|column| table.columns[*column].id).collect();
        let partitions =
            listed.as_deref().map_or(Partitions::Tokens(query.tokens.clone()), Partitions::Listed);
        let by_value = if let Sort::Value(columns) = &query.sort { &columns[..] } else { &[] };
        let sorted =
            |&(at, descending): &(usize, bool)| SortColumn { column: &table.columns[at], descending };
        let by_value: Vec<_> = by_value.iter().map(sorted).collect();
        let answer_of = |found: Found| -> Answer {
            let value =
                |c: &usize| found.value(&table.columns[*c], &mut Vec::new()).map(|bytes| unwire(*c, bytes));
            query.columns.iter().map(|column| value(column).unwrap_or_default()).collect()
        };
        let is_null =
            |column: usize, found: Found| Ok(found.value(&table.columns[column], &mut Vec::new()).is_none());
        let read = Read {
            external: Some(&is_null),
            order: match query.sort {
                Sort::Partition { reversed } => Order::Partition { reversed },
                Sort::Clustering { reversed, columns } => Order::Clustering { reversed, columns },
                Sort::Value(_) => Order::Value(&by_value),
            },
            filter: filter.as_ref(),
            columns: Columns::Only(&ids),
            static_rows: query.static_rows,
            per_partition_limit: query.per_partition_limit,
            offset: query.offset,
            limit: query.limit,
            ..Read::new(table, partitions, &slices, self.store.now())
        };
        let (mut rows, mut bookmark): (Vec<Answer>, Option<Vec<u8>>) = (Vec::new(), None);
        loop {
            let (after, before) = (bookmark.take(), rows.len() as u64);
            let (offset, limit) =
                (if after.is_none() { read.offset } else { 0 }, page_size.min(read.limit - before));
            let page = Read { after: after.as_deref(), offset, limit, ..read.clone() };
            let mut sink = |found: Found| {
                rows.push(answer_of(found));
                bookmark = Some(found.bookmark());
                Ok::<_, lastn::Error>(ControlFlow::Continue(()))
            };
            if is_batched {
                let mut take = |batch: ColumnBatch| {
                    batched_rows += batch.row_count() - 1;
                    let mut last = Vec::new();
                    batch.try_for_each(|found| {
                        last = found.bookmark();
                        sink(found).map(drop)
                    })?;
                    assert_eq!(last, batch.last().bookmark());
                    Ok(ControlFlow::Continue(()))
                };
                engine.read_batches(&page, stats, &mut take).unwrap();
            } else {
                engine.read(&page, stats, &mut sink).unwrap();
            }
            if rows.len() as u64 - before < page_size {
                if read.offset == 0
                    && (rows.len() as u64) < read.limit
                    && matches!(query.sort, Sort::Partition { reversed: false })
                {
                    let all = Read { limit: u64::MAX, ..read.clone() };
                    let add = |(rows, batched): &mut (Vec<_>, u64), folded: AggregateInput| {
                        let AggregateInput::Rows(batch) = folded else { panic!("it asked for no totals") };
                        *batched += batch.row_count() - 1;
                        batch.try_for_each(|found| {
                            rows.push(answer_of(found));
                            Ok(())
                        })
                    };
                    let (mut folded, batched) =
                        engine.fold(&all, None, stats, Default::default, add).unwrap();
                    let mut ordered = rows.clone();
                    folded.sort();
                    ordered.sort();
                    assert_eq!(folded, ordered, "in any order: {query:?}");
                    batched_rows += batched;
                    let totalled = totals::check(engine, &all, query, &rows, stats);
                    self.totalled_rows.update(|rows| rows + totalled);
                }
                return (rows, engine.count(&read, stats).unwrap(), batched_rows);
            }
            if rows.len() == flush_after {
                engine.flush(table.id).unwrap();
            }
        }
    }
}
