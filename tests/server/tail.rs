//! Tails over the native protocol, and `lastn tail`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use lastn::unstable::protocol::{Command, Parameters};
use lastn::unstable::session::StatementRef;

use crate::common::{self, Served};
use crate::fixture::*;

#[test]
fn waiting_tails_hold_no_thread_and_each_gets_its_own_write() {
    let server = serve(|config| config.threads = 1);
    let (mut connection, mut socket) = (connect(&server), Socket::started(&server));
    let text = |p: i16| format!("SELECT p FROM k.t WHERE p = {p} TAIL 0");
    let ask = |socket: &mut Socket, p: i16, state: Option<&[u8]>| {
        let parameters = Parameters { page_size: Some(10), paging_state: state, ..Parameters::default() };
        socket.send_bytes(&frame(p, &Command::Run(StatementRef::Text(&text(p)), parameters)));
    };
    let states = Vec::from_iter((100..400).map(|p| {
        ask(&mut socket, p, None);
        socket.receive().1.into_reply().unwrap().paging_state().unwrap().to_vec()
    }));
    (100..).zip(&states).for_each(|(p, state)| ask(&mut socket, p, Some(state)));
    for p in 100..400 {
        connection.run(&format!("INSERT INTO k.t (p, t) VALUES ({p}, 0)")).unwrap();
    }
    let mut answered = Vec::new();
    while answered.len() < 300 {
        let (header, answer) = socket.receive();
        let reply = answer.into_reply().unwrap();
        match integers(&reply)[..] {
            // On a slow machine, a page can be due before its write.
            [] => ask(&mut socket, header.stream, reply.paging_state()),
            ref rows => answered.push((i64::from(header.stream), rows.to_vec())),
        }
    }
    answered.sort();
    assert_eq!(answered, Vec::from_iter((100..400).map(|p| (p, vec![p]))));
}

#[test]
fn the_command_misses_and_repeats_nothing_when_either_side_is_killed() {
    let directory = tempfile::tempdir().unwrap();
    let (data, position) = (directory.path().join("data"), directory.path().join("position"));
    let address = format!("127.0.0.1:{}", common::free_port());
    let flags = ["serve", "--log-level", "error", "--listen", &address, "--data-dir"];
    let serve = || Served::spawn(common::lastn().args(flags).arg(&data));
    let mut server = serve();
    create_table(&mut server.connect());
    let insert = |server: &Served, t: i32| {
        drop(server.connect().run(&format!("INSERT INTO k.t (p, t) VALUES (0, {t})")).unwrap())
    };
    let start = || {
        let mut tail = common::lastn();
        tail.args(["tail", "k.t", "--where", "t != 4", "-n", "2", "--format", "csv", "--connect", &address]);
        let mut tail = tail
            .arg("--position-file")
            .arg(&position)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let lines = BufReader::new(tail.stdout.take().unwrap()).lines().map(Result::unwrap);
        (tail, lines)
    };
    (10..15).for_each(|t| insert(&server, t));
    let (mut tail, mut lines) = start();
    assert_eq!(Vec::from_iter(lines.by_ref().take(3)), ["p,t,v", "0,13,", "0,14,"]);
    insert(&server, 3);
    server.kill();
    server = serve();
    assert_eq!(lines.next().unwrap(), "0,3,");
    (4..6).for_each(|t| insert(&server, t));
    assert_eq!(lines.next().unwrap(), "0,5,");

    // The position is saved just after the rows are printed. A write that it does not select moves it on once more.
    let saved = std::fs::read(&position).unwrap();
    insert(&server, 4);
    eventually(|| std::fs::read(&position).unwrap() != saved);
    tail.kill().and_then(|()| tail.wait()).unwrap();
    insert(&server, 6);
    let (mut tail, lines) = start();
    assert_eq!(Vec::from_iter(lines.take(2)), ["p,t,v", "0,6,"]);
    tail.kill().and_then(|()| tail.wait()).unwrap();
}

#[test]
fn the_shell_prints_each_row_at_once_and_follows_a_change_of_columns() {
    let server = serve(|_| {});
    let (mut connection, mut shell) = (connect(&server), common::lastn());
    connection.run("INSERT INTO k.t (p, t) VALUES (0, 1)").unwrap();
    shell.args(["shell", "--format", "csv", "--connect", &server.address().to_string()]);
    let mut shell = shell.args(["-e", "SELECT * FROM k.t TAIL 5"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(shell.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(Vec::from_iter(lines.by_ref().take(2)), ["p,t,v", "0,1,"]);
    connection.run("ALTER TABLE k.t ADD w int").unwrap();
    connection.run("INSERT INTO k.t (p, t, w) VALUES (0, 0, 7)").unwrap();
    assert_eq!(Vec::from_iter(lines.take(2)), ["p,t,v,w", "0,0,,7"]);
    shell.kill().and_then(|()| shell.wait()).unwrap();
}
