//! Starts a node of a cluster, and runs its threads: one sends the shards' logs, and one follows the control topic.
//!
//! A node first *connects*, which gives it the schema. Once its server listens it *joins*, and is assigned shards.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_utils::sync::Parker;
use parking_lot::Mutex;
use tokio::runtime::Runtime;

use super::Cluster;
use super::broker::{Broker, RECORD_BYTES_MAX};
use super::control::{Control, Follower, Notice};
use super::cuts::PauseDetector;
use super::founding::{self, Charter, Founding};
use super::keeper::{Assignments, Keeper};
use super::log::Host;
use super::members::Member;
use super::peer::{Credentials, Dialer};
use super::ring::Ring;
use super::sender::send_logs;
use crate::env::{self, Env};
use crate::error::{self, ErrorKind, Result};
use crate::storage::{CLUSTER_DIRECTORY, Engine, EngineGroup, EngineOptions, MANIFEST_FILE};

const PATIENCE: Duration = Duration::from_secs(5);
const START_TIMEOUT: Duration = Duration::from_secs(30);
const KAFKA_START_TIME: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(50);
const RUNTIME_THREADS_MAX: usize = 4;

#[derive(Clone)]
pub struct ClusterOptions {
    pub name: String,
    pub broker: Arc<dyn Broker>,
    /// The shards of a new cluster. If it is given, one that exists must have as many.
    pub ring: Option<Ring>,
}

/// What a node tells the others when it joins.
pub struct Introduction {
    pub address: SocketAddr,
    pub uses_tls: bool,
    pub data_center: String,
    pub streams: Vec<String>,
}

/// A node's part in a cluster. Dropping it without [`Self::leave`] is like a crash.
pub struct Participant {
    pub cluster: Arc<Cluster>,
    keeper: Arc<Keeper>,
    group: Mutex<Option<Box<dyn Send + Sync>>>,
    is_stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
    runtime: Option<Runtime>,
}

impl Participant {
    /// Finds the cluster in Kafka and the bucket, or founds it. Returns the node's home engine too.
    pub fn connect(
        env: Env,
        directory: &Path,
        options: EngineOptions,
        cluster: &ClusterOptions,
        write_timeout: Duration,
    ) -> Result<(Self, Arc<Engine>)> {
        if env.disk.open(&directory.join(MANIFEST_FILE)).is_ok() {
            return Err(error::config(format_args!(
                "{0} holds a single node's store. Give the node a new --data-dir; to put the store's data into a new \
                 cluster, first run `lastn convert {0} --archive URL`",
                directory.display()
            )));
        }
        let directory = directory.join(CLUSTER_DIRECTORY);
        let home = Arc::new(Engine::open_home(env.clone(), &directory.join("home"), &options)?);
        let (control, mut follower) = Control::new(cluster.broker.clone(), env.clock.clone());
        let (founding, charter, copies, engines) =
            find(&env, &directory, &options, cluster, (&control, &mut follower))?;
        home.replace_schema(&control.schema())?;

        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(RUNTIME_THREADS_MAX);
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.thread_name("lastn-cluster").worker_threads(workers).enable_all().build();
        let runtime = runtime
            .map_err(|cause| error::new(ErrorKind::Io, format_args!("cannot start a thread: {cause}")))?;
        let (ring, sender) = (charter.ring()?, Parker::new());
        let host = Host {
            broker: cluster.broker.clone(),
            clock: env.clock,
            generation: founding.generation,
            patience: PATIENCE.min(write_timeout),
            record_bytes_max: RECORD_BYTES_MAX,
            sender: sender.unparker().clone(),
        };
        let cluster = Arc::new(Cluster {
            log_id: founding.log_id,
            ring,
            copies,
            home: home.clone(),
            host: host.into(),
            engines,
            open: ring.shards().map(|_| Default::default()).collect(),
            pauses: PauseDetector::new(Instant::now()).into(),
            overdue_intent_bytes: Default::default(),
            installing: Mutex::default(),
            altering: Mutex::default(),
            control,
            credentials: Credentials::new(&[&charter.secret[..], &founding.log_id].concat()),
            joined: OnceLock::new(),
            runtime: runtime.handle().clone(),
            write_timeout,
        });
        let (keeper, group, is_stopping) = (Keeper::new(cluster.clone()), Mutex::default(), Arc::default());
        let mut node =
            Self { cluster, keeper, group, is_stopping, threads: Vec::new(), runtime: Some(runtime) };
        let (cluster, is_stopping) = (node.cluster.clone(), node.is_stopping.clone());
        node.threads.push(env::spawn("lastn-log", move || send_logs(&cluster, &sender, &is_stopping))?);
        let (cluster, is_stopping) = (node.cluster.clone(), node.is_stopping.clone());
        node.threads.push(env::spawn("lastn-control", move || follow(&cluster, follower, &is_stopping))?);
        Ok((node, home))
    }

    /// Asks for a share of the shards. The node's server must be listening.
    pub fn join(&self, Introduction { address, uses_tls, data_center, streams }: Introduction) -> Result<()> {
        let cluster = &self.cluster;
        let member =
            Member { host_id: cluster.home.host_id(), address, data_center, streams, shards: Vec::new() };
        let dialer = Dialer::new(cluster.runtime.clone(), cluster.credentials.clone(), uses_tls);
        cluster.joined.set((member, dialer)).map_err(|_| error::config("the node has joined already"))?;
        *self.group.lock() = Some(cluster.host.broker.join(Arc::new(Assignments(self.keeper.clone())))?);
        Ok(())
    }

