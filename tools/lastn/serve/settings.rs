//! The server's settings. A flag overrides a `LASTN_*` variable, which overrides the TOML file.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches, Parser, ValueEnum};
use jiff::tz::TimeZone;
use lastn::unstable::server::{Config, Limits, TlsFiles};
use lastn::unstable::storage::{EngineOptions, SyncMode};
use lastn::unstable::stream::StreamConfig;
use lastn::unstable::{error, session};
use lastn::{Error, Result};

use super::archive::ArchiveSettings;
use super::cluster::{self, ClusterSettings};
use super::units::{address, size, time};

const SECRETS_HELP: &str = "\
Secrets are not flags, since every user of the machine can read those. Give them as variables, or in the file:
  [env: LASTN_ADMIN_PASSWORD]        Requires a log-in, and creates the admin role with it if that is missing
  [env: LASTN_S3_SECRET_ACCESS_KEY]  The secret of the key for the bucket
  [env: LASTN_S3_SESSION_TOKEN]      The token of a temporary key";

#[derive(Parser)]
#[command(no_binary_name = true)]
pub struct Settings {
    /// A TOML file of these settings, named as the flags are but with underscores
    #[arg(long, env = "LASTN_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the data is kept; created if missing
    #[arg(long, env = "LASTN_DATA_DIR", value_name = "DIR", default_value = "lastn-data")]
    pub data_dir: PathBuf,
    /// The address for clients; port 0 picks a free one
    #[arg(long, env = "LASTN_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:9042", value_parser = address)]
    listen: SocketAddr,
    /// The address that drivers and other nodes are told, if a proxy or a container's network hides the real one
    #[arg(long, env = "LASTN_ADVERTISE", value_name = "HOST:PORT", value_parser = address)]
    advertise: Option<SocketAddr>,
    /// Serves queries, ingest, tails and the console over HTTP, as on 127.0.0.1:9043
    #[arg(long, env = "LASTN_HTTP_LISTEN", value_name = "HOST:PORT", value_parser = address)]
    http_listen: Option<SocketAddr>,
    /// The names by which HTTP's clients know this server, apart from localhost and its addresses
    #[arg(long, env = "LASTN_HTTP_HOSTS", value_name = "A,B")]
    http_hosts: Option<String>,
    /// A file of CQL to run at each start, before clients can connect
    #[arg(long, env = "LASTN_INIT", value_name = "FILE")]
    pub init: Option<PathBuf>,
    /// When a write is acknowledged
    #[arg(long, env = "LASTN_SYNC", default_value = "group")]
    sync: Sync,
    /// The zone of a time that names none, such as UTC or Europe/Paris [default: the machine's]
    #[arg(long, env = "LASTN_TIMEZONE", value_name = "ZONE", value_parser = TimeZone::get)]
    timezone: Option<TimeZone>,
    /// The cluster name that the clients of a single node are told
    #[arg(long, env = "LASTN_CLUSTER_NAME", value_name = "NAME", default_value = "lastn")]
    cluster_name: String,
    /// The data center that clients are told
    #[arg(long, env = "LASTN_DATA_CENTER", value_name = "NAME", default_value = "datacenter1")]
    data_center: String,

