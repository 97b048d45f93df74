//! `lastn serve` runs the server until a signal stops it.

mod allocator;
mod archive;
mod init;
mod settings;
mod streams;
mod units;

use std::io::{self, Write};

use lastn::unstable::env::Env;
use lastn::unstable::{error, server, session, storage, stream};
use lastn::{ErrorKind, Result};

use self::init::InitFile;
pub use self::settings::Args;
use crate::display::takes_colour;
use crate::signals::SignalListener;

pub fn run(args: Args) -> Result<()> {
    let settings = args.resolve()?;
    let config = settings.server();
    // Opening may take over an archive, which a start that is bound to fail must not do.
    config.check()?;
    let init = settings.init.as_deref().map(InitFile::read).transpose()?;
    // Only a store that exists can remember that it requires a log-in.
    let exists = settings.archive.is_follower() || settings.data_dir.join(storage::MANIFEST_FILE).exists();
    if settings.disable_login || !exists {
        config.check_exposure()?;
    }
    let logger = tracing_subscriber::fmt().with_max_level(settings.log_level).with_target(false);
    // Failure means that the command has set up a log already.
    let _ = logger.with_writer(io::stderr).with_ansi(takes_colour(&io::stderr())).try_init();
    server::log_panics();
    allocator::hold_to(settings.memory_bytes());

    let database =
        session::open_with(&settings.data_dir, Env::real(), settings.engine()?, settings.session())?;
    let store = session::store(&database);
    if let Some(password) = &settings.admin_password {
        store.ensure_superuser(&settings.admin_user, password)?;
    }
    if settings.disable_login {
        store.set_requires_login(false)?;
    }
    init.map(|file| file.run(&database)).transpose()?;
    let mut stop_signal =
        SignalListener::interrupt_or_terminate().map_err(|cause| error::new(ErrorKind::Io, cause))?;
    let streams = if settings.archive.is_follower() { &[] } else { &settings.streams[..] };
    let streams = stream::start(&database, streams)?;
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    let server = server::start(&database, config)?;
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
    server.stop();
    streams.stop();
    store.engine().drain()
}
