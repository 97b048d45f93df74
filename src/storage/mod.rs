//! The engine. It knows no CQL text and no sockets.
#![allow(dead_code)]

mod batch;
mod budget;
mod codec;
mod engine;
mod predicate;
mod read;
mod row;

pub use batch::Batch;
pub use budget::Budget;
pub use engine::*;
pub use predicate::{Comparison, Filter, Operand, Test};
pub use read::{Columns, Found, Order, Partitions, Read, ReadStats, Visit};
pub use row::{
    Cell, PartitionKey, Row, Slice, Stamp, WriteTime, clustering_key, collection, write_clustering,
};
