//! A prepared statement gives the right values after its table has changed, whatever its client remembers.

use std::sync::Arc;

use lastn::ErrorKind;
use lastn::unstable::client::*;
use lastn::unstable::env::SimDisk;
use lastn::unstable::server::Server;
use lastn::unstable::session::ColumnSpecs;
use lastn::unstable::types;

use crate::fixture::*;

const SELECT: &str = "SELECT * FROM k.m WHERE p = 1";

/// How a driver that asks to skip the metadata finds the columns of a result.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Driver {
    /// It takes those in the result if there are any, and else those of its first PREPARE.
    Java,
    /// It takes those of its latest PREPARE, as version 1 of gocql does.
    Go,
}

impl Driver {
    fn read(self, connection: &mut Connection, statement: &mut Statement) -> String {
        let parameters = Parameters { skip_metadata: true, ..Parameters::default() };
        let reply = connection.execute(statement, parameters).or_else(|refusal| {
            assert_eq!(refusal.kind(), ErrorKind::Unprepared);
            let again = connection.prepare(SELECT).unwrap();
            assert_eq!(again.id, statement.id);
            if self == Self::Go {
                *statement = again;
            }
            connection.execute(statement, parameters)
        });
        let reply = reply.unwrap();
        let sent = &reply.page().unwrap().columns;
        describe(if self == Self::Java && !sent.specs.is_empty() { sent } else { &statement.result }, &reply)
    }
}

fn describe(columns: &Arc<ColumnSpecs>, reply: &Reply) -> String {
    let cells = columns.specs.iter().zip(types::fields(&reply.page().unwrap().data)).map(|(spec, value)| {
        let value = value.filter(|value| spec.data_type.validate(value).is_ok());
        format!("{}={}", spec.name, value.map_or("null".into(), |value| spec.data_type.to_literal(value)))
    });
    cells.collect::<Vec<_>>().join(" ")
}

fn run(server: &Server, script: &str) {
    let mut connection = connect(server);
    script.split(';').for_each(|statement| drop(connection.run(statement).expect(statement)));
}

/// Makes the change under a prepared statement of each driver, on each version, with and without a restart.
fn assert_reads_after(change: &str, expected: &str) {
    for (version, restarts) in [Version::V3, Version::V4].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let disk = SimDisk::default();
        let mut server = serve_database(&open(on_disk(&disk)), |_| {});
        run(
            &server,
            "CREATE TYPE k.u (x int); CREATE TABLE k.m (p int PRIMARY KEY, u frozen<u>, v int, w int);
             INSERT INTO k.m (p, u, v, w) VALUES (1, {x: 2}, 3, 4)",
        );
        let options = ConnectOptions { version: Some(version), ..patient() };
        let open_connection = |server: &Server| Connection::open(server.address(), &options).unwrap();
        let mut clients = [Driver::Java, Driver::Go].map(|driver| {
            let mut connection = open_connection(&server);
            let mut statement = connection.prepare(SELECT).unwrap();
            assert_eq!(driver.read(&mut connection, &mut statement), "p=1 u={x: 2} v=3 w=4");
            (driver, connection, statement)
        });

        run(&server, change);
        if restarts {
            server = serve_database(&open(on_disk(&disk.after_power_loss(0))), |_| {});
            clients.iter_mut().for_each(|(_, connection, _)| *connection = open_connection(&server));
        }
        // Another client is first to prepare it again, so the server knows the id.
        connect(&server).prepare(SELECT).unwrap();
        for (driver, connection, statement) in &mut clients {
            let case = format!("{driver:?}, {version:?}, restarts: {restarts}");
            assert_eq!(driver.read(connection, statement), expected, "{case}");
            assert_eq!(driver.read(&mut open_connection(&server), statement), expected, "{case}");
        }
    }
}

#[test]
fn a_column_is_added_that_sorts_early() {
    let change = "ALTER TABLE k.m ADD a int; UPDATE k.m SET a = 9 WHERE p = 1";
    assert_reads_after(change, "p=1 a=9 u={x: 2} v=3 w=4");
}

#[test]
fn a_column_is_dropped_and_another_is_added() {
    let change = "ALTER TABLE k.m DROP v; ALTER TABLE k.m ADD z int";
    assert_reads_after(change, "p=1 u={x: 2} w=4 z=null");
}

#[test]
fn two_columns_are_dropped_and_one_is_added_again() {
    let change = "ALTER TABLE k.m DROP (u, v); ALTER TABLE k.m ADD v int";
    assert_reads_after(change, "p=1 v=null w=4");
}

#[test]
fn the_table_is_made_again_with_other_types() {
    let change = "DROP TABLE k.m; CREATE TABLE k.m (p int PRIMARY KEY, u text, v float, w int);
                  INSERT INTO k.m (p, u, v, w) VALUES (1, 'two', 1.5, 4)";
    assert_reads_after(change, "p=1 u='two' v=1.5 w=4");
}

#[test]
fn a_user_type_changes_its_fields() {
    let change =
        "ALTER TYPE k.u RENAME x TO y; ALTER TYPE k.u ADD x int; UPDATE k.m SET u = {y: 2, x: 7} WHERE p = 1";
    assert_reads_after(change, "p=1 u={y: 2, x: 7} v=3 w=4");
}
