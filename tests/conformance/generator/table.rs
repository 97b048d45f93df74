//! Random tables.

use fastrand::Rng;
use lastn::unstable::types::DataType;

use super::{commas, names, values};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Partition,
    Clustering,
    Static,
    Regular,
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub role: Role,
    pub data_type: DataType,
    pub descending: bool,
}

/// How a table is written to. The servers' clocks differ, so given write times are not mixed with theirs.
#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    /// At the server's time, with conditions.
    Current,
    /// At given times, out of order and with ties.
    Stamped,
    Counters,
}

pub struct Table {
    pub columns: Vec<Column>,
    pub usage: Usage,
    pub indexes: Vec<String>,
    /// Documented: a filter in Cassandra finds the removed elements of a static collection. So statements
    /// either remove them, or filter by them.
    pub removes_static_elements: bool,
}

impl Table {
    pub const NAME: &str = "t";

    pub fn random(rng: &mut Rng) -> Self {
        let usage = match rng.u32(0..12) {
            0 => Usage::Counters,
            1..6 => Usage::Stamped,
            _ => Usage::Current,
        };
        let clustering = [0, 1, 1, 1, 2, 2, 2, 3][rng.usize(..8)];
        let layout = [
            (Role::Partition, 'p', [1, 1, 2][rng.usize(..3)]),
            (Role::Clustering, 'c', clustering),
            (Role::Static, 's', if clustering == 0 { 0 } else { rng.usize(..3) }),
            (Role::Regular, 'v', rng.usize(1..5)),
        ];
        let mut columns = Vec::new();
        for (role, letter, count) in layout {
            columns.extend((1..=count).map(|number| Column {
                name: format!("{letter}{number}"),
                role,
                data_type: match role {
                    Role::Partition | Role::Clustering => values::key_type(rng),
                    _ if usage == Usage::Counters => DataType::Counter,
                    _ => values::cell_type(rng),
                },
                descending: rng.bool(),
            }));
        }
        let mut table = Self { columns, usage, indexes: Vec::new(), removes_static_elements: rng.bool() };
        if usage != Usage::Counters && rng.u32(0..4) == 0 {
            table.add_indexes(rng);
        }
        table
    }

    fn add_indexes(&mut self, rng: &mut Rng) {
        let class = if rng.bool() { " USING 'sai'" } else { "" };
        let has_statics = !self.columns_of(&[Role::Static]).is_empty();
        let first_indexable = usize::from(self.columns_of(&[Role::Partition]).len() == 1);
        for Column { name, data_type, role, .. } in &self.columns[first_indexable..] {
            let target = match data_type {
                _ if rng.bool() => continue,
                // Documented: Cassandra loses rows when it reads through such an index.
                _ if has_statics && matches!(role, Role::Static | Role::Partition) && class.is_empty() => {
                    continue;
                }
                DataType::Duration | DataType::Blob | DataType::User { .. } | DataType::Tuple(_) => continue,
                DataType::Vector { .. } => continue,
                _ if !data_type.is_collection() => name.clone(),
                _ if !data_type.is_multi_cell() => format!("full({name})"),
                DataType::Map { .. } => format!("{}({name})", ["keys", "values", "entries"][rng.usize(..3)]),
                _ => name.clone(),
            };
            self.indexes.push(format!("CREATE INDEX ON {} ({target}){class}", Self::NAME));
        }
    }

    pub fn columns_of(&self, roles: &[Role]) -> Vec<Column> {
        self.columns.iter().filter(|column| roles.contains(&column.role)).cloned().collect()
    }

    pub fn is_indexed(&self, name: &str) -> bool {
        self.indexes.iter().any(|index| index.contains(&format!("({name})")))
    }

    pub fn has_sai(&self, name: &str) -> bool {
        self.is_indexed(name) && self.indexes.iter().all(|index| index.ends_with("'sai'"))
    }

    pub fn definitions(&self) -> Vec<String> {
        let columns = commas(self.columns.iter().map(|Column { name, data_type, role, .. }| {
            format!("{name} {data_type}{}", if *role == Role::Static { " STATIC" } else { "" })
        }));
        let (partition, clustering) =
            (self.columns_of(&[Role::Partition]), self.columns_of(&[Role::Clustering]));
        let mut key = format!("({})", names(&partition));
        let mut options = String::new();
        if !clustering.is_empty() {
            key += &format!(", {}", names(&clustering));
            let order = commas(clustering.iter().map(|column| column.ordered(false)));
            options = format!(" WITH CLUSTERING ORDER BY ({order})");
        }
        let table = format!("CREATE TABLE {} ({columns}, PRIMARY KEY ({key})){options}", Self::NAME);
        [values::USER_TYPE.into(), table].into_iter().chain(self.indexes.clone()).collect()
    }

    /// Reads everything about the table that both servers must agree on.
    pub fn contents_query(&self) -> String {
        let mut selectors = vec![names(&self.columns)];
        for Column { name, .. } in self.columns_of(&[Role::Static, Role::Regular]) {
            match self.usage {
                Usage::Current => selectors.push(format!("ttl({name})")),
                Usage::Stamped => selectors.push(format!("ttl({name}), writetime({name})")),
                Usage::Counters => {}
            }
        }
        format!("SELECT {} FROM {}", commas(selectors), Self::NAME)
    }
}

impl Column {
    /// Documented: Cassandra does not see through the reversal to such a column's type.
    pub fn is_reversed(&self) -> bool {
        self.role == Role::Clustering && self.descending
    }

    pub fn is_static_collection(&self) -> bool {
        self.role == Role::Static && self.data_type.is_collection() && self.data_type.is_multi_cell()
    }

    pub fn ordered(&self, reversed: bool) -> String {
        format!("{} {}", self.name, if self.descending == reversed { "ASC" } else { "DESC" })
    }
}
