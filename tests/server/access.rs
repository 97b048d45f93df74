//! Log-in, TLS, and where the server will listen.

use std::fs;
use std::path::Path;

use lastn::ErrorKind;
use lastn::unstable::client::*;
use lastn::unstable::env::SimDisk;
use lastn::unstable::server::{self, Config, TlsFiles};
use lastn::unstable::session;

use crate::fixture::*;

fn as_role(role: &str, password: &str) -> ConnectOptions {
    ConnectOptions { login: Some((role.into(), password.into())), ..patient() }
}

#[test]
fn nothing_runs_before_a_log_in() {
    let database = open(on_disk(&SimDisk::default()));
    session::store(&database).ensure_superuser("admin", "right").unwrap();
    let server = serve_database(&database, |config| config.require_login = true);
    for options in [patient(), as_role("admin", "wrong"), as_role("cassandra", "cassandra")] {
        assert_eq!(
            Connection::open(server.address(), &options).err().unwrap().kind(),
            ErrorKind::BadCredentials
        );
    }

    let mut socket = Socket::started(&server);
    let long = format!("INSERT INTO k.t (p, t) VALUES (-1, 1){}", " ".repeat(100_000));
    for (command, code) in [
        (Command::LogIn(b"\0admin\0wrong"), 0x0100),
        (Command::LogIn(b"admin"), 0x0100),
        (query(long.trim()), 0x000A),
        (query(&long), 0x2200),
        (Command::Prepare("SELECT * FROM k.t", None), 0x000A),
        (Command::Batch(BatchKind::Logged, vec![], Parameters::default()), 0x000A),
        (Command::Register(vec!["SCHEMA_CHANGE"]), 0x000A),
        (Command::Startup(vec![("CQL_VERSION", "3.0.0")]), 0x000A),
    ] {
        assert_eq!(socket.refusal_of(&frame(1, &command)).code, code);
    }
    socket.send_bytes(&frame(1, &Command::LogIn(b"\0admin\0right")));
    assert!(matches!(socket.receive().1, Answer::LoggedIn));
    socket.assert_works();

    let mut admin = Connection::open(server.address(), &as_role("admin", "right")).unwrap();
    admin.run("CREATE ROLE guest WITH LOGIN = true AND PASSWORD = 'pässword'").unwrap();
    let mut guest = Connection::open(server.address(), &as_role("guest", "pässword")).unwrap();
    assert_eq!(guest.run("SELECT * FROM k.t").unwrap_err().kind(), ErrorKind::Unauthorized);
}

/// A follower learns of it while it runs.
#[test]
fn a_connection_that_never_logged_in_stops_once_a_log_in_is_required() {
    let database = open(on_disk(&SimDisk::default()));
    let server = serve_database(&database, |_| {});
    let mut anonymous = connect(&server);
    anonymous.run("SELECT * FROM k.t").unwrap();
    session::store(&database).set_requires_login(true).unwrap();
    assert_eq!(anonymous.run("SELECT * FROM k.t").unwrap_err().kind(), ErrorKind::Unauthorized);
}

#[test]
fn a_log_in_cannot_be_required_while_nobody_can_log_in() {
    let config = Config { require_login: true, ..Config::new(([127, 0, 0, 1], 0).into()) };
    let refusal = server::start(&open(on_disk(&SimDisk::default())), config).unwrap_err();
    assert!(refusal.to_string().contains("LASTN_ADMIN_PASSWORD"));
}

/// Checks the rule alone, so that nothing is bound even if it is broken.
#[test]
fn only_loopback_is_served_without_a_log_in() {
    for address in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
        Config::new(address.parse().unwrap()).check_exposure().unwrap();
    }
    for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
        let config = Config::new(address.parse().unwrap());
        assert!(config.check_exposure().unwrap_err().to_string().contains("--allow-remote-without-login"));
        Config { require_login: true, ..config.clone() }.check_exposure().unwrap();
        Config { allow_remote_without_login: true, ..config }.check_exposure().unwrap();
    }
}

