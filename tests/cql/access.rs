//! Log-in, roles and permissions.

use lastn::ErrorKind::{BadCredentials, Invalid, Syntax, Unauthorized};
use lastn::unstable::session::{BatchEntry, BatchKind, RawSession, StatementRef};

use crate::harness::{Cql, Db, request};

/// The database's own session may do anything. The other is the role `app`, with no grants.
fn with_app() -> (Db, RawSession) {
    let db = Db::tiny();
    db.run("CREATE TABLE t (p int, c int, v int, PRIMARY KEY (p, c))");
    db.run("INSERT INTO t (p, c, v) VALUES (1, 1, 1)");
    db.run("CREATE ROLE app WITH PASSWORD = 'open sesame' AND LOGIN = true");
    let app = db.connect();
    app.log_in("app", "open sesame").unwrap();
    (db, app)
}

#[test]
fn log_in_needs_the_password_of_a_role_that_may_log_in() {
    let db = Db::tiny();
    assert!(!db.store.has_login());
    db.store.ensure_superuser("root", "first").unwrap();
    db.store.ensure_superuser("root", "ignored").unwrap();
    db.run("CREATE ROLE quiet WITH PASSWORD = 'first'");
    let db = db.restart();
    assert!(db.store.has_login());
    let refusals = [("root", "ignored"), ("nobody", "first"), ("quiet", "first"), ("cassandra", "cassandra")];
    let refusals = refusals.map(|(role, password)| db.connect().log_in(role, password).unwrap_err());
    assert!(
        refusals.iter().all(|it| it.kind() == BadCredentials && it.to_string() == refusals[0].to_string())
    );
    let root = db.connect();
    root.log_in("root", "first").unwrap();
    root.run("ALTER ROLE root WITH PASSWORD = 'second'");
    assert!(db.connect().log_in("root", "first").is_err());
    assert!(
        db.store.engine().schema().roles.0["root"].password_hash.as_ref().unwrap().starts_with("$argon2id$")
    );
}

#[test]
fn each_statement_needs_its_permission() {
    let (db, app) = with_app();
    for (grant, statement) in [
        ("SELECT ON t", "SELECT * FROM t"),
        ("SELECT ON KEYSPACE ks", "SELECT count(*) FROM (SELECT v FROM (SELECT * FROM t))"),
        ("MODIFY ON ALL KEYSPACES", "INSERT INTO t (p, c) VALUES (2, 2)"),
        ("MODIFY ON t", "BEGIN BATCH DELETE FROM t WHERE p = 2 APPLY BATCH"),
        ("MODIFY ON ALL TABLES IN KEYSPACE ks", "TRUNCATE t WHERE c < 0"),
        ("MODIFY, SELECT ON t", "UPDATE t SET v = 2 WHERE p = 1 AND c = 1 IF v = 5"),
        ("ALTER ON t", "FLUSH t"),
        ("ALTER ON t", "COMPACT t"),
        ("ALTER ON ALL KEYSPACES", "FLUSH"),
        ("ALTER ON t", "ALTER TABLE t WITH retention = {}"),
        ("ALTER ON t", "CREATE INDEX by_v ON t (v)"),
        ("ALTER ON t", "DROP INDEX by_v"),
        ("CREATE ON KEYSPACE ks", "CREATE TYPE point (x int)"),
        ("DROP ON KEYSPACE ks", "DROP TYPE point"),
        ("CREATE ON ALL KEYSPACES", "CREATE KEYSPACE other WITH replication = {'class': 'SimpleStrategy'}"),
        ("CREATE ON ALL ROLES", "CREATE ROLE helper"),
        ("AUTHORIZE, SELECT ON t", "GRANT SELECT ON t TO helper"),
    ] {
        app.refuses(statement, Unauthorized, "role app lacks");
        db.run(&format!("GRANT {grant} TO app"));
        app.run(statement);
        db.run(&format!("REVOKE {grant} FROM app"));
    }
    db.run("GRANT MODIFY ON t TO app");
    app.refuses("UPDATE t SET v = 2 WHERE p = 1 AND c = 1 IF v = 5", Unauthorized, "lacks SELECT");
    db.run("GRANT ALL ON ALL KEYSPACES TO app");
    app.refuses("BACKUP TO '/copy'", Unauthorized, "only a superuser");
    db.run("BACKUP TO '/copy'");
}

