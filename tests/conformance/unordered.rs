//! Checks an ORDER BY that only lastn takes against Cassandra's answer to the query without it.
//!
//! This shows that the rest of the query is allowed, and that the rows are true ones. The order itself is
//! checked against a naive evaluation, in `tests/cql/model.rs`.

use crate::generator::Table;
use crate::peer::{Observation, Question, error_code};
use crate::verdict::{Verdict, judge};

pub struct Unordered {
    pub question: Question,
    /// False where the order decides what a row holds, or which rows a partition gives.
    keeps_rows: bool,
    has_indexes: bool,
}

impl Unordered {
    pub fn of(ordered: &Question, table: &Table) -> Self {
        let (query, rest) = ordered.text.split_once(" ORDER BY ").expect("no other addition is generated");
        let end = [" PER PARTITION ", " LIMIT "].into_iter().find_map(|clause| rest.find(clause));
        let rest = &rest[end.expect("such an order has a limit")..];
        let mut question = Question { text: format!("{query}{rest}"), ..ordered.clone() };
        let keeps_rows = [" GROUP BY ", " PER PARTITION ", "count(", "min(", "max(", "sum(", "avg("]
            .iter()
            .all(|words| !question.text.contains(words));

        // The limit is the last value, and zero is not a limit.
        let start = question.text.rfind(" LIMIT ").expect("such an order has a limit") + " LIMIT ".len();
        match &question.text[start..=start] {
            "?" => *question.values.last_mut().unwrap() = "1000".into(),
            _ => question.text.insert_str(start, "100"),
        }

        // A query with such an order needs none.
        if !rest.ends_with(" ALLOW FILTERING") {
            question.text += " ALLOW FILTERING";
        }
        Self { question, keeps_rows, has_indexes: !table.indexes.is_empty() }
    }

    pub fn judge(&self, cassandra: &Observation, lastn: &Observation) -> Verdict {
        if error_code(&cassandra.lines).is_some() {
            return match judge(&self.question, &cassandra.lines, &lastn.lines) {
                Verdict::Different if self.has_indexes && is_limit_of_indexes(&cassandra.message) => {
                    Verdict::Addition
                }
                verdict => verdict,
            };
        }
        let [(their_heading, their_rows), (our_heading, our_rows)] =
            [cassandra, lastn].map(|answer| answer.lines.split_at(answer.lines.len() - answer.rows));
        let count = |rows: &[String], row| rows.iter().filter(|other| *other == row).count();
        let are_true = our_rows.iter().all(|row| count(our_rows, row) <= count(their_rows, row));
        match their_heading == our_heading && (are_true || !self.keeps_rows) {
            true => Verdict::Addition,
            false => Verdict::Different,
        }
    }
}

/// ORDER BY goes with any WHERE, so also with those that Cassandra refuses only once an index exists.
fn is_limit_of_indexes(message: &str) -> bool {
    [
        "Select on indexed columns and with IN clause",
        "Multi-column slice restrictions cannot be used for filtering",
    ]
    .iter()
    .any(|start| message.starts_with(start))
}