pub fn certify(directory: &Path, name: &str) -> TlsFiles {
    let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let files = TlsFiles {
        certificates: directory.join(format!("{name}.pem")),
        key: directory.join(format!("{name}.key")),
    };
    fs::write(&files.certificates, made.cert.pem()).unwrap();
    fs::write(&files.key, made.signing_key.serialize_pem()).unwrap();
    files
}

#[test]
fn tls_serves_only_clients_that_trust_the_certificate() {
    let directory = tempfile::tempdir().unwrap();
    let (right, other) = (certify(directory.path(), "127.0.0.1"), certify(directory.path(), "other.test"));
    let trusting =
        |files: &TlsFiles| ConnectOptions { tls_authorities: Some(files.certificates.clone()), ..patient() };

    let server = serve(|config| config.tls = Some(right.clone()));
    for options in [patient(), trusting(&other)] {
        assert_eq!(Connection::open(server.address(), &options).err().unwrap().kind(), ErrorKind::Io);
    }
    let mut connection = Connection::open(server.address(), &trusting(&right)).unwrap();
    let blob = vec![7; 3_000_000];
    let values = ValueBuffer::of(&[&blob]);
    connection
        .query("INSERT INTO k.t (p, t, v) VALUES (1, 1, ?)", Parameters::with(values.values()))
        .unwrap();
    assert!(connection.run("SELECT v FROM k.t").unwrap().rows().eq([[Some(&blob[..])]]));

    let misnamed = serve(|config| config.tls = Some(other.clone()));
    let refusal = Connection::open(misnamed.address(), &trusting(&other)).err().unwrap();
    assert!(refusal.to_string().contains("not valid for name"), "{refusal}");

    let mismatched = Some(TlsFiles { key: other.key, ..right });
    let config = Config { tls: mismatched, ..Config::new(([127, 0, 0, 1], 0).into()) };
    let refusal = server::start(&open(on_disk(&SimDisk::default())), config).unwrap_err();
    assert!(refusal.to_string().contains("other.test.key"), "{refusal}");
}

#[test]
fn a_certificate_with_only_a_common_name_works_if_it_is_pinned() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| {
        fs::write(directory.path().join(name), text).map(|()| directory.path().join(name)).unwrap()
    };
    let outcome = |certificate: &rcgen::Certificate, key: &rcgen::KeyPair, trusted: &rcgen::Certificate| {
        let files = TlsFiles {
            certificates: write("own.pem", certificate.pem()),
            key: write("own.key", key.serialize_pem()),
        };
        let (server, tls_authorities) =
            (serve(|config| config.tls = Some(files)), Some(write("trusted.pem", trusted.pem())));
        let opened = Connection::open(server.address(), &ConnectOptions { tls_authorities, ..patient() });
        opened.map_or_else(|refusal| refusal.to_string(), |_| "accepted".into())
    };
    let [key, other_key] = [(); 2].map(|()| rcgen::KeyPair::generate().unwrap());
    let mut as_authority = rcgen::CertificateParams::default();
    as_authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let [authority, other] = [&key, &other_key].map(|key| as_authority.self_signed(key).unwrap());
    assert_eq!(outcome(&authority, &key, &authority), "accepted");
    assert!(outcome(&authority, &key, &other).contains("marked as an authority's"));

    let issuer = rcgen::Issuer::new(as_authority.clone(), &key);
    let signed = rcgen::CertificateParams::default().signed_by(&other_key, &issuer).unwrap();
    assert_eq!(outcome(&signed, &other_key, &signed), "accepted");
    assert!(outcome(&signed, &other_key, &authority).contains("no subjectAltName"));

    as_authority.not_after = rcgen::date_time_ymd(2020, 1, 1);
    let expired = as_authority.self_signed(&key).unwrap();
    assert!(outcome(&expired, &key, &expired).contains("expired"));
}
