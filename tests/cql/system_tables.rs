//! The system tables that tools read: roles, indexes and estimates of size.

use lastn::ErrorKind::Unauthorized;

use crate::harness::{Cql, Db};

#[test]
fn a_role_sees_the_roles_that_it_holds_and_only_a_superuser_sees_hashes() {
    let db = Db::tiny();
    for statement in [
        "CREATE TABLE t (p int PRIMARY KEY)",
        "CREATE ROLE app WITH PASSWORD = 'one' AND LOGIN = true",
        "CREATE ROLE readers",
        "CREATE ROLE other WITH PASSWORD = 'two' AND SUPERUSER = true",
        "GRANT readers TO app",
        "GRANT SELECT ON t TO readers",
        "GRANT MODIFY ON t TO readers",
        "GRANT DROP ON KEYSPACE ks TO other",
    ] {
        db.run(statement);
    }
    let app = db.connect();
    app.log_in("app", "one").unwrap();
    let sorted = |mut rows: Vec<String>| {
        rows.sort();
        rows
    };
    let own = ["'app',true,false,{'readers'},null", "'readers',false,false,null,null"];
    assert_eq!(sorted(app.rows("SELECT * FROM system_auth.roles")), own);
    assert_eq!(app.rows("SELECT * FROM system_auth.role_members"), ["'readers','app'"]);
    assert_eq!(
        app.rows("SELECT * FROM system_auth.role_permissions"),
        ["'readers','data/ks/t',{'MODIFY', 'SELECT'}"]
    );
    let hashed = "SELECT role FROM system_auth.roles WHERE salted_hash LIKE '$argon2%'";
    assert_eq!(sorted(db.rows(hashed)), ["'app'", "'other'"]);

    db.run("GRANT DESCRIBE ON ALL ROLES TO app");
    assert_eq!((app.rows("SELECT role FROM system_auth.roles").len(), app.rows(hashed).len()), (3, 0));
    db.refuses(
        "UPDATE system_auth.roles SET is_superuser = true WHERE role = 'app'",
        Unauthorized,
        "read-only",
    );
}

#[test]
fn an_index_is_listed_as_built_and_no_view_is() {
    let db = Db::tiny();
    db.run("CREATE TABLE t (p int PRIMARY KEY, v int)");
    db.run("CREATE INDEX by_v ON t (v)");
    assert_eq!(db.rows("SELECT * FROM system.\"IndexInfo\" WHERE table_name = 'ks'"), ["'ks','by_v',null"]);
    db.run("DROP INDEX by_v");
    assert!(
        db.rows("SELECT * FROM system.\"IndexInfo\"").is_empty()
            && db.rows("SELECT * FROM system.built_views").is_empty()
    );
}

#[test]
fn estimates_count_each_partition_once_wherever_its_rows_lie() {
    for (partitions, rows_each) in [(0, 0), (7, 300), (20_000, 2)] {
        let db = Db::new();
        db.run("CREATE TABLE t (p int, c int, v int, PRIMARY KEY (p, c))");
        for part in 0..4 {
            let rows = (0..partitions).flat_map(|p| (0..rows_each).map(move |c| [p, c]));
            db.load("INSERT INTO t (p, c, v) VALUES (?, ?, 0)", rows.filter(|[p, c]| (p + c) % 4 == part));
            (part < 3).then(|| db.run("FLUSH"));
        }
        for table in ["size_estimates WHERE", "table_estimates WHERE range_type = 'primary' AND"] {
            let query = format!(
                "SELECT sum(partitions_count), sum(partitions_count * mean_partition_size) FROM system.{table} \
                 keyspace_name = 'ks' AND table_name = 't'"
            );
            let found = db.rows(&query).remove(0);
            // A row has three integers, each with its length.
            for (found, expected) in found.split(',').zip([partitions, partitions * rows_each * 24]) {
                assert!(
                    found.parse::<i32>().unwrap().abs_diff(expected) <= expected as u32 / 8,
                    "{found}, {expected}"
                );
            }
        }
    }
}
