//! Connects the tools to their data.
//!
//! Every tool that runs CQL does so over the native protocol. With `--data-dir`, a server is started inside
//! this process on a loopback port, so a tool needs no second way to work on a directory.

use std::env;
use std::fmt::{self, Display};
use std::io::{self, IsTerminal};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::tz::TimeZone;
use lastn::unstable::client::{ConnectOptions, Connection, Consistency, Parameters, Reply};
use lastn::unstable::env::Env;
use lastn::unstable::server::{self, Config};
use lastn::unstable::session::{self, Settings};
use lastn::unstable::storage::EngineOptions;
use lastn::unstable::{error, types};
use lastn::{Database, Error, ErrorKind, Result, Server};

use crate::display;

const DEFAULT_ADDRESS: &str = "127.0.0.1:9042";
/// The server inside this process has no other clients, so a query may take longer than usual. There is still
/// a limit, because a cancelled query keeps running in the server.
const LOCAL_QUERY_TIMEOUT: Duration = Duration::from_secs(60);
pub const PAGE_ROWS: u32 = 5000;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    /// The server [default: $LASTN_CONNECT, or 127.0.0.1:9042]
    #[arg(long, value_name = "HOST:PORT")]
    pub connect: Option<String>,
    /// Work on this directory, with no server [default: $LASTN_DATA_DIR]
    #[arg(long, value_name = "DIR", conflicts_with = "connect")]
    pub data_dir: Option<PathBuf>,
    /// The role to log in as
    #[arg(long, short, env = "LASTN_USER", value_name = "ROLE")]
    pub user: Option<String>,
    /// A file that holds its password [default: $LASTN_PASSWORD, or it is asked for]
    #[arg(long, env = "LASTN_PASSWORD_FILE", value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// Never a flag, since every user of the machine can read those.
    #[arg(skip = env::var("LASTN_PASSWORD").ok())]
    pub password: Option<String>,
    /// Use TLS, and trust the certificates in this PEM file
    #[arg(long, env = "LASTN_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// The zone of times that name none, such as Europe/Paris or +01:00 [default: the server's]
    #[arg(long, env = "LASTN_TIMEZONE", value_name = "ZONE", value_parser = parse_zone, allow_hyphen_values = true)]
    pub timezone: Option<TimeZone>,
    /// How long to wait for an answer.
    #[arg(skip)]
    pub timeout: Option<Duration>,
}

fn parse_zone(name: &str) -> Result<TimeZone, &'static str> {
    types::time::parse_zone(name).ok_or("expected a zone such as UTC, Europe/Paris or +01:00")
}

/// A connection, with what is needed to open it again and the settings for its statements.
pub struct Client {
    connection: Connection,
    pub address: String,
    pub options: ConnectOptions,
    pub zone: TimeZone,
    pub consistency: Consistency,
    /// Fields are dropped in order, so the connection closes before this server stops.
    _local: Option<LocalServer>,
}

/// Where the data is.
#[derive(Clone)]
pub enum DataLocation {
    Server(String),
    Directory(PathBuf),
}

/// A directory is shown by its canonical path, so that a migration's checkpoint matches from any working
/// directory.
impl Display for DataLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(address) => address.fmt(f),
            Self::Directory(path) => path.canonicalize().as_deref().unwrap_or(path).display().fmt(f),
        }
    }
}

impl ConnectionArgs {
    /// The location that a flag or a variable names. Either flag overrules both variables, and clap cannot
    /// express that.
    fn named_location(&self) -> Option<DataLocation> {
        let server =
            |host: String| DataLocation::Server(if host.contains(':') { host } else { host + ":9042" });
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        (self.connect.clone().map(server))
            .or_else(|| self.data_dir.clone().map(DataLocation::Directory))
            .or_else(|| variable("LASTN_CONNECT").map(server))
            .or_else(|| variable("LASTN_DATA_DIR").map(|path| DataLocation::Directory(path.into())))
    }

    pub fn location(&self) -> DataLocation {
        self.named_location().unwrap_or_else(|| DataLocation::Server(DEFAULT_ADDRESS.into()))
    }

    fn given_password(&self) -> Result<Option<String>> {
        let Some(file) = &self.password_file else { return Ok(self.password.clone()) };
        let text = std::fs::read_to_string(file).map_err(|cause| error::io("read", file, cause))?;
        Ok(Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into()))
    }

    /// Connects, and creates the data directory if it does not exist.
    pub fn open_or_create(&self) -> Result<Client> {
        let zone = self.timezone.clone().unwrap_or_else(TimeZone::system);
        let mut options = ConnectOptions { timeout: self.timeout, ..ConnectOptions::default() };
        let (address, local) = match self.location() {
            DataLocation::Server(address) => {
                options.login =
                    self.user.as_deref().map(|role| login(role, self.given_password()?)).transpose()?;
                options.tls_authorities = self.tls_ca.clone();
                (address, None)
            }
            DataLocation::Directory(path) => {
                // Other users of the machine can reach the port, so it needs a password that only this
                // process knows.
                let password = uuid::Uuid::new_v4().to_string();
                let local = LocalServer::start(&path, &zone, &password)?;
                options.login = Some(("lastn".into(), password));
                (local.server.address().to_string(), Some(local))
            }
        };
        let connection = Connection::open(&address, &options).map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::Io if self.named_location().is_none() => {
                    "\nStart a server with `lastn serve`, name one with --connect, or open a directory with --data-dir."
                }
                ErrorKind::Io if self.tls_ca.is_none() && error.to_string().starts_with("lost") => {
                    "; if it needs TLS, name the certificates to trust with --tls-ca"
                }
                _ => "",
            };
            with_message(&error, format_args!("{error}{advice}"))
        })?;
        let mut client =
            Client { connection, address, options, zone, consistency: Consistency::ONE, _local: local };
        if self.timezone.is_none() {
            client.zone = client.server_zone().unwrap_or(client.zone);
        }
        Ok(client)
    }

    /// Connects, and fails if the data directory does not exist.
    pub fn open(&self) -> Result<Client> {
        match self.location() {
            DataLocation::Directory(path) if !path.is_dir() => {
                Err(error::config(format_args!("there is no data directory at {}", path.display())))
            }
            _ => self.open_or_create(),
        }
    }
}

