//! The server, tested through its sockets.

mod access;
mod activity;
mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod consistency;
mod crash;
mod driver;
mod fixture;
mod frames;
mod http;
mod limits;
mod memory;
mod metadata;
mod operations;
mod pool;
mod serving;
mod tail;
mod version_5;
