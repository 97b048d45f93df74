//! What a mistake in a statement is told, and how a script is cut.

use lastn::ErrorKind::Invalid;
use lastn::unstable::cql::{parse, split};

use crate::harness::{Cql, Db};

#[test]
fn a_syntax_error_says_where_and_what_was_expected() {
    for (text, start, end) in [
        ("SELECT *\n  FORM t", "line 2:3 expected FROM, but found 'FORM'", "did you mean FROM?"),
        ("SELCT * FROM t", "line 1:1 expected SELECT, INSERT", "did you mean SELECT?"),
        ("SELECT * FROM t WHERE", "line 1:22 expected a name", "found the end of the statement"),
        ("SELECT 'é' AS x, FROM t", "line 1:18 expected a name", "put it in double quotes"),
        ("CREATE TABLE t (p int PRIMARY KEY, order int)", "line 1:36 expected", "put it in double quotes"),
        ("INSERT INTO t (p) VALUES (\"x\")", "line 1:27 expected a value", "plain single quotes"),
        ("INSERT INTO t (p) VALUES (‘x’)", "line 1:27 expected a value", "plain single quotes"),
        ("INSERT INTO t (p) VALUES ('it''s)", "line 1:27 this string", "never closed"),
        ("SELECT * FROM t /* LIMIT 1", "line 1:17 this string", "never closed"),
        ("CREATE MATERIALIZED VIEW v AS SELECT", "line 1:8 materialized views", "not supported by lastn"),
        ("CREATE TRIGGER audit ON t USING 'x'", "line 1:8 triggers", "not supported by lastn"),
        ("CREATE FUNCTION f (x int)", "line 1:8 user functions", "not supported by lastn"),
    ] {
        let message = parse(text).unwrap_err().to_string();
        assert!(message.starts_with(start) && message.ends_with(end), "{text}: {message}");
    }
}

#[test]
fn an_unknown_name_gets_the_nearest_known_one() {
    let db = Db::tiny();
    db.run("CREATE TABLE readings (sensor int PRIMARY KEY, \"Value\" int)");
    db.refuses("SELECT * FROM reading", Invalid, "did you mean readings?");
    db.refuses("SELECT abs(sensr) FROM readings", Invalid, "did you mean sensor?");
    db.refuses("SELECT Value FROM readings", Invalid, "did you mean \"Value\"?");
    db.refuses("SELECT to_jsn(sensor) FROM readings", Invalid, "did you mean to_json?");
}

#[test]
fn a_script_is_cut_only_between_statements() {
    let script = "-- a; comment\nUSE a; ;SELECT ';', \"x;\", $$;$$ /* ; */ FROM t;\nBEGIN BATCH DELETE FROM t WHERE p = 1; APPLY BATCH; SELECT 'un;";
    let cut = split(script);
    let expected = [
        "USE a;",
        "SELECT ';', \"x;\", $$;$$ /* ; */ FROM t;",
        "BEGIN BATCH DELETE FROM t WHERE p = 1; APPLY BATCH;",
    ];
    assert_eq!(cut.statements.iter().map(|(_, text)| *text).collect::<Vec<_>>(), expected);
    assert!(cut.statements.iter().all(|(offset, text)| script[*offset..].starts_with(text)));
    assert_eq!((cut.rest, split("USE a; // done").rest), ("SELECT 'un;", ""));
}
