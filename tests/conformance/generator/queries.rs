//! SELECT statements.

use lastn::unstable::types::DataType;

use super::relations::Reach;
use super::table::{Column, Role, Table, Usage};
use super::{BOUND, Generator, commas};

impl Generator {
    pub(super) fn select(&mut self) -> String {
        loop {
            let text = self.any_select();
            if !self.meets_faulty_filter(&text) {
                return text;
            }
        }
    }

    fn meets_faulty_filter(&self, text: &str) -> bool {
        let conditions = text.split_once(" WHERE ").map_or("", |parts| parts.1).replace(BOUND, "");
        conditions.split(" AND ").any(|relation| {
            let subject = relation.split(['=', '<', '>']).next().unwrap_or_default();
            let is_empty = relation.contains("''") || relation.contains("\"\"");
            let is_faulty =
                |column: &Column| match column.data_type {
                    // Documented: SAI leaves out the empty text of a descending column, and has its own order of addresses.
                    DataType::Text => is_empty && column.is_reversed() && self.table.has_sai(&column.name),
                    DataType::Inet => relation.contains(['<', '>']) && self.table.has_sai(&column.name),
                    // Documented: beside SAI, a condition on a vector passes the wrong rows.
                    DataType::Vector { .. } => self
                        .table
                        .columns
                        .iter()
                        .any(|other| conditions.contains(&other.name) && self.table.has_sai(&other.name)),
                    // Documented: beside SAI, CONTAINS finds nothing in a frozen collection.
                    _ if !column.data_type.is_multi_cell() => {
                        relation.contains(" CONTAINS ")
                            && self.table.columns.iter().any(|other| {
                                conditions.contains(&other.name) && self.table.has_sai(&other.name)
                            })
                    }
                    _ => column.is_static_collection() && self.table.removes_static_elements,
                };
            self.table.columns.iter().any(|column| subject.contains(&column.name) && is_faulty(column))
        })
    }

    fn any_select(&mut self) -> String {
        let distinct = self.percent(7);
        let by_partition = self.percent(62);
        let mut relations =
            if by_partition { self.partition_relations(Reach::Rows) } else { self.token_range() };
        let mut filters = false;
        if self.percent(if by_partition { 55 } else { 20 }) && (!distinct || self.slips()) {
            relations.extend(self.clustering_relations(Reach::Range));
            filters = !by_partition;
        }
        if self.percent(if self.table.indexes.is_empty() { 25 } else { 60 }) {
            let roles: &[_] = match distinct && !self.slips() {
                true => &[Role::Static],
                false if by_partition => &[Role::Clustering, Role::Static, Role::Regular],
                false => &[Role::Partition, Role::Clustering, Role::Static, Role::Regular],
            };
            let mut columns = self.some_columns(roles, 2);
            columns.retain(|column| {
                !matches!(column.data_type, DataType::User { frozen: false, .. }) || self.careless
            });
            relations.extend(columns.iter().map(|column| self.filter(column)));
            filters = self.table.indexes.is_empty() || self.percent(40);
        }

        let aggregates = self.percent(18);
        let groups = self.percent(if aggregates { 60 } else { 3 });
        let json = !aggregates && self.percent(8);
        let mut text = format!(
            "SELECT {}{}{} FROM {}{}",
            if json { "JSON " } else { "" },
            if distinct { "DISTINCT " } else { "" },
            self.selectors(distinct, aggregates, json),
            Table::NAME,
            self.where_clause(relations),
        );
        if groups {
            text += &self.group_by();
        }
        let key = self.table.columns_of(&[Role::Partition]);
        let lists = |column: &Column, operator| text.contains(&format!(" {} {operator} ", column.name));
        let lists_partitions = key.iter().all(|column| lists(column, "=") || lists(column, "IN"));
        // Documented: Cassandra sorts the JSON of several partitions by the wrong column.
        let sortable = !(json && key.iter().any(|column| lists(column, "IN")));
        let orders = (by_partition || self.slips()) && sortable && self.percent(35);
        let order = if orders { self.order_by() } else { String::new() };
        text += &order;
        if self.percent(15) && (!distinct && (groups || !aggregates) || self.slips()) {
            text += &format!(" PER PARTITION LIMIT {}", self.limit());
        }
        // With a LIMIT, ORDER BY may be an addition. So one that surely is gets a LIMIT, and a careless one none.
        let is_addition = !order.is_empty() && (!lists_partitions || !self.table.indexes.is_empty());
        if is_addition || self.percent(30) && (order.is_empty() || !self.careless) {
            text += &format!(" LIMIT {}", self.limit());
        }
        if filters != (self.careless && self.percent(30)) {
            text += " ALLOW FILTERING";
        }
        text
    }

    fn token_range(&mut self) -> Vec<String> {
        let ranges: [&[&str]; 10] =
            [&[], &[], &[], &[], &[], &[">"], &["<="], &[">=", "<"], &[">", "<="], &["="]];
        self.pick(&ranges).iter().map(|operator| self.token_relation(operator)).collect()
    }

    fn limit(&mut self) -> String {
        let rows = if self.slips() { 0 } else { self.rng.i64(1..6) };
        self.number(rows)
    }

