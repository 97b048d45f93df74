//! `lastn serve` runs the server until a signal stops it.

mod allocator;
mod archive;
mod cluster;
mod init;
mod settings;
mod streams;
mod units;

use std::io::{self, Write};

use lastn::unstable::cluster::Introduction;
use lastn::unstable::env::Env;
use lastn::unstable::{error, server, session, storage, stream};
use lastn::{ErrorKind, Result};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::init::InitFile;
pub use self::settings::Args;
use crate::display::takes_colour;
use crate::signals::SignalListener;

pub fn run(args: Args) -> Result<()> {
    let settings = args.resolve()?;
    let config = settings.server();
    // Opening may take over an archive, which a start that is bound to fail must not do.
    config.check()?;
    let mut init = settings.init.as_deref().map(InitFile::read).transpose()?;
    // Only a store that exists can remember that it requires a log-in.
    let is_kept_elsewhere = settings.archive.is_follower() || settings.cluster.cluster.is_some();
    let exists = is_kept_elsewhere || settings.data_dir.join(storage::MANIFEST_FILE).exists();
    if settings.disable_login || !exists {
        config.check_exposure()?;
    }
    let logger = tracing_subscriber::fmt().with_max_level(settings.log_level).with_target(false);
    let logger = logger.with_writer(io::stderr).with_ansi(takes_colour(&io::stderr())).finish();
    // The S3 client reports each of its retries, and lastn reports the failure that they end in.
    let levels = Targets::new().with_default(settings.log_level).with_target("object_store", Level::WARN);
    // Failure means that the command has set up a log already.
    let _ = logger.with(levels).try_init();
    server::log_panics();
    allocator::hold_to(settings.memory_bytes());

    let (directory, engine) = (&settings.data_dir, settings.engine()?);
    let database = match settings.cluster.options()? {
        Some(cluster) => {
            session::open_in_cluster(directory, Env::real(), engine, settings.session(), &cluster)?
        }
        None => session::open_with(directory, Env::real(), engine, settings.session())?,
    };
    let store = session::store(&database);
    if let Some(password) = &settings.admin_password {
        store.ensure_superuser(&settings.admin_user, password)?;
    }
    if settings.disable_login {
        store.set_requires_login(false)?;
    }
    let streams = if settings.archive.is_follower() { &[] } else { &settings.streams[..] };
    let (advertise, uses_tls) = (config.advertise, config.tls.is_some());
    // In a cluster the file may write to any shard, so it runs once other nodes are served, and clients wait meanwhile.
    init.take_if(|_| store.cluster().is_none()).map(|file| file.run(&database)).transpose()?;
    let server = server::start(&database, server::Config { holds_clients: init.is_some(), ..config })?;
    if let Some(participant) = store.participant() {
        let introduction = Introduction {
            address: advertise.unwrap_or(server.address()),
            uses_tls,
            data_center: store.settings().data_center.clone(),
            streams: streams.iter().map(|stream| stream.name.clone()).collect(),
        };
        cluster::join(participant, introduction)?;
    }
    init.map(|file| file.run(&database)).transpose()?;
    let mut stop_signal =
        SignalListener::interrupt_or_terminate().map_err(|cause| error::new(ErrorKind::Io, cause))?;
    let streams = stream::start(&database, streams)?;
    server::let_clients_in(&server)?;
    let scheme = if uses_tls { "https" } else { "http" };
    let mut announcement = format!("lastn is listening on {}\n", server.address());
    if let Some(address) = server::metrics_address(&server) {
        announcement += &format!("Metrics are at http://{address}/metrics\n");
    }
    if let Some(address) = server::http_address(&server) {
        announcement += &format!("The console is at {scheme}://{address}/\n");
    }
    // The server is of use even if nobody reads its output.
    let _ = io::stdout().write_all(announcement.as_bytes());

    stop_signal.wait();
    tracing::info!("stopping: answering the requests in flight, then flushing");
    streams.stop();
    store.participant().inspect(|participant| participant.leave());
    server.stop();
    store.engine().drain()
}
