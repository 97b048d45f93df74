//! A server in this process, and a socket that sends whatever it is told to.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use lastn::unstable::client::{ConnectOptions, Connection, Reply};
use lastn::unstable::env::{Env, SimDisk};
use lastn::unstable::protocol::{Answer, Command, HEADER_BYTES, Header, Link, Parameters, Refusal};
use lastn::unstable::server::{self, Config, Server};
use lastn::unstable::session::{self, Database, Settings, StatementRef};
use lastn::unstable::storage::EngineOptions;
use lastn::unstable::types;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const KEYSPACE: &str =
    "CREATE KEYSPACE IF NOT EXISTS k WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}";
pub const TABLE: &str = "CREATE TABLE IF NOT EXISTS k.t (p int, t int, v blob, PRIMARY KEY (p, t)) \
                         WITH CLUSTERING ORDER BY (t DESC)";

pub fn open(env: Env) -> Database {
    open_with(env, EngineOptions::default(), Settings::default())
}

pub fn open_with(env: Env, options: EngineOptions, settings: Settings) -> Database {
    session::open_with(Path::new("/data"), env, options, settings).unwrap()
}

pub fn on_disk(disk: &SimDisk) -> Env {
    Env { disk: std::sync::Arc::new(disk.clone()), ..Env::real() }
}

/// A server on a simulated disk, with the table `k.t`.
pub fn serve(configure: impl FnOnce(&mut Config)) -> Server {
    serve_database(&open(on_disk(&SimDisk::default())), configure)
}

pub fn serve_database(database: &Database, configure: impl FnOnce(&mut Config)) -> Server {
    let mut config = Config::new(([127, 0, 0, 1], 0).into());
    config.threads = 2;
    let setup = server::start(database, config.clone()).unwrap();
    create_table(&mut connect(&setup));
    configure(&mut config);
    server::start(database, config).unwrap()
}

pub fn create_table(connection: &mut Connection) {
    connection.run(KEYSPACE).unwrap();
    connection.run(TABLE).unwrap();
}

pub fn patient() -> ConnectOptions {
    ConnectOptions { timeout: Some(PATIENCE), ..ConnectOptions::default() }
}

pub fn connect(server: &Server) -> Connection {
    Connection::open(server.address(), &patient()).unwrap()
}

pub fn query(text: &str) -> Command<'_> {
    Command::Run(StatementRef::Text(text), Parameters::default())
}

/// The first column, which holds integers.
pub fn integers(reply: &Reply) -> Vec<i64> {
    reply.rows().map(|row| types::integer(row[0].unwrap()).unwrap()).collect()
}

/// For what the server does on its own time, such as noticing that a client has gone.
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < PATIENCE, "it never came to pass");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The whole response to an HTTP request.
pub fn get(address: SocketAddr, path: &str) -> String {
    let mut socket = Socket::open(address);
    socket.send_bytes(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes());
    std::io::read_to_string(socket.0).unwrap()
}

/// The value of one sample, named with its labels.
pub fn metric(server: &Server, name: &str) -> f64 {
    let page = get(server::metrics_address(server).unwrap(), "/metrics");
    let value = page.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or_else(|| panic!("no {name} in {page}"))
}

pub fn with_metrics(config: &mut Config) {
    config.metrics_listen = Some(config.listen);
}

pub fn frame(stream: i16, command: &Command) -> Vec<u8> {
    let mut frame = Vec::new();
    command.encode(Link::default(), stream, &mut frame);
    frame
}

pub struct Socket(pub TcpStream);

impl Socket {
    pub fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    pub fn started(server: &Server) -> Self {
        let mut socket = Self::open(server.address());
        socket.send_bytes(&frame(0, &Command::Startup(vec![("CQL_VERSION", "3.0.0")])));
        assert!(matches!(socket.receive().1, Answer::Ready | Answer::LogInRequired));
        socket
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    pub fn receive(&mut self) -> (Header, Answer) {
        let mut header = [0; HEADER_BYTES];
        self.0.read_exact(&mut header).unwrap();
        let header = Header::peek(&header).unwrap().unwrap();
        let mut body = vec![0; header.body_bytes];
        self.0.read_exact(&mut body).unwrap();
        (header, Answer::decode(&header, &body).unwrap())
    }

    /// Sends bytes that must be refused.
    pub fn refusal_of(&mut self, bytes: &[u8]) -> Refusal {
        self.send_bytes(bytes);
        match self.receive().1 {
            Answer::Refused(refusal) => refusal,
            other => panic!("expected a refusal, got {other:?}"),
        }
    }

    pub fn assert_works(&mut self) {
        self.send_bytes(&frame(9, &query("SELECT count(*) FROM k.t WHERE p = -1")));
        let (header, answer) = self.receive();
        assert_eq!((header.stream, integers(&answer.into_reply().unwrap())), (9, vec![0]));
    }

    pub fn assert_closed(mut self) {
        match self.0.read(&mut [0]) {
            Ok(read) => assert_eq!(read, 0),
            Err(cause) => assert_eq!(cause.kind(), std::io::ErrorKind::ConnectionReset),
        }
    }
}
