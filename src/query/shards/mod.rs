//! Reads and writes rows wherever they are: in the node's own engine, or in the shards of a cluster.
//!
//! A statement is planned and run by the node that the client has reached, its *coordinator*. What it needs of a shard is
//! a [`task`], which runs at that shard's owner. A read of [`rows`] is the exception: it has one stream for each node, and
//! the coordinator merges those lazily. On a single node, all of these simply call the engine.
//!
//! Other nodes get a statement as its syntax tree, its [`origin`], and plan that with the same schema. A read comes with a
//! [`spec`] of all but its filter, which they take from that plan. `query/peer.rs` is where they start.

mod facts;
mod origin;
mod rows;
mod spec;
mod task;

pub use self::facts::{
    Clocks, DeleteDroppedCells, IsReachedBy, Lifetime, StoredRows, clocks, has_expiring_cells, newest_write,
};
pub use self::origin::{Origin, SentValues, decode_origin};
pub use self::rows::{Count, ROWS, count, in_one_engine, read, read_batches, serve_rows, shards_of};
pub use self::spec::ReadSpec;
pub use self::task::{Envelope, ShardTask, Task, in_all_shards, in_shards, run_in, scatter};
use super::context::Reach;
use super::{Context, Receipt};
use crate::cluster::Replication;
use crate::env;
use crate::error::Result;
use crate::storage::{Batch, Budget};

/// Makes a type a repeatable [`ShardTask`].
macro_rules! shard_task {
    ($task:ident -> $output:ty, |$own:pat_param, $context:ident| $body:expr) => {
        impl $crate::query::shards::Task for $task {
            const NAME: &'static str = stringify!($task);
            type Output = $output;
        }

        impl $crate::query::shards::ShardTask for $task {
            fn run(&self, $context: &$crate::query::Context) -> $crate::error::Result<$output> {
                let $own = self;
                $body
            }
        }
    };
}
pub(super) use shard_task;

/// Logs and applies a batch. If it spans shards, it is written whole or not at all only if `is_atomic`.
#[inline]
pub fn write(context: &Context, batch: &Batch, is_atomic: bool, budget: Budget) -> Result<Receipt> {
    let charge = |bytes| context.node.memory.charge_buffers(bytes);
    match context.reach {
        Reach::Store => context.node.engine.write(batch, budget).map(Receipt::Logged),
        Reach::Shard(shard) => shard.write(batch, budget).map(Replication::Here).map(Receipt::Replicating),
        Reach::Cluster { cluster, .. } => {
            cluster.write(batch, is_atomic, budget, charge).map(Receipt::Replicating)
        }
    }
}

impl super::Node {
    /// Blocks until a write is durable.
    #[inline]
    pub fn wait(&self, receipt: Receipt) -> Result<()> {
        match receipt {
            Receipt::Logged(position) => self.engine.wait(position),
            Receipt::Replicating(replication) => {
                env::block_on(replication, std::time::Duration::MAX).expect("a write has its own time limit")
            }
        }
    }
}
