//! Runs each stream on two threads. One drives the pump, and opens a new one after any failure. The other
//! polls the topic's end offsets, so that the reported lag stays true even while the first is blocked.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::kafka::{KafkaTopic, MetadataClient};
use super::{Pump, StopSignal, StreamConfig, Streams};
use crate::env;
use crate::error::{self, ErrorKind, Result};
use crate::query::StreamStatus;
use crate::session::{self, Database};

const POLL_WAIT: Duration = Duration::from_millis(100);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// This is longer than the log takes to sync on its own, so a commit seldom waits for the disk.
const COMMIT_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

impl StopSignal {
    /// Sleeps for `time`. Returns false, without waiting further, if a stop is asked for.
    fn sleep(&self, time: Duration) -> bool {
        let mut is_asked = self.is_asked.lock();
        self.asked.wait_while_for(&mut is_asked, |is_asked| !*is_asked, time);
        !*is_asked
    }
}

struct Worker {
    database: Database,
    config: StreamConfig,
    metadata_client: Arc<MetadataClient>,
    status: Arc<Mutex<StreamStatus>>,
    stop: Arc<StopSignal>,
}

pub fn start(database: &Database, configs: &[StreamConfig]) -> Result<Streams> {
    let mut streams = Streams::default();
    let metadata_clients = configs.iter().map(MetadataClient::new).collect::<Result<Vec<_>>>()?;
    for (config, metadata_client) in configs.iter().cloned().zip(metadata_clients.into_iter().map(Arc::new)) {
        let status = Arc::new(Mutex::new(config.status()));
        session::store(database).streams().lock().push(status.clone());
        let worker = Arc::new(Worker {
            database: database.clone(),
            config,
            metadata_client,
            status,
            stop: streams.stop.clone(),
        });
        for (name, job) in [("lastn-stream", Worker::run as fn(&Worker)), ("lastn-lag", Worker::watch)] {
            let worker = worker.clone();
            streams.threads.push(env::spawn(name, move || job(&worker))?);
        }
    }
    Ok(streams)
}

impl Worker {
    fn run(&self) {
        loop {
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| self.pump()));
            if let Err(failure) = outcome.unwrap_or_else(|_| Err(error::new(ErrorKind::Internal, "a panic")))
            {
                let failure = failure.to_string();
                if self.status.lock().failure.replace(failure.clone()).as_ref() != Some(&failure) {
                    tracing::error!("stream {} has stopped, and is tried again: {failure}", self.config.name);
                }
            }
            if !self.stop.sleep(RETRY_PAUSE) {
                return;
            }
        }
    }

    /// Runs until a stop or a failure, or until a partition passes to another node.
    fn pump(&self) -> Result<()> {
        let connect = || KafkaTopic::new(&self.config, self.metadata_client.clone());
        let mut pump = Pump::open(&self.database, &self.config, self.status.clone(), connect)?;
        let (mut admit_at, mut commit_at) = (Instant::now(), Instant::now() + COMMIT_INTERVAL);
        while !*self.stop.is_asked.lock() && !pump.has_lost_partitions() {
            if Instant::now() >= admit_at {
                // In an outage, asking for metadata would block the partitions that can still be read.
                if pump.has_unread_partitions() && self.status.lock().outage.is_none() {
                    pump.admit()?;
                }
                admit_at = Instant::now() + WATCH_INTERVAL;
            }
            pump.transfer(POLL_WAIT)?;
            if Instant::now() >= commit_at {
                pump.commit()?;
                commit_at = Instant::now() + COMMIT_INTERVAL;
                if self.status.lock().failure.take().is_some() {
                    tracing::info!("stream {} runs again", self.config.name);
                }
            }
        }
        // The second call commits what the first has noted.
        pump.commit().and_then(|()| pump.commit())
    }

    /// Keeps the end offsets and the outage in the stream's status up to date, until a stop.
    fn watch(&self) {
        loop {
            let (extents, name) =
                (self.metadata_client.describe().map(|(_, extents)| extents), &self.config.name);
            let mut status = self.status.lock();
            match (&extents, &status.outage) {
                (Err(outage), None) => tracing::warn!("stream {name} waits for Kafka: {outage}"),
                (Ok(_), Some(_)) => tracing::info!("stream {name} has reached Kafka"),
                _ => {}
            }
            status.outage = extents.as_ref().err().cloned();
            let ends = extents.into_iter().flatten().filter_map(|(at, extent)| Some((at, extent?.end)));
            status.end_offsets.extend(ends);
            drop(status);
            if !self.stop.sleep(WATCH_INTERVAL) {
                return;
            }
        }
    }
}
