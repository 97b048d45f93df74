//! One strategy for each [order](super::Order) that a read can ask for.
//!
//! A strategy chooses the sort key of the [search](super::search), gives it its sources, resumes it at the
//! bookmark, and takes rows from it until the output is full. [`by_partition`] is the common case, and the others
//! fall back on it where no summary bounds their order. [`shards`] reads several engines as one.

pub mod by_clustering;
pub mod by_partition;
pub mod by_value;
pub mod shards;
mod top_n;