    #[arg(skip)]
    pub admin_password: Option<String>,
    /// The name of the admin role
    #[arg(
        help_heading = "Access",
        long,
        env = "LASTN_ADMIN_USER",
        value_name = "NAME",
        default_value = "admin"
    )]
    pub admin_user: String,
    /// Requires a log-in, with the roles that exist. The store remembers it
    #[arg(help_heading = "Access", long, env = "LASTN_REQUIRE_LOGIN", value_parser = BoolishValueParser::new())]
    require_login: bool,
    /// Makes the store forget that it requires a log-in
    #[arg(help_heading = "Access", long)]
    pub disable_login: bool,
    /// Allows an address other than loopback with no log-in
    #[arg(help_heading = "Access", long, env = "LASTN_ALLOW_REMOTE_WITHOUT_LOGIN", value_parser = BoolishValueParser::new())]
    allow_remote_without_login: bool,
    /// Turns TLS on: the certificate chain, in PEM form
    #[arg(help_heading = "Access", long, env = "LASTN_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM form
    #[arg(help_heading = "Access", long, env = "LASTN_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Memory for writes that are not yet in SSTables
    #[arg(help_heading = "Limits", long, env = "LASTN_MEMTABLE_SIZE", value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    memtable_size: usize,
    /// Memory for blocks and index pages
    #[arg(help_heading = "Limits", long, env = "LASTN_CACHE_SIZE", value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    cache_size: usize,
    /// Memory that all running requests and the buffers of connections share
    #[arg(help_heading = "Limits", long, env = "LASTN_QUERY_MEMORY", value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    query_memory: usize,
    /// Disk space for the writes that tails have yet to read
    #[arg(help_heading = "Limits", long, env = "LASTN_TAIL_LOG_SIZE", value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    tail_log_size: usize,
    /// Threads that serve connections [default: one for each core]
    #[arg(help_heading = "Limits", long, env = "LASTN_THREADS", value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Connections at once
    #[arg(
        help_heading = "Limits",
        long,
        env = "LASTN_MAX_CONNECTIONS",
        value_name = "N",
        default_value = "10000"
    )]
    max_connections: NonZeroUsize,
    /// The longest request, both as sent and decompressed
    #[arg(help_heading = "Limits", long, env = "LASTN_MAX_FRAME_SIZE", value_name = "SIZE", default_value = "16MiB", value_parser = size)]
    max_frame_size: usize,
    /// How long one page of a query may take
    #[arg(help_heading = "Limits", long, env = "LASTN_QUERY_TIMEOUT", value_name = "TIME", default_value = "10s", value_parser = time)]
    query_timeout: Duration,
    /// How long to wait for a client that stops in a log-in, in a request or in reading its answers
    #[arg(help_heading = "Limits", long, env = "LASTN_STALL_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = time)]
    stall_timeout: Duration,

    /// Serves /metrics and /health over HTTP
    #[arg(help_heading = "Monitoring", long, env = "LASTN_METRICS_LISTEN", value_name = "HOST:PORT", value_parser = address)]
    metrics_listen: Option<SocketAddr>,
    /// Logs queries that take longer
    #[arg(help_heading = "Monitoring", long, env = "LASTN_SLOW_QUERY", value_name = "TIME", default_value = "500ms", value_parser = time)]
    slow_query: Duration,
    /// error, warn, info, debug or trace
    #[arg(
        help_heading = "Monitoring",
        long,
        env = "LASTN_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    pub log_level: tracing::Level,

    #[command(flatten)]
    pub archive: ArchiveSettings,
    #[command(flatten)]
    pub cluster: ClusterSettings,

    /// Only the file can give these.
    #[arg(skip)]
    pub streams: Vec<StreamConfig>,
    #[arg(skip)]
    shown: Vec<(String, Option<String>)>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Sync {
    /// After an fsync, shared with its neighbours: survives a power cut
    Group,
    /// Once the operating system has it: survives a crash of lastn
    Periodic,
}