    fn group_by(&mut self) -> String {
        let mut key = self.table.columns_of(&[Role::Partition, Role::Clustering]);
        let least = if self.slips() { 1 } else { self.table.columns_of(&[Role::Partition]).len() };
        key.truncate(self.rng.usize(least..=key.len()));
        let mut items = Vec::from_iter(self.carelessly(key.clone()).into_iter().map(|column| column.name));
        if let Some(last @ Column { role: Role::Clustering, data_type: DataType::Timestamp, .. }) = key.last()
            && items.last() == Some(&last.name)
            && self.percent(60)
        {
            items.pop();
            items.push(format!("floor({}, {})", last.name, self.pick(&["1h", "1d", "1mo"])));
        }
        format!(" GROUP BY {}", commas(items))
    }

    fn order_by(&mut self) -> String {
        let mut columns = self.table.columns_of(&[Role::Clustering]);
        columns.truncate(self.rng.usize(1..4));
        let reversed = self.percent(70);
        let columns = self.carelessly(columns);
        if columns.is_empty() {
            return String::new();
        }
        format!(" ORDER BY {}", commas(columns.iter().map(|column| column.ordered(reversed != self.slips()))))
    }

    /// May lose the first column, which is allowed if the WHERE clause fixes it, or gain any.
    fn carelessly(&mut self, mut columns: Vec<Column>) -> Vec<Column> {
        while columns.len() > 1 && self.careless && self.percent(35) {
            columns.remove(0);
        }
        if self.slips() {
            columns.push(self.any_column());
        }
        columns
    }

    fn selectors(&mut self, distinct: bool, aggregates: bool, json: bool) -> String {
        if !distinct && !aggregates && self.percent(50) {
            return "*".into();
        }
        let columns = if distinct {
            let mut columns = self.table.columns_of(&[Role::Partition]);
            columns.extend(self.some_columns(&[Role::Static], 2));
            self.carelessly(columns)
        } else {
            self.some_columns(&[Role::Partition, Role::Clustering, Role::Static, Role::Regular], 4)
        };
        let selectors = columns.iter().map(|column| match self.rng.u32(0..10) {
            0..7 if aggregates => self.aggregate(column),
            0..3 if !json => self.expression(column),
            3 => format!("{0} AS \"My {0}\"", column.name),
            _ => column.name.clone(),
        });
        commas(selectors)
    }

    fn aggregate(&mut self, Column { name, data_type, .. }: &Column) -> String {
        match self.pick(&["count(*)", "count", "min", "max", "sum", "avg"]) {
            // Documented: Cassandra lets a sum wrap around.
            "sum"
                if matches!(
                    data_type,
                    DataType::TinyInt | DataType::SmallInt | DataType::Int | DataType::BigInt
                ) =>
            {
                format!("sum(cast({name} AS varint))")
            }
            function @ ("sum" | "avg") if data_type.is_number() || self.slips() => {
                format!("{function}({name})")
            }
            // Documented: Cassandra types the result as a blob.
            "min" | "max" if *data_type == DataType::TimeUuid => "count(*)".into(),
            function @ ("count" | "min" | "max") => format!("{function}({name})"),
            _ => "count(*)".into(),
        }
    }

    fn expression(&mut self, column: &Column) -> String {
        let Column { name, data_type, role, .. } = column;
        let is_cell = matches!(role, Role::Static | Role::Regular) || self.slips();
        let choice = self.rng.u32(0..6);
        match data_type {
            _ if choice == 0 && is_cell && self.table.usage != Usage::Counters => format!("ttl({name})"),
            _ if choice == 1 && is_cell && self.table.usage == Usage::Stamped => {
                format!("{}({name})", self.pick(&["writetime", "maxwritetime"]))
            }
            _ if choice == 2 || column.is_reversed() && data_type.is_collection() => {
                format!("toJson({name})")
            }
            DataType::Map { key, .. } | DataType::Set { element: key, .. } => match choice {
                3 => format!("{name}[{}]", self.sample(key).literal),
                4 => format!("{name}[{}..]", self.sample(key).literal),
                _ => format!("collection_count({name})"),
            },
            DataType::List { .. } => format!("collection_{}({name})", self.pick(&["count", "min", "max"])),
            DataType::Vector { .. } if data_type.float_dimension().is_some() && !column.is_reversed() => {
                let similarity = self.pick(&["cosine", "dot_product", "euclidean"]);
                format!("similarity_{similarity}({name}, {})", self.sample(data_type).literal)
            }
            DataType::User { .. } => format!("{name}.{}", self.pick(&["x", "y"])),
            DataType::Timestamp | DataType::TimeUuid | DataType::Date => {
                format!("{}({name})", self.pick(&["toUnixTimestamp", "toDate", "toTimestamp"]))
            }
            number if number.is_number() => match choice {
                3 if !column.is_reversed() => {
                    format!("cast({name} AS {})", self.pick(&["text", "int", "double", "varint", "decimal"]))
                }
                4 => format!("{name} {} {name}", self.pick(&["+", "-", "*"])),
                _ => format!("abs({name})"),
            },
            _ => format!("({name}, {name})"),
        }
    }
}
