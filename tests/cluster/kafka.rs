//! A Kafka broker that is its own controller, and clients of it.

use std::process::Command;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::common::free_port;
use crate::site::{PATIENCE, Process, Site, await_port, eventually, fetched};

/// For the secure port, by PLAIN or SCRAM-SHA-256.
pub const USER: &str = "reader";
pub const PASSWORD: &str = "a-test-password";

pub struct Kafka<'a> {
    site: &'a Site,
    process: Option<Process>,
    pub port: u16,
    /// Takes SASL over TLS, with the certificate in the site's `kafka.pem`.
    pub secure_port: u16,
}

fn java(class: &str) -> Command {
    let mut command = Command::new("java");
    // The optimising compiler would take the processor from what is being tested.
    command.args(["-Xmx768M", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    command.args(["-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
    command.arg("-cp").arg(fetched("CLUSTER_KAFKA").join("*")).arg(class);
    command
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

impl<'a> Kafka<'a> {
    pub fn start(site: &'a Site) -> Self {
        let [port, secure_port, controller] = [(); 3].map(|()| free_port());
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        site.write("kafka.pem", &made.cert.pem());
        site.write("keys.pem", &(made.signing_key.serialize_pem() + &made.cert.pem()));
        let module = "org.apache.kafka.common.security";
        let settings = format!(
            "process.roles=broker,controller
            node.id=1
            log.dirs=kafka
            listeners=PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{secure_port},CONTROLLER://127.0.0.1:{controller}
            controller.listener.names=CONTROLLER
            controller.quorum.voters=1@127.0.0.1:{controller}
            listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
            ssl.keystore.type=PEM
            ssl.keystore.location=keys.pem
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
            listener.name.sasl_ssl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";
            listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={module}.scram.ScramLoginModule required;
            auto.create.topics.enable=false
            broker.heartbeat.interval.ms=1000
            broker.session.timeout.ms=6000
            log.cleaner.dedupe.buffer.size=2097152
            offsets.topic.num.partitions=1
            offsets.topic.replication.factor=1
            transaction.state.log.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1"
        );
        site.write("kafka.properties", &settings);
        let mut format = java("kafka.tools.StorageTool");
        format.args(["format", "--config", "kafka.properties", "--cluster-id", "bGFzdG4tdGVzdC1rYWZrYQ"]);
        format.args(["--add-scram", &format!("SCRAM-SHA-256=[name={USER},password={PASSWORD}]")]);
        assert!(site.spawn("kafka", &mut format).0.wait().unwrap().success());
        let mut kafka = Self { site, process: None, port, secure_port };
        kafka.restart();
        kafka
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        let process = self.site.spawn("kafka", java("kafka.Kafka").arg("kafka.properties"));
        await_port(self.process.insert(process), self.port);
    }

    fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", format!("127.0.0.1:{}", self.port))
            .set("reconnect.backoff.max.ms", "500");
        config
    }

    fn admin(&self) -> (AdminClient<DefaultClientContext>, AdminOptions) {
        (self.client().create().unwrap(), AdminOptions::new().request_timeout(Some(PATIENCE)))
    }

    pub fn create_topic(&self, topic: &str, partitions: i32) {
        self.create_topic_with(topic, partitions, &[]);
    }

    pub fn create_topic_with(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let ((admin, options), new) =
            (self.admin(), NewTopic::new(topic, partitions, TopicReplication::Fixed(1)));
        let new = settings.iter().fold(new, |new, (key, value)| new.set(key, value));
        eventually(|| wait(admin.create_topics([&new], &options)).unwrap().remove(0));
        self.await_partition(topic, partitions - 1);
    }

    pub fn delete_topic(&self, topic: &str) {
        let (admin, options) = self.admin();
        wait(admin.delete_topics(&[topic], &options)).unwrap().remove(0).unwrap();
    }

    pub fn grow_topic(&self, topic: &str, partitions: i32) {
        let ((admin, options), new) = (self.admin(), NewPartitions::new(topic, partitions as usize));
        wait(admin.create_partitions([&new], &options)).unwrap().remove(0).unwrap();
        self.await_partition(topic, partitions - 1);
    }

    fn await_partition(&self, topic: &str, partition: i32) {
        let client: BaseConsumer = self.client().create().unwrap();
        eventually(|| client.fetch_watermarks(topic, partition, Duration::from_secs(2)));
    }

    /// Does what retention would.
    pub fn delete_before(&self, topic: &str, partition: i32, offset: i64) {
        let ((admin, options), mut list) = (self.admin(), TopicPartitionList::new());
        list.add_partition_offset(topic, partition, Offset::Offset(offset)).unwrap();
        wait(admin.delete_records(&list, &options)).unwrap().elements()[0].error().unwrap();
    }

    /// The sum of a group's committed offsets.
    pub fn committed(&self, group: &str, topic: &str, partitions: i32) -> i64 {
        let client: BaseConsumer = self.client().set("group.id", group).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, partitions - 1);
        let list = eventually(|| client.committed_offsets(list.clone(), Duration::from_secs(5)));
        list.elements().iter().map(|it| it.offset().to_raw().unwrap().max(0)).sum()
    }

    /// It sends each event once and in order, through a restart of the broker too.
    pub fn sender(&self, topic: &str, settings: &[(&str, &str)]) -> Sender {
        let mut config = self.client();
        config.set("enable.idempotence", "true").set("delivery.report.only.error", "true");
        config.set("queue.buffering.max.messages", "500000").set("queue.buffering.max.kbytes", "131072");
        config.extend(settings.iter().map(|(key, value)| (key.to_string(), value.to_string())));
        Sender { producer: config.create().unwrap(), topic: topic.into() }
    }
}

pub struct Sender {
    pub producer: BaseProducer,
    topic: String,
}

impl Sender {
    pub fn send(&self, partition: i32, unix_millis: i64, event: &str) {
        let mut record =
            BaseRecord::<(), _>::to(&self.topic).partition(partition).timestamp(unix_millis).payload(event);
        while let Err((error, again)) = self.producer.send(record) {
            assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
            self.producer.poll(Duration::from_millis(5));
            record = again;
        }
    }

    pub fn flush(&self) {
        self.producer.flush(PATIENCE).unwrap();
    }
}