impl Settings {
    /// Secrets are no flags, so they are not among the settings that this lists for `system_views.settings`.
    fn from_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let value = |name: &str| {
            let text = matches.get_raw(name)?.next_back()?.to_string_lossy();
            // An address can have a user and a password before its host.
            Some(match text.split_once("://").zip(text.rsplit_once('@')) {
                Some(((scheme, _), (_, host))) => format!("{scheme}://…@{host}"),
                None => text.into_owned(),
            })
        };
        let command = Self::command();
        let names = command.get_arguments().map(|arg| arg.get_id().as_str()).filter(|name| *name != "config");
        let settings = Self::from_arg_matches(matches)?;
        let interval = settings.archive.publish_interval(settings.cluster.cluster.is_some());
        let default = |name| (name == "publish_interval").then(|| format!("{}s", interval.as_secs()));
        let shown = names.map(|name| (name.to_owned(), value(name).or_else(|| default(name)))).collect();
        Ok(Self { shown, ..settings })
    }

    /// The settings that cannot be flags, each with its name in the file.
    fn secrets(&mut self) -> [(&'static str, &mut Option<String>); 3] {
        [
            ("admin_password", &mut self.admin_password),
            ("s3_secret_access_key", &mut self.archive.s3.s3_secret_access_key),
            ("s3_session_token", &mut self.archive.s3.s3_session_token),
        ]
    }

    pub fn memory_bytes(&self) -> usize {
        self.memtable_size.saturating_add(self.cache_size).saturating_add(self.query_memory)
    }

    pub fn engine(&self) -> Result<EngineOptions> {
        let sync = match self.sync {
            Sync::Group => SyncMode::Group,
            Sync::Periodic => SyncMode::Periodic,
        };
        Ok(EngineOptions {
            sync,
            archive: self.archive.options(self.cluster.cluster.is_some())?,
            memtable_bytes: self.memtable_size,
            cache_bytes: self.cache_size,
            tail_log_bytes: self.tail_log_size as u64,
            ..Default::default()
        })
    }

    pub fn session(&self) -> session::Settings {
        session::Settings {
            cluster_name: self.cluster.cluster.as_ref().unwrap_or(&self.cluster_name).clone(),
            data_center: self.data_center.clone(),
            timezone: self.timezone.clone().unwrap_or_else(TimeZone::system),
            query_timeout: self.query_timeout,
            query_memory_bytes: self.query_memory,
            slow_query: self.slow_query,
            shown: self.shown.clone(),
        }
    }

    pub fn server(&self) -> Config {
        let defaults = Config::new(self.listen);
        let tls = self.tls_cert.clone().zip(self.tls_key.clone());
        Config {
            advertise: self.advertise,
            metrics_listen: self.metrics_listen,
            http_listen: self.http_listen,
            http_hosts: self
                .http_hosts
                .iter()
                .flat_map(|all| all.split(','))
                .map(|name| name.trim().into())
                .collect(),
            require_login: self.require_login || self.admin_password.is_some(),
            allow_remote_without_login: self.allow_remote_without_login,
            tls: tls.map(|(certificates, key)| TlsFiles { certificates, key }),
            threads: self.threads.map_or(defaults.threads, usize::from),
            limits: Limits {
                connections: self.max_connections.into(),
                frame_bytes: self.max_frame_size,
                stall: self.stall_timeout,
                ..defaults.limits
            },
            ..defaults
        }
    }
}

/// The command line before it becomes `Settings`. It still tells where each value came from, which is needed
/// because the file overrides a default, but not a flag or a variable.
#[derive(Clone)]
pub struct Args(ArgMatches);

impl Args {
    pub(super) fn resolve(&self) -> Result<Settings> {
        let mut settings = match self.0.get_one::<PathBuf>("config") {
            Some(file) => self.with_file(file)?,
            None => Settings::from_matches(&self.0).map_err(error::config)?,
        };
        for (name, secret) in settings.secrets() {
            let variable = format!("LASTN_{}", name.to_uppercase());
            if let Some(value) = std::env::var_os(&variable) {
                let not_text = |_| error::config(format_args!("{variable} is not UTF-8"));
                *secret = Some(value.into_string().map_err(not_text)?);
            }
        }
        if settings.admin_password.as_deref() == Some("") {
            return Err(error::config("the admin password is empty"));
        }
        if settings.disable_login && settings.server().require_login {
            return Err(error::config("--disable-login contradicts require_login and admin_password"));
        }
        if settings.tls_cert.is_some() != settings.tls_key.is_some() {
            return Err(error::config("TLS needs both --tls-cert and --tls-key"));
        }
        if settings.cluster.cluster.is_some() {
            cluster::check_address(settings.listen, settings.advertise)?;
            if matches!(settings.sync, Sync::Periodic) {
                return Err(error::config(
                    "a cluster acknowledges a write once Kafka has it; leave --sync out",
                ));
            }
        }
        Ok(settings)
    }

