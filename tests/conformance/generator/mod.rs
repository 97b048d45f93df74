//! Makes a table, and statements for it, from a seed.
//!
//! Values come from small pools, so that statements meet each other's rows. About a third of the statements
//! are careless: each choice in them may slip to one that is probably not allowed. A few change the schema, and a few have
//! a mistake of typing.
//!
//! It stays off the differences that docs/differences.md lists. Each place that does so says "Documented".

mod mistakes;
mod queries;
mod relations;
mod schema;
mod table;
mod values;
mod writes;

use fastrand::Rng;
use lastn::unstable::types::DataType;

use self::table::Column;
pub use self::table::{Role, Table};
use self::values::Sample;
use crate::peer::Question;

/// Encloses a bound value in the text until the statement is complete, so that clauses can be shuffled.
const BOUND: char = '\0';

pub struct Generator {
    pub table: Table,
    rng: Rng,
    statements: u32,
    careless: bool,
    prepared: bool,
    /// Cassandra leaves it undefined what a deleted counter does when it is raised again.
    counters_deleted: bool,
    /// The conditions of the statement or batch so far: what each is on, and whether it may be invalid.
    conditions: Vec<(Role, bool)>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let table = Table::random(&mut rng);
        Self {
            table,
            rng,
            statements: 0,
            careless: false,
            prepared: false,
            counters_deleted: false,
            conditions: Vec::new(),
        }
    }

    pub fn statement(&mut self) -> Question {
        self.statements += 1;
        self.conditions.clear();
        self.careless = self.percent(45);
        self.prepared = self.percent(25);
        let reads = self.percent(if self.statements < 40 { 10 } else { 65 });
        if self.percent(2) {
            return self.schema_change().into();
        }
        if self.percent(3) {
            return self.mistake();
        }
        let text = if reads { self.select() } else { self.write() };

        let pieces: Vec<_> = text.split(BOUND).collect();
        Question {
            text: pieces.iter().step_by(2).copied().collect::<Vec<_>>().join("?"),
            values: pieces.iter().skip(1).step_by(2).map(|value| value.to_string()).collect(),
            page_size: (reads && self.percent(40)).then(|| self.rng.u32(1..6)),
            ..Question::default()
        }
    }

    /// What to run on lastn alone before the next statement.
    pub fn maintenance(&mut self) -> Option<&'static str> {
        match self.rng.u32(0..100) {
            0 => Some("COMPACT"),
            1..6 => Some("FLUSH"),
            _ => None,
        }
    }

    fn percent(&mut self, chance: u32) -> bool {
        self.rng.u32(0..100) < chance
    }

    fn slips(&mut self) -> bool {
        self.careless && self.percent(8)
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn any_column(&mut self) -> Column {
        self.table.columns[self.rng.usize(..self.table.columns.len())].clone()
    }

    /// Between one and `most` different columns of these roles, if the table has any.
    fn some_columns(&mut self, roles: &[Role], most: usize) -> Vec<Column> {
        let mut columns = self.table.columns_of(roles);
        self.rng.shuffle(&mut columns);
        columns.truncate(self.rng.usize(1..=most));
        columns
    }

    fn sample(&mut self, data_type: &DataType) -> Sample {
        values::sample(data_type, &mut self.rng)
    }

    /// A value as a literal or a marker.
    fn written(&mut self, sample: Sample) -> String {
        if self.prepared && self.percent(70) {
            format!("{BOUND}{}{BOUND}", sample.json)
        } else {
            sample.literal
        }
    }

    fn term(&mut self, data_type: &DataType) -> String {
        if self.slips() && self.percent(25) {
            return match self.rng.u32(0..3) {
                0 => self.written(Sample::null()),
                1 if self.prepared => format!("{BOUND}unset{BOUND}"),
                // Documented: Cassandra may take a constant for a tuple.
                _ if matches!(data_type, DataType::Map { value, .. } if matches!(**value, DataType::Tuple(_))) => {
                    "[1]".into()
                }
                _ if !data_type.is_scalar() => "{1: 1}".into(),
                _ => self.pick(&["true", "[1]", "{1: 1}"]).into(),
            };
        }
        let sample = self.sample(data_type);
        self.written(sample)
    }

    fn number(&mut self, number: i64) -> String {
        self.written(Sample::plain(number))
    }
}

fn commas(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    items.into_iter().map(|item| item.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
}

fn names(columns: &[Column]) -> String {
    commas(columns.iter().map(|column| &column.name))
}
