//! When two answers agree.

use crate::peer::{Question, error_code};

const SERVER_ERROR: i32 = 0x0000;
const PROTOCOL_ERROR: i32 = 0x000A;
const READ_FAILURE: i32 = 0x1300;
const WRITE_FAILURE: i32 = 0x1500;
const SYNTAX_ERROR: i32 = 0x2000;
const INVALID: i32 = 0x2200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Same,
    Addition,
    /// Cassandra met a Java exception, or refused its own paging state, so
    /// there is no answer to agree with. lastn must not fail likewise.
    JavaException,
    Different,
}

pub fn judge(question: &Question, cassandra: &[String], lastn: &[String]) -> Verdict {
    match (error_code(cassandra), error_code(lastn)) {
        (_, Some(SERVER_ERROR | PROTOCOL_ERROR)) => Verdict::Different,
        _ if cassandra == lastn => Verdict::Same,
        (Some(SERVER_ERROR | PROTOCOL_ERROR | READ_FAILURE | WRITE_FAILURE), _) => Verdict::JavaException,
        (Some(SYNTAX_ERROR | INVALID), None) | (Some(SYNTAX_ERROR), Some(INVALID))
            if is_addition(question) =>
        {
            Verdict::Addition
        }
        _ => Verdict::Different,
    }
}

/// Whether a statement that Cassandra refuses uses what lastn adds to CQL.
fn is_addition(question: &Question) -> bool {
    let text = question.text.to_uppercase().replace("PER PARTITION LIMIT", "");
    let has = |words: &str| text.contains(words);
    match text.split(' ').next().unwrap_or_default() {
        "FLUSH" | "COMPACT" => true,
        "TRUNCATE" => has(" WHERE "),
        "ALTER" | "CREATE" => has(" RETENTION = "),
        "SELECT" => {
            [" OR ", " != ", " NOT IN ", " BETWEEN ", " OFFSET ", " FROM (SELECT "].into_iter().any(has)
                || has(" ORDER BY ") && (has(" LIMIT ") || has(" IN ") && question.page_size.is_some())
        }
        _ => false,
    }
}
