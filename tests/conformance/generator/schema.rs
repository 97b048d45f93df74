//! Changes of the schema.
//!
//! The generator must know its table, so a change to that is either sure to be accepted or sure to be refused. Changes whose
//! outcome is open go to a *side* table and a side type, which no other statement uses.

use lastn::unstable::types::DataType;

use super::table::{Column, Role, Table, Usage};
use super::{Generator, commas, values};

const SIDE_COLUMNS: [&str; 5] = ["a", "b", "c", "d", "\"E\""];
const OPTIONS: [&str; 24] = [
    "comment = 'x'",
    "comment = 5",
    "gc_grace_seconds = 0",
    "gc_grace_seconds = -1",
    "gc_grace_seconds = 'soon'",
    "default_time_to_live = 500",
    "default_time_to_live = 630720001",
    "bloom_filter_fp_chance = 0.5",
    "bloom_filter_fp_chance = 0",
    "crc_check_chance = 2",
    "min_index_interval = 4096",
    "max_index_interval = 64",
    "memtable_flush_period_in_ms = -5",
    "speculative_retry = '10ms'",
    "speculative_retry = 'often'",
    "caching = {'keys': 'SOME'}",
    "caching = {'rows_per_partition': 10}",
    "compaction = {'class': 'LeveledCompactionStrategy'}",
    "compaction = {'min_threshold': 4}",
    "compaction = {'class': 'TimeWindowCompactionStrategy', 'compaction_window_size': 0}",
    "compression = {'class': 'ZstdCompressor', 'chunk_length_in_kb': 3}",
    "compression = {'enabled': false}",
    "CLUSTERING ORDER BY (b DESC)",
    "colour = 'red'",
];

impl Generator {
    pub(super) fn schema_change(&mut self) -> String {
        if self.percent(60) {
            return self.side_change();
        }
        let (key, cell) =
            (self.table.columns[0].name.clone(), self.pick(&self.table.columns_of(&[Role::Regular])));
        let has_spare = self.table.columns_of(&[Role::Regular]).len() > 1;
        let is_loose_type = matches!(cell.data_type, DataType::User { frozen: false, .. });
        let change = match self.rng.u32(0..8) {
            0..3 => self.add_column(),
            3 | 4 if has_spare && !is_loose_type && !self.table.is_indexed(&cell.name) => {
                self.table.columns.retain(|column| column.name != cell.name);
                format!("DROP {}", cell.name)
            }
            5 => format!("WITH comment = '{}'", self.statements),
            _ => self.pick(&[
                format!("DROP {key}"),
                format!("ADD {} int", cell.name),
                format!("RENAME {} TO other", cell.name),
                format!("ALTER {} TYPE blob", cell.name),
                "DROP absent".into(),
            ]),
        };
        format!("ALTER TABLE {} {change}", Table::NAME)
    }

    fn add_column(&mut self) -> String {
        let is_static = !self.table.columns_of(&[Role::Static]).is_empty() && self.percent(30);
        let (role, letter, suffix) =
            if is_static { (Role::Static, 's', " STATIC") } else { (Role::Regular, 'v', "") };
        let data_type = if self.table.usage == Usage::Counters {
            DataType::Counter
        } else {
            values::cell_type(&mut self.rng)
        };
        // No name is a part of another, since the generator looks for names in its text.
        let name = format!("{letter}n{:04}", self.statements);
        let change = format!("ADD {name} {data_type}{suffix}");
        self.table.columns.push(Column { name, role, data_type, descending: false });
        change
    }

    pub(super) fn side_change(&mut self) -> String {
        let [column, other] = [(); 2].map(|()| self.pick(&SIDE_COLUMNS));
        let (exists, is_new) = if self.percent(25) { ("IF EXISTS ", "IF NOT EXISTS ") } else { ("", "") };
        match self.rng.u32(0..20) {
            0..6 => format!("CREATE TABLE {is_new}side {}", self.side_layout()),
            6 => format!("DROP TABLE {exists}side"),
            7..10 => format!("ALTER TABLE {exists}side ADD {is_new}{}", self.side_column(column)),
            10 | 11 => format!("ALTER TABLE side DROP {exists}{column}"),
            12 => format!("ALTER TABLE side RENAME {column} TO {other}"),
            13 | 14 => format!("ALTER TABLE side WITH {}", self.pick(&OPTIONS)),
            15 | 16 => {
                let part = self.pick(&["", "", "", "keys", "values", "entries", "full"]);
                let target = if part.is_empty() { column.into() } else { format!("{part}({column})") };
                format!("CREATE INDEX {is_new}by_side ON side ({target}){}", self.pick(&["", " USING 'sai'"]))
            }
            17 => format!("DROP INDEX {exists}by_side"),
            _ => {
                let data_type = self.side_type();
                self.pick(&[
                    format!("CREATE TYPE {is_new}extra ({column} {data_type}, {other} int)"),
                    format!("ALTER TYPE {exists}extra ADD {column} {data_type}"),
                    format!("ALTER TYPE extra RENAME {column} TO {other}"),
                    format!("DROP TYPE {exists}extra"),
                ])
            }
        }
    }

    fn side_layout(&mut self) -> String {
        let count = self.rng.usize(2..=SIDE_COLUMNS.len());
        let columns = commas(SIDE_COLUMNS[..count].iter().map(|name| self.side_column(name)));
        let key = self.pick(&["a", "a, b", "a, b", "(a, b)", "(a, b), c", "a, b, c", "a, a", "b"]);
        let options = if self.percent(30) { format!(" WITH {}", self.pick(&OPTIONS)) } else { String::new() };
        format!("({columns}, PRIMARY KEY ({key})){options}")
    }

    fn side_column(&mut self, name: &str) -> String {
        format!("{name} {}{}", self.side_type(), if self.percent(8) { " STATIC" } else { "" })
    }

    fn side_type(&mut self) -> String {
        let odd = [
            "counter",
            "duration",
            "extra",
            "frozen<extra>",
            "list<list<int>>",
            "set<duration>",
            "list<pair>",
        ];
        match self.rng.u32(0..10) {
            0 => self.pick(&odd).into(),
            1..4 => values::cell_type(&mut self.rng).to_string(),
            _ => values::key_type(&mut self.rng).to_string(),
        }
    }
}
