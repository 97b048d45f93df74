//! The parts of WHERE and IF clauses.

use lastn::unstable::types::DataType;

use super::table::{Column, Role};
use super::values::Sample;
use super::{BOUND, Generator, commas, names};

const INEQUALITIES: [&str; 4] = ["<", "<=", ">", ">="];

/// How much of the clustering key a statement may leave open.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    OneRow,
    Rows,
    Range,
}

impl Generator {
    pub(super) fn where_clause(&mut self, mut relations: Vec<String>) -> String {
        if self.slips() && !relations.is_empty() {
            relations.remove(self.rng.usize(..relations.len()));
        }
        while self.slips() {
            relations.push(self.any_relation());
        }
        if self.percent(20) {
            self.rng.shuffle(&mut relations);
        }
        if relations.is_empty() { String::new() } else { format!(" WHERE {}", relations.join(" AND ")) }
    }

    pub(super) fn partition_relations(&mut self, reach: Reach) -> Vec<String> {
        self.table.columns_of(&[Role::Partition]).iter().map(|column| self.choice(column, reach)).collect()
    }

    /// A prefix of the clustering key, which in a range may end early, or in a slice.
    pub(super) fn clustering_relations(&mut self, reach: Reach) -> Vec<String> {
        let columns = self.table.columns_of(&[Role::Clustering]);
        let fixed = if reach == Reach::Range { self.rng.usize(..=columns.len()) } else { columns.len() };
        let (mut prefix, rest) = columns.split_at(fixed);
        let mut relations = Vec::new();
        while !prefix.is_empty() {
            let (first, others) = prefix.split_at(self.rng.usize(1..=prefix.len()));
            match self.rng.u32(0..10) {
                0 => relations.push(self.tuple_relation(first, "=")),
                1 if reach != Reach::OneRow => relations.push(self.tuple_relation(first, "IN")),
                _ => relations.extend(first.iter().map(|column| self.choice(column, reach))),
            }
            prefix = others;
        }
        // Documented: Cassandra pairs the wrong bounds when a tuple's range follows an IN that repeats a value.
        let widest = if relations.iter().any(|relation| repeats_value(relation)) { 1 } else { rest.len() };
        let mut first_form = None;
        for operators in [[">", ">="], ["<", "<="]] {
            if !rest.is_empty() && self.percent(45) {
                let (operator, width) = (self.pick(&operators), self.rng.usize(1..=widest));
                let mut is_tuple = self.percent(35);
                // Documented: if its bounds have both forms, Cassandra takes a tuple column's fields for columns.
                if matches!(rest[0].data_type, DataType::Tuple(_)) {
                    is_tuple = *first_form.get_or_insert(is_tuple);
                }
                relations.push(match is_tuple {
                    true => self.tuple_relation(&rest[..width], operator),
                    false => self.comparison(&rest[0], operator),
                });
            }
        }
        relations
    }

    pub(super) fn token_relation(&mut self, operator: &str) -> String {
        let mut key = self.table.columns_of(&[Role::Partition]);
        if self.slips() {
            key.reverse();
        }
        let bound = match self.rng.u32(0..8) {
            0 => {
                let token = self.pick(&[0, i64::MIN, i64::MAX, 1 << 62]);
                self.number(token)
            }
            _ => format!("token({})", commas(key.iter().map(|column| self.term(&column.data_type)))),
        };
        format!("token({}) {operator} {bound}", names(&key))
    }

    /// A relation that suits the column's type.
    pub(super) fn filter(&mut self, column: &Column) -> String {
        let Column { name, data_type, .. } =
            &if self.slips() { self.disguised(column) } else { column.clone() };
        let by_element =
            (data_type.is_multi_cell() != self.percent(10) || self.percent(40)) && !column.is_reversed();
        match data_type {
            DataType::List { element, .. } | DataType::Set { element, .. } if by_element => {
                format!("{name} CONTAINS {}", self.term(element))
            }
            DataType::Map { key, value, .. } if by_element => match self.rng.u32(0..3) {
                0 => format!("{name} CONTAINS {}", self.term(value)),
                1 => format!("{name} CONTAINS KEY {}", self.term(key)),
                _ => format!("{name}[{}] = {}", self.term(key), self.term(value)),
            },
            _ if self.percent(55) => self.choice(column, Reach::Rows),
            _ => {
                let operator = self.pick(&INEQUALITIES);
                self.comparison(column, operator)
            }
        }
    }

    pub(super) fn condition(&mut self, column: &Column) -> String {
        loop {
            let text = self.any_condition(column);
            // Documented: Cassandra compares a map's value as if it had the type of the keys.
            let DataType::Map { key, value, .. } = &column.data_type else { return text };
            let is_bytewise = matches!(**key, DataType::Int | DataType::Text) && !text.contains(['<', '>']);
            if key == value || is_bytewise || !text.starts_with(&format!("{}[", column.name)) {
                return text;
            }
        }
    }