    /// Writes each setting as a flag and parses them all again, so that the file is checked just as flags are.
    fn with_file(&self, file: &Path) -> Result<Settings> {
        let fault = |problem: &dyn std::fmt::Display| -> Error {
            error::config(format_args!("{}: {problem}", file.display()))
        };
        let text = std::fs::read_to_string(file).map_err(|cause| error::io("read", file, cause))?;
        // The error's own text would quote the line, which may hold the password.
        let mut table: toml::Table = text.parse().map_err(|cause: toml::de::Error| {
            let before = cause.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            fault(&format_args!("line {}: {}", before.split('\n').count(), cause.message()))
        })?;

        let streams = super::streams::parse(table.remove("stream")).map_err(|problem| fault(&problem))?;
        let kafka_client = super::streams::client_settings(table.remove("kafka_client"), "kafka_client");
        let kafka_client = kafka_client.map_err(|problem| fault(&problem))?;
        let command = Settings::command();
        let settable = || command.get_arguments().filter(|arg| arg.get_id() != "config");
        let mut flags = Vec::new();
        for arg in settable() {
            let name = arg.get_id().as_str();
            // A flag with no variable is an act for one start, which must not be repeated by accident.
            if arg.get_env().is_none() && table.contains_key(name) {
                return Err(fault(&format_args!("{name} can only be a flag, for the start that needs it")));
            }
            let value = match (table.remove(name), self.0.value_source(name)) {
                (_, Some(ValueSource::CommandLine)) => {
                    self.0.get_raw(name).and_then(Iterator::last).map(OsString::from)
                }
                (None, _) | (_, Some(ValueSource::EnvVariable)) => None,
                (Some(toml::Value::String(text)), _) => Some(text.into()),
                (Some(toml::Value::Array(_) | toml::Value::Table(_)), _) => {
                    return Err(fault(&format_args!("{name} takes a single value")));
                }
                (Some(other), _) => Some(other.to_string().into()),
            };
            if let Some(value) = value {
                flags.push(OsString::from_iter([format!("--{}=", name.replace('_', "-")).into(), value]));
            }
        }
        // A switch takes no value as a flag, but has one in the file.
        let switching = command.clone().mut_args(|arg| {
            if arg.get_action().takes_values() {
                arg
            } else {
                arg.action(ArgAction::Set).default_value("false")
            }
        });
        let parsed =
            switching.try_get_matches_from(flags).and_then(|matches| Settings::from_matches(&matches));
        let mut settings = parsed.map_err(|cause| {
            fault(&cause.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "))
        })?;
        for (name, secret) in settings.secrets() {
            *secret = match table.remove(name) {
                Some(toml::Value::String(text)) => Some(text),
                Some(toml::Value::Integer(number)) => Some(number.to_string()),
                Some(_) => return Err(fault(&format_args!("{name} takes text in quotes"))),
                None => None,
            };
        }
        if let Some(unknown) = table.keys().next() {
            let names =
                settable().map(|arg| arg.get_id().as_str()).chain(settings.secrets().map(|(name, _)| name));
            let nearest = names.min_by_key(|name| strsim::levenshtein(name, unknown));
            return Err(fault(&format_args!(
                "{unknown} is not a setting; the nearest is {}",
                nearest.unwrap_or_default()
            )));
        }
        settings.cluster.kafka_client = kafka_client;
        Ok(Settings { streams, ..settings })
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = matches.clone();
        Ok(())
    }
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        command.args(Settings::command().get_arguments()).after_help(SECRETS_HELP)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
