//! The real binary against a real Kafka and a real S3 server. `tests/cluster/run` fetches those, and runs this.

mod bench;
mod broker;
mod kafka;
mod load;
mod node;
mod nodes;
#[path = "../common/relay.rs"]
mod relay;
mod s3;
mod site;
mod takeover;
#[path = "../common/texts.rs"]
mod texts;
mod tool;

#[path = "../common/mod.rs"]
mod common;
