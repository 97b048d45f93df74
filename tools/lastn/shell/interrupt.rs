//! Ctrl-C while a statement runs: it breaks the connection, which is the protocol's only way to cancel.

use std::sync::Arc;
use std::{io, thread};

use lastn::unstable::client::Interrupter;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

/// Holds the connection of the running statement until Ctrl-C takes it.
pub struct Interrupts(Arc<Mutex<Option<Interrupter>>>);

impl Interrupts {
    pub fn catch() -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut signals = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
        let running = Arc::<Mutex<Option<Interrupter>>>::default();
        let shared = Arc::clone(&running);
        thread::spawn(move || {
            while runtime.block_on(signals.recv()).is_some() {
                shared.lock().take().inspect(Interrupter::interrupt);
            }
        });
        Ok(Self(running))
    }

    /// Gives the work's outcome, and whether Ctrl-C broke the connection meanwhile.
    pub fn during<T>(&self, connection: Interrupter, work: impl FnOnce() -> T) -> (T, bool) {
        *self.0.lock() = Some(connection);
        let outcome = work();
        (outcome, self.0.lock().take().is_none())
    }
}