#[test]
fn a_prepared_statement_is_checked_each_time_it_runs() {
    let (db, app) = with_app();
    let select = db.session.prepare("SELECT * FROM t").unwrap();
    let insert = db.session.prepare("INSERT INTO t (p, c) VALUES (3, 3)").unwrap();
    let batch = [BatchEntry { source: StatementRef::Id(&insert.metadata.id), values: &[] }];
    let refusals = || {
        [app.execute(&select.metadata.id, &request(&[])), app.batch(BatchKind::Logged, &batch, &request(&[]))]
            .map(|it| it.err().map(|it| it.kind()))
    };
    assert_eq!(refusals(), [Some(Unauthorized); 2]);
    for statement in [
        "CREATE ROLE staff",
        "CREATE ROLE team",
        "GRANT ALL ON t TO staff",
        "GRANT staff TO team",
        "GRANT team TO app",
    ] {
        db.run(statement);
    }
    assert_eq!(refusals(), [None; 2]);
    db.refuses("GRANT app TO staff", Invalid, "member of it");
    db.run("DROP ROLE team");
    assert_eq!(refusals(), [Some(Unauthorized); 2]);
}

#[test]
fn a_creator_owns_its_table_and_a_namesake_inherits_nothing() {
    let (db, app) = with_app();
    db.run("GRANT CREATE ON KEYSPACE ks TO app");
    app.run("CREATE TABLE own (p int PRIMARY KEY)");
    assert_eq!(app.rows("LIST SELECT ON own"), ["'app','app','<table ks.own>','SELECT'"]);
    app.run("DROP TABLE own");
    db.run("CREATE TABLE own (p int PRIMARY KEY)");
    app.refuses("SELECT * FROM own", Unauthorized, "lacks SELECT");
}

#[test]
fn a_role_cannot_raise_itself() {
    let (db, app) = with_app();
    db.run("CREATE ROLE root WITH SUPERUSER = true");
    app.refuses("LIST ROLES OF root", Unauthorized, "lacks DESCRIBE");
    assert_eq!(app.rows("LIST ROLES"), ["'app',false,true,{},'ALL'"]);
    db.run("GRANT ALL ON ALL ROLES TO app");
    db.run("GRANT AUTHORIZE ON t TO app");
    for statement in [
        "ALTER ROLE app WITH SUPERUSER = true",
        "CREATE ROLE mine WITH SUPERUSER = true",
        "CREATE USER mine SUPERUSER",
        "ALTER ROLE root WITH PASSWORD = 'mine' AND LOGIN = true",
        "GRANT root TO app",
        "DROP ROLE root",
        "GRANT SELECT ON t TO app",
    ] {
        assert_eq!(app.error(statement).kind(), Unauthorized, "{statement}");
    }
    app.refuses("DROP ROLE app", Invalid, "cannot drop itself");
}

#[test]
fn traces_and_the_catalog_show_a_role_only_its_own() {
    let (db, app) = with_app();
    db.run("FLUSH t");
    db.trace("SELECT * FROM t");
    let counts = |session: &RawSession| {
        let tables = [
            "system_traces.sessions",
            "system_views.catalog",
            "system_views.retention",
            "system.size_estimates",
        ];
        tables.map(|table| session.rows(&format!("SELECT * FROM {table}")).len())
    };
    assert_eq!((counts(&app), counts(&db.session)), ([0; 4], [1, 1, 1, 2]));
    assert!(app.rows("SELECT * FROM system_traces.events").is_empty());
    db.run("GRANT SELECT ON t TO app");
    assert!(!app.trace("SELECT * FROM t").is_empty());
    assert_eq!((counts(&app), counts(&db.session)), ([1, 1, 1, 2], [2, 1, 1, 2]));
}

#[test]
fn passwords_reach_no_trace_or_message() {
    let db = Db::tiny();
    let events = db.trace("CREATE ROLE app WITH PASSWORD = 'hunter2'");
    assert!(!format!("{events:?}{:?}", db.rows("SELECT * FROM system_traces.sessions")).contains("hunter2"));
    for mistyped in [
        "PASSWORD 'hunter2'",
        "PASSWORD = hunter2",
        "PASSWORD = \"hunter2\"",
        "PASWORD = 'hunter2'",
        "PASSWORD = 'hunter2",
    ] {
        let error = db.error(&format!("ALTER ROLE app WITH {mistyped}"));
        assert!(error.kind() == Syntax && !error.to_string().contains("hunter2"), "{error}");
    }
}

#[test]
fn a_session_ends_with_its_role_and_does_not_pass_to_a_namesake() {
    let (db, app) = with_app();
    db.run("ALTER ROLE app WITH LOGIN = false");
    app.refuses("SELECT key FROM system.local", Unauthorized, "may no longer log in");
    db.run("DROP ROLE app");
    db.run("CREATE ROLE app WITH PASSWORD = 'new' AND LOGIN = true AND SUPERUSER = true");
    app.refuses("SELECT * FROM t", Unauthorized, "was dropped");
}

#[test]
fn a_mistyped_password_is_hidden_too() {
    for text in ["CREATE ROLE 'a WITH PASSWORD = 'hunter2'", "ALTER USER a IDENTIFIED BY 'hunter2'"] {
        assert!(lastn::unstable::cql::has_password(text), "{text}");
    }
}
