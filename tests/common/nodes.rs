//! A cluster in this process. Its nodes talk over real sockets, and share a simulated clock, broker and bucket.
#![allow(dead_code, reason = "each test binary uses a part")]

#[path = "broker.rs"]
mod broker;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use lastn::unstable::cluster::{ClusterOptions, Introduction, Participant, Ring};
use lastn::unstable::env::{DirectoryBucket, Env, SimClock, SimDisk};
use lastn::unstable::server::{self, Config, Server};
use lastn::unstable::session::{self, Settings, Store};
use lastn::unstable::storage::{ArchiveOptions, ArchiveRole, EngineOptions};
use lastn::{Database, Result};

pub use self::broker::MemoryBroker;

pub const SHARDS: u16 = 8;

/// What nodes start with. A test may change it between their starts.
pub struct Site {
    pub clock: Arc<SimClock>,
    pub broker: MemoryBroker,
    pub bucket: SimDisk,
    pub options: EngineOptions,
    pub settings: Settings,
    pub config: Config,
}

/// Dropping it is a crash, and its disk is lost.
pub struct Node {
    pub server: Server,
    pub database: Database,
    pub disk: SimDisk,
}

impl Site {
    pub fn new(clock: Arc<SimClock>, options: EngineOptions) -> Self {
        let bucket = SimDisk::default();
        let directory = Arc::new(DirectoryBucket::new(Arc::new(bucket.clone()), Path::new("/bucket")));
        let archive = ArchiveOptions {
            publish_interval: Duration::from_secs(300),
            ..ArchiveOptions::new(directory, ArchiveRole::Writer)
        };
        Self {
            clock,
            broker: MemoryBroker::default(),
            bucket,
            options: EngineOptions { archive: Some(archive), ..options },
            settings: Settings { timezone: TimeZone::UTC, ..Settings::default() },
            config: Config { threads: 1, ..Config::new(([127, 0, 0, 1], 0).into()) },
        }
    }

    pub fn env(&self, disk: &SimDisk) -> Env {
        Env { disk: Arc::new(disk.clone()), clock: self.clock.clone() }
    }

    pub fn try_node(&self) -> Result<Node> {
        self.try_node_at(|address| address)
    }

    /// `advertise` turns the node's own address into the one that the others call.
    pub fn try_node_at(&self, advertise: impl FnOnce(SocketAddr) -> SocketAddr) -> Result<Node> {
        let (broker, disk) = (Arc::new(self.broker.clone()), SimDisk::default());
        let cluster = ClusterOptions { name: "test".into(), broker, ring: Some(Ring::new(SHARDS)?) };
        let (options, settings) = (self.options.clone(), self.settings.clone());
        let database =
            session::open_in_cluster(Path::new("/data"), self.env(&disk), options, settings, &cluster)?;
        let node = Node { server: server::start(&database, self.config.clone())?, database, disk };
        node.participant().join(Introduction {
            address: advertise(node.address()),
            uses_tls: self.config.tls.is_some(),
            data_center: self.settings.data_center.clone(),
            streams: Vec::new(),
        })?;
        Ok(node)
    }

    pub fn nodes(&self, count: usize) -> Vec<Node> {
        let nodes = Vec::from_iter((0..count).map(|_| self.try_node().unwrap()));
        self.settle(&nodes, Duration::ZERO);
        nodes
    }

    /// Returns when all shards are served. The clock moves by `step` at each look, since a node that takes a shard from
    /// one that has crashed waits by it.
    pub fn settle(&self, nodes: &[Node], step: Duration) {
        let began = Instant::now();
        while !nodes.iter().all(|node| node.participant().is_settled()) {
            assert!(began.elapsed() < Duration::from_secs(60), "the cluster never settled");
            self.clock.advance(step);
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Node {
    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    pub fn store(&self) -> &Store {
        session::store(&self.database)
    }

    /// Why its health check fails, if it does.
    pub fn failure(&self) -> Option<String> {
        self.participant().cluster.metrics().engines.failure
    }

    pub fn participant(&self) -> &Participant {
        self.store().participant().unwrap()
    }
}