/// An error of the same kind, with another message.
pub fn with_message(error: &Error, message: impl Display) -> Error {
    error::new(error.kind(), message)
}

/// The role and its password. If no password is given, it is asked for on the terminal.
pub fn login(role: &str, password: Option<String>) -> Result<(String, String)> {
    if password.is_none() && !io::stdin().is_terminal() {
        return Err(error::config(format_args!(
            "{role} needs a password, and there is no terminal to ask for it on"
        )));
    }
    let asked = || {
        ask_password(role).map_err(|cause| error::io("read a password from", "the terminal".as_ref(), cause))
    };
    Ok((role.into(), password.map_or_else(asked, Ok)?))
}

/// Asks on standard error, and reads without echo from the terminal that is standard input.
fn ask_password(role: &str) -> io::Result<String> {
    // `rpassword` opens the terminal by name. After `sudo -u`, only `/dev/tty` may be opened, but that name
    // stands for standard input only if it is the controlling terminal.
    let is_controlling = rustix::termios::tcgetsid(io::stdin()).is_ok();
    let terminal = if is_controlling { "/dev/tty" } else { "/dev/stdin" };
    let mut stderr = io::stderr();
    let config = rpassword::ConfigBuilder::new().input_file_path(terminal).output_writer(&mut stderr).build();
    rpassword::prompt_password_with_config(format_args!("Password for {}: ", display::escape(role)), config)
}

impl Client {
    pub fn reconnect(&mut self) -> Result<()> {
        self.connection = Connection::open(&self.address, &self.options)?;
        Ok(())
    }

    pub fn parameters(&self) -> Parameters<'static> {
        Parameters { consistency: self.consistency, ..Parameters::default() }
    }

    pub fn each_page(&mut self, query: &str, mut take: impl FnMut(&Reply) -> Result<()>) -> Result<()> {
        let mut state = None;
        loop {
            let parameters = Parameters {
                page_size: Some(PAGE_ROWS),
                paging_state: state.as_deref(),
                ..self.parameters()
            };
            let reply = self.connection.query(query, parameters)?;
            take(&reply)?;
            state = reply.paging_state().map(Vec::from);
            if state.is_none() {
                return Ok(());
            }
        }
    }

    /// Maps every row of a query and collects the results in memory, so the query must be a small one.
    pub fn select<T>(&mut self, query: &str, mut read: impl FnMut(Row) -> T) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.each_page(query, |reply| {
            items.extend(reply.rows().map(|values| read(Row(&values))));
            Ok(())
        })?;
        Ok(items)
    }

    /// The zone in which the server reads a time that names none. Cassandra does not report one.
    fn server_zone(&mut self) -> Option<TimeZone> {
        let query = "SELECT value FROM system_views.settings WHERE name = 'timezone'";
        types::time::parse_zone(self.select(query, |row| row.text(0)).ok()?.first()?)
    }

    /// Whether the server is lastn, and not Cassandra.
    pub fn is_lastn(&mut self) -> bool {
        self.prepare("SELECT sstable FROM system_views.catalog").is_ok()
    }
}

impl Deref for Client {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}

/// A row of a query whose column types are known.
#[derive(Clone, Copy)]
pub struct Row<'a>(pub &'a [Option<&'a [u8]>]);

impl<'a> Row<'a> {
    pub fn bytes(self, index: usize) -> Option<&'a [u8]> {
        *self.0.get(index)?
    }

    /// The column as text. Null gives an empty string.
    pub fn text(self, index: usize) -> String {
        String::from_utf8_lossy(self.bytes(index).unwrap_or_default()).into_owned()
    }

    pub fn integer(self, index: usize) -> Option<i64> {
        types::integer(self.bytes(index)?)
    }
}

/// Serves a directory to this process.
struct LocalServer {
    server: Server,
    database: Database,
}

impl LocalServer {
    fn start(directory: &Path, zone: &TimeZone, password: &str) -> Result<Self> {
        let settings =
            Settings { timezone: zone.clone(), query_timeout: LOCAL_QUERY_TIMEOUT, ..Settings::default() };
        let options = EngineOptions { is_tool: true, ..EngineOptions::default() };
        let database = session::open_with(directory, Env::real(), options, settings)?;
        let config =
            Config { private_password: Some(password.into()), ..Config::new(([127, 0, 0, 1], 0).into()) };
        Ok(Self { server: server::start(&database, config)?, database })
    }
}

impl Drop for LocalServer {
    /// Brings the rollups up to date and flushes the memtables, so that the next command finds nothing left to do.
    /// If that fails, the log still has every write.
    fn drop(&mut self) {
        let store = session::store(&self.database);
        if let Err(error) = store.catch_up_rollups().and(store.engine().drain()) {
            display::warn(error);
        }
    }
}
