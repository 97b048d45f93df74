//! The real binary against a real Kafka and a real S3 server. `tests/cluster/run` fetches those, and runs this.

mod bench;
mod broker;
mod kafka;
mod node;
mod s3;
mod site;
mod takeover;

#[path = "../common/mod.rs"]
mod common;