    /// Whether this node serves the shards that it was assigned, and every shard has an owner.
    pub fn is_settled(&self) -> bool {
        self.keeper.is_settled()
            && self.cluster.status().iter().all(|(_, it)| it.as_ref().is_some_and(|it| it.is_serving))
    }

    /// Hands the node's shards over, and leaves the group. It still forwards requests.
    pub fn leave(&self) {
        self.keeper.stop(false);
        self.group.lock().take();
    }
}

impl Drop for Participant {
    fn drop(&mut self) {
        self.keeper.stop(true);
        self.group.lock().take();
        self.is_stopping.store(true, Ordering::SeqCst);
        self.cluster.host.sender.unpark();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Each look at the bucket and at the topic comes in an order that is safe if several nodes start at once.
fn find(
    env: &Env,
    directory: &Path,
    options: &EngineOptions,
    ClusterOptions { name, broker, ring: wanted }: &ClusterOptions,
    (control, follower): (&Control, &mut Follower),
) -> Result<(Founding, Charter, u32, EngineGroup)> {
    let no_bucket = || error::config("a cluster keeps its data in a bucket; give --archive");
    let archive = options.archive.as_ref().ok_or_else(no_bucket)?;
    let (bucket, url) = (&*archive.bucket, archive.bucket.url());
    let (generation, has_data) = (founding::latest_generation(bucket)?, Charter::has_data(bucket)?);
    let charter = Charter::read(bucket)?;
    if has_data && charter.is_none() {
        return Err(error::config(format_args!(
            "{url} holds a single node's archive, or a conversion that has not ended; name a new prefix or directory"
        )));
    }
    let ring = charter.as_ref().map_or(Ok(wanted.unwrap_or(Ring::DEFAULT)), Charter::ring)?;
    let check_ring = |actual: Ring| match wanted.is_none_or(|wanted| wanted == actual) && ring == actual {
        true => Ok(()),
        false => Err(error::config(format_args!(
            "the cluster in {url} has {} shards, which cannot change",
            actual.count()
        ))),
    };
    check_ring(ring)?;
    let (may_found, lost) =
        (generation == 0 || archive.may_take_over, || founding::log_is_lost(bucket, name, generation));
    let copies = prepare_topics(&**broker, ring, may_found)?.ok_or_else(lost)?;
    let engines = EngineGroup::new(env, &directory.join("shards"), options, ring.count())?;
    follower.catch_up(START_TIMEOUT)?;
    if follower.founding.is_none() {
        if !may_found {
            return Err(lost());
        }
        let charter = charter.map_or_else(|| Charter::create(bucket, ring), Ok)?;
        let published = ring.shards().filter(|_| has_data).map(|shard| engines.published_schema(shard.0));
        let newest =
            published.collect::<Result<Vec<_>>>()?.into_iter().flatten().max_by_key(|it| it.revision);
        let (schema, log_id) =
            (Arc::unwrap_or_clone(newest.unwrap_or_default()), uuid::Uuid::new_v4().into_bytes());
        control.post(&Notice::Founding(Founding {
            charter_id: charter.id,
            generation: generation + 1,
            log_id,
            schema,
        }));
    }
    let began = Instant::now();
    let founding = loop {
        match &follower.founding {
            Some(founding) => break founding.clone(),
            None if began.elapsed() < START_TIMEOUT => follower.step(TICK, &|_| {})?,
            None => {
                return Err(error::new(
                    ErrorKind::Io,
                    "Kafka has not taken the cluster's first record in time",
                ));
            }
        };
    };
    let charter = founding.register(bucket, name)?;
    check_ring(charter.ring()?)?;
    Ok((founding, charter, copies, engines))
}

/// A Kafka that is started together with its nodes takes a while to answer, and to know all its brokers.
fn prepare_topics(broker: &dyn Broker, ring: Ring, may_create: bool) -> Result<Option<u32>> {
    let began = Instant::now();
    loop {
        match broker.prepare(ring, may_create) {
            Err(failure) if failure.kind() == ErrorKind::Io && began.elapsed() < KAFKA_START_TIME => {
                tracing::warn!("waiting for Kafka: {failure}");
                std::thread::sleep(Duration::from_secs(1));
            }
            outcome => return outcome,
        }
    }
}

fn follow(cluster: &Cluster, mut follower: Follower, is_stopping: &AtomicBool) {
    let mut last_failure = None;
    while !is_stopping.load(Ordering::SeqCst) {
        let stepped = follower.step(2 * TICK, &|schema| cluster.install_schema(schema));
        let failure = stepped.and_then(|_| follower.check_progress()).err().map(|it| it.to_string());
        if let Some(failure) = &failure {
            if last_failure.as_ref() != Some(failure) {
                tracing::error!("this node cannot follow the cluster's schema and members: {failure}");
            }
            std::thread::sleep(10 * TICK);
        } else if cluster.home.schema().revision < cluster.control.schema().revision {
            cluster.install_schema(&cluster.control.schema());
            std::thread::sleep(10 * TICK);
        }
        last_failure = failure;
        cluster.home.maintain_clocks();
    }
}
