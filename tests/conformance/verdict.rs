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
    /// lastn answered, and Cassandra refused what lastn adds. The caller must check that answer in another way.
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
        // Documented: lastn's grammar is wider, so it may find what is wrong only after parsing.
        (Some(SYNTAX_ERROR), Some(INVALID)) if question.is_mangled => Verdict::Same,
        (Some(code), None) if addition(question).is_some_and(|it| it.refusal() == code) => Verdict::Addition,
        _ => Verdict::Different,
    }
}

/// Whether a script may mark a statement as an addition. A SELECT takes any expression in any clause, so its words do not
/// tell, but Cassandra must have refused it as wrong. The script then holds lastn to one answer.
pub fn is_addition(question: &Question, cassandra: &[String], lastn: &[String]) -> bool {
    let is_answered =
        matches!((error_code(cassandra), error_code(lastn)), (Some(SYNTAX_ERROR | INVALID), None));
    (is_answered && question.text.starts_with("SELECT"))
        || judge(question, cassandra, lastn) == Verdict::Addition
}

/// What lastn adds to CQL, by how far Cassandra gets with it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Addition {
    /// It cannot parse the statement.
    Grammar,
    /// It parses the statement, and refuses to run it.
    Meaning,
}

impl Addition {
    fn refusal(self) -> i32 {
        match self {
            Self::Grammar => SYNTAX_ERROR,
            Self::Meaning => INVALID,
        }
    }
}

/// Recognises the additions of docs/cql.md. IN on an indexed column is one only beside another of them.
fn addition(question: &Question) -> Option<Addition> {
    let unquoted: Vec<_> = question.text.split(['\'', '"']).step_by(2).collect();
    let spaced = unquoted.join(" quoted ").to_uppercase().replace('(', " ( ").replace(')', " ) ");
    let words: Vec<_> = spaced.split_whitespace().collect();
    let has = |phrase: &[&str]| words.windows(phrase.len()).any(|window| window == phrase);
    let counts = |word| words.windows(3).any(|it| it[0] != "PARTITION" && it[1] == word && is_count(it[2]));
    let is_new_grammar = match words[..] {
        ["FLUSH" | "COMPACT", ..] => true,
        ["TRUNCATE", ..] => has(&["WHERE"]),
        ["ALTER" | "CREATE", "TABLE", ..] => has(&["RETENTION", "=", "{}"]) || has(&["RETENTION", "=", "{"]),
        ["SELECT", ..] => {
            let phrases: [&[_]; 4] = [&["OR"], &["NOT", "IN"], &["BETWEEN"], &["FROM", "(", "SELECT"]];
            phrases.into_iter().any(has) || counts("OFFSET")
        }
        _ => false,
    };
    let is_new_order =
        has(&["ORDER", "BY"]) && (counts("LIMIT") || has(&["IN"]) && question.page_size.is_some());
    match words.first() {
        _ if is_new_grammar => Some(Addition::Grammar),
        Some(&"SELECT") if is_new_order || has(&["!="]) => Some(Addition::Meaning),
        _ => None,
    }
}

fn is_count(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_digit() || matches!(first, '?' | ':'))
}

#[test]
fn only_an_answered_addition_is_exempt() {
    let refusal = |code: i32| vec![format!("error {code:#06x}")];
    let verdict = |text: &str, code, lastn: &[String]| judge(&text.into(), &refusal(code), lastn);
    for (text, code) in [
        ("SELECT * FROM t ORDER BY v LIMIT 1", INVALID),
        ("SELECT * FROM t WHERE v != 1", INVALID),
        ("SELECT * FROM t WHERE p = 1 OR p = 2", SYNTAX_ERROR),
        ("SELECT * FROM t OFFSET ?", SYNTAX_ERROR),
    ] {
        let other = SYNTAX_ERROR + INVALID - code;
        assert_eq!(verdict(text, code, &[]), Verdict::Addition, "{text}");
        assert_eq!(verdict(text, other, &[]), Verdict::Different, "{text}");
        assert_eq!(verdict(text, code, &refusal(other)), Verdict::Different, "{text}");
    }
    for text in [
        "SELECT v, offset FROM t",
        "SELECT * FROM t WHERE v = 'a OR b != c'",
        "SELECT * FROM t WHERE v IN (1, 2)",
        "SELECT * FROM t ORDER BY v PER PARTITION LIMIT 1",
        "UPDATE t SET v = 1 WHERE p != 1",
    ] {
        for code in [SYNTAX_ERROR, INVALID] {
            assert_eq!(verdict(text, code, &[]), Verdict::Different, "{text}");
        }
    }
}
