//! Compares lastn with Cassandra 5.0.
//!
//! - `replay` runs the statements of `scripts/` on lastn, and expects the answers recorded there.
//! - `record` writes those answers, by asking a real Cassandra.
//! - `live` runs generated statements on both servers.
//!
//! The last two need Java, so they are ignored tests that `with-cassandra` runs.

mod generator;
mod live;
mod local;
#[path = "../common/nodes.rs"]
mod nodes;
mod peer;
mod record;
mod replay;
mod script;
mod unordered;
mod verdict;
