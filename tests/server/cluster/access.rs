//! Roles hold on every node, and only nodes may speak as nodes.

use std::io::Read;

use lastn::ErrorKind;
use lastn::unstable::client::ConnectOptions;
use lastn::unstable::server::let_clients_in;

use super::*;
use crate::access::certify;
use crate::fixture::{Socket, patient};

#[test]
fn nodes_use_tls_and_roles_hold_on_all_of_them() {
    let (mut site, directory) = (site(), tempfile::tempdir().unwrap());
    let files = certify(directory.path(), "127.0.0.1");
    site.config.tls = Some(files.clone());
    let nodes = site.nodes(3);
    nodes[0].store().ensure_superuser("admin", "secret").unwrap();
    nodes[0].store().set_requires_login(true).unwrap();
    let open = |node: &Node, role: Option<&str>| {
        let login = role.map(|role| (role.into(), "secret".into()));
        Connection::open(
            node.address(),
            &ConnectOptions { login, tls_authorities: Some(files.certificates.clone()), ..patient() },
        )
    };
    assert_eq!(open(&nodes[2], None).err().unwrap().kind(), ErrorKind::BadCredentials);
    let mut admin = open(&nodes[1], Some("admin")).unwrap();
    create_table(&mut admin);
    insert(&mut admin, 0..30, 0);
    admin.run("CREATE ROLE guest WITH LOGIN = true AND PASSWORD = 'secret'").unwrap();
    admin.run("GRANT SELECT ON k.t TO guest").unwrap();
    let mut guest = open(&nodes[2], Some("guest")).unwrap();
    assert_eq!(count(&mut guest), 30);
    for p in 0..10 {
        let refusal =
            guest.run(&format!("INSERT INTO k.t (p, t) VALUES ({p}, 1) IF NOT EXISTS")).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Unauthorized);
    }
    admin.run("REVOKE SELECT ON k.t FROM guest").unwrap();
    assert_eq!(guest.run("SELECT * FROM k.t").unwrap_err().kind(), ErrorKind::Unauthorized);
}

#[test]
fn a_caller_without_the_secret_gets_nothing_but_the_challenge() {
    let nodes = site().nodes(1);
    let mut socket = Socket::open(nodes[0].address());
    socket.send_bytes(&[&b"\x7Flastn \x01"[..], &[7; 32]].concat());
    let mut challenge = [0; 64];
    socket.0.read_exact(&mut challenge).unwrap();
    // The node's own proof is no proof for a caller.
    socket.send_bytes(&challenge[32..]);
    socket.assert_closed();
}

#[test]
fn a_node_that_cannot_learn_of_changes_passes_no_requests_on() {
    let mut site = site();
    site.settings.query_timeout = SHORT_TIMEOUT;
    let (nodes, mut connections) = three_nodes(&site);
    insert(&mut connections[0], 0..30, 0);
    site.broker = site.broker.with_own_link();
    let deaf = site.try_node().unwrap();
    deaf.participant().leave();
    site.settle(&nodes, Duration::ZERO);
    let mut stale = connect(&deaf.server);
    assert_eq!(count(&mut stale), 30);
    site.broker.set_deaf(true);
    connections[0].run("CREATE ROLE guest").unwrap();
    site.clock.advance(SHORT_TIMEOUT + STEP);
    for statement in
        ["SELECT * FROM k.t", "INSERT INTO k.t (p, t) VALUES (1, 1)", "DROP ROLE IF EXISTS guest"]
    {
        let refusal = stale.run(statement).unwrap_err().to_string();
        assert!(
            refusal.contains("latest schema") || refusal.contains("not answered"),
            "{statement}: {refusal}"
        );
    }
    assert_eq!(count(&mut connections[1]), 30);
}

#[test]
fn an_owner_that_cannot_learn_of_changes_stops_serving_until_it_can() {
    let mut site = site();
    site.settings.query_timeout = SHORT_TIMEOUT;
    let mut nodes = site.nodes(1);
    let mut first = connect(&nodes[0].server);
    create_table(&mut first);
    insert(&mut first, 0..30, 0);
    site.broker = site.broker.with_own_link();
    nodes.push(site.try_node().unwrap());
    nodes[0].participant().leave();
    site.settle(&nodes[1..], Duration::ZERO);
    site.broker.set_deaf(true);
    first.run("CREATE ROLE guest").unwrap();
    site.clock.advance(Duration::from_secs(31));
    let mut stale = connect(&nodes[1].server);
    // A heartbeat may have gone just as the clock moved.
    eventually(|| {
        site.clock.advance(Duration::from_secs(3));
        stale.run("SELECT * FROM k.t WHERE p = 1").is_err()
    });
    assert!(nodes[1].failure().unwrap().contains("cannot read the schema"));
    site.broker.set_deaf(false);
    site.settle(&nodes[1..], Duration::ZERO);
    assert_eq!((count(&mut stale), nodes[1].failure()), (30, None));
}

#[test]
fn the_first_role_may_be_made_while_clients_are_held() {
    let mut site = site();
    (site.config.require_login, site.config.holds_clients) = (true, true);
    let nodes = site.nodes(1);
    let refusal = let_clients_in(&nodes[0].server).unwrap_err().to_string();
    assert!(refusal.contains("no role can log in") && !nodes[0].store().requires_login(), "{refusal}");
    nodes[0].store().ensure_superuser("admin", "secret").unwrap();
    let_clients_in(&nodes[0].server).unwrap();
    assert!(nodes[0].store().requires_login());
    assert_eq!(
        Connection::open(nodes[0].address(), &patient()).err().unwrap().kind(),
        ErrorKind::BadCredentials
    );
}

#[test]
fn a_node_at_its_limit_of_connections_still_takes_those_of_other_nodes() {
    let mut site = site();
    site.config.limits.connections = 3;
    let mut nodes = site.nodes(1);
    let mut clients = [(); 3].map(|()| connect(&nodes[0].server));
    create_table(&mut clients[0]);
    insert(&mut clients[0], 0..30, 0);
    assert_eq!(Connection::open(nodes[0].address(), &patient()).err().unwrap().kind(), ErrorKind::Overloaded);
    nodes.push(site.try_node().unwrap());
    site.settle(&nodes, Duration::ZERO);
    assert_eq!(count(&mut connect(&nodes[1].server)), 30);
}