    fn any_condition(&mut self, column: &Column) -> String {
        let mut subject = column.clone();
        if self.percent(50)
            && let Some((name, data_type)) = self.part_of(column)
        {
            subject = Column { name, data_type, ..subject };
        }
        match self.rng.u32(0..10) {
            0 | 1 => format!("{} {} null", subject.name, self.pick(&["=", "!="])),
            2..5 => self.comparison(&subject, "!="),
            5 => self.filter(column),
            6 | 7 => self.choice(&subject, Reach::Rows),
            _ => {
                let operator = self.pick(&INEQUALITIES);
                self.comparison(&subject, operator)
            }
        }
    }

    /// An element or field of the column, and its type.
    pub(super) fn part_of(&mut self, Column { name, data_type, .. }: &Column) -> Option<(String, DataType)> {
        Some(match data_type {
            DataType::List { element, .. } => {
                let index = self.rng.i64(0..3);
                (format!("{name}[{}]", self.number(index)), (**element).clone())
            }
            DataType::Map { key, value, .. } => (format!("{name}[{}]", self.term(key)), (**value).clone()),
            DataType::User { definition, .. } => {
                let (field, data_type) = self.pick(&definition.fields);
                (format!("{name}.{field}"), data_type)
            }
            _ => return None,
        })
    }

    fn any_relation(&mut self) -> String {
        let operator = self.pick(&["=", "<", "<=", ">", ">="]);
        match self.rng.u32(0..10) {
            0 => self.token_relation(operator),
            1..4 => {
                let start = self.rng.usize(..self.table.columns.len().min(4));
                let columns = self.table.columns.iter().skip(start).take(self.rng.usize(1..3));
                let columns: Vec<_> = columns.cloned().collect();
                let operator = self.pick(&[operator, operator, "IN"]);
                self.tuple_relation(&columns, operator)
            }
            _ => {
                let column = self.any_column();
                self.filter(&column)
            }
        }
    }

    /// Documented: after an empty IN list, Cassandra lets other faults pass.
    fn list_length(&mut self) -> usize {
        self.pick(&[0, 1, 2, 2, 2, 2, 3, 3, 3, 4]).max(self.careless.into())
    }

    fn disguised(&mut self, column: &Column) -> Column {
        // Documented: Cassandra may take a constant for a tuple.
        if column.data_type.is_collection()
            && column.data_type.contains(&|part| matches!(part, DataType::Tuple(_)))
        {
            return column.clone();
        }
        Column { data_type: DataType::map(DataType::Int, DataType::Int, false), ..column.clone() }
    }

    fn comparison(&mut self, column: &Column, operator: &str) -> String {
        let value = match column.role {
            // Documented: Cassandra takes null for a place in the clustering order.
            Role::Clustering if operator != "=" => {
                let sample = self.sample(&column.data_type);
                self.written(sample)
            }
            _ => self.term(&column.data_type),
        };
        format!("{} {operator} {value}", column.name)
    }

    /// `=` or, where several rows may be named, `IN`.
    fn choice(&mut self, column: &Column, reach: Reach) -> String {
        if self.slips() && self.percent(50) {
            let operator = self.pick(&INEQUALITIES);
            return self.comparison(column, operator);
        }
        if (reach == Reach::OneRow || self.percent(70)) && !self.slips() {
            return self.comparison(column, "=");
        }
        let count = self.list_length();
        if self.prepared && self.percent(50) {
            let samples: Vec<_> = (0..count).map(|_| self.sample(&column.data_type)).collect();
            return format!("{} IN {}", column.name, self.written(Sample::sequence('(', &samples, ')')));
        }
        let mut terms: Vec<_> = (0..count).map(|_| self.term(&column.data_type)).collect();
        // Documented: a filter in Cassandra ignores what follows a null.
        terms.sort_by_key(|term| term.trim_matches(BOUND) == "null");
        format!("{} IN ({})", column.name, commas(terms))
    }

    fn tuple_relation(&mut self, columns: &[Column], operator: &str) -> String {
        // Documented: Cassandra takes an empty value in the tuples of an IN for an unset one.
        let may_be_empty = |column: &Column| matches!(column.data_type, DataType::Text | DataType::Blob);
        let operator = if operator == "IN" && columns.iter().any(may_be_empty) { "=" } else { operator };
        let count = if operator == "IN" { self.list_length() } else { 1 };
        let tuples = commas((0..count).map(|_| {
            if self.percent(70) {
                return format!("({})", commas(columns.iter().map(|column| self.term(&column.data_type))));
            }
            let samples: Vec<_> = columns.iter().map(|column| self.sample(&column.data_type)).collect();
            let tuple = Sample::sequence('(', &samples, ')');
            // The tuples of an IN are all markers or all literals.
            if count == 1 { self.written(tuple) } else { tuple.literal }
        }));
        let tuples = if operator == "IN" { format!("({tuples})") } else { tuples };
        format!("({}) {operator} {tuples}", names(columns))
    }
}

fn repeats_value(relation: &str) -> bool {
    let list = relation.split_once(" IN ").map_or("", |parts| parts.1);
    let list = list.replace([BOUND, '\'', '"', '(', ')', '[', ']', '{', '}'], "");
    let values: Vec<_> = list.split(", ").collect();
    (0..values.len()).any(|at| values[..at].contains(&values[at]))
}
