//! What a cluster reports about its shards.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::peer;
use super::request::Ask;
use super::ring::ShardId;
use super::shard::Shard;
use crate::env;
use crate::storage::{EngineMetrics, ReplicatedLog};

/// A node that takes longer is shown as unreachable.
const STATUS_WAIT: Duration = Duration::from_secs(1);

/// A shard, as its owner sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShardStatus {
    pub id: ShardId,
    pub epoch: u64,
    pub is_serving: bool,
    /// What has been written, and Kafka has not confirmed.
    pub unconfirmed_bytes: u64,
    /// What the shard's next owner would have to replay.
    pub unpublished_bytes: u64,
    pub since_publication: Duration,
}

pub struct ClusterMetrics {
    /// The sums over this node's shards.
    pub engines: EngineMetrics,
    pub own_shards: Vec<ShardStatus>,
    pub unowned_shards: usize,
    pub nodes: usize,
}

impl ShardStatus {
    fn of(shard: &Shard) -> Self {
        let (confirmed, end) = (shard.log.synced(), shard.log.end());
        Self {
            id: shard.id(),
            epoch: shard.log.epoch.0,
            is_serving: shard.check_serving().is_ok(),
            unconfirmed_bytes: end - confirmed,
            unpublished_bytes: shard.engine.unpublished_bytes(),
            since_publication: shard.engine.archive_lag(),
        }
    }
}

impl Cluster {
    pub(super) fn own_status(&self) -> Vec<ShardStatus> {
        self.open_shards().map(|shard| ShardStatus::of(&shard)).collect()
    }

    /// For each shard in order: its owner, if it has one, and what that says of it, if it answers. It blocks briefly.
    pub fn status(&self) -> Vec<(Option<SocketAddr>, Option<ShardStatus>)> {
        let (members, Some(own)) = (self.members(), self.address()) else { return Vec::new() };
        let ask = async |address| (address, self.call(address, 0, Ask::Status).receive().await);
        let mut answers =
            FuturesUnordered::from_iter(members.all().map(|it| it.address).filter(|it| *it != own).map(ask));
        let mut heard = vec![(own, self.own_status())];
        let hear_all = async {
            while let Some((address, answer)) = answers.next().await {
                heard.extend(
                    answer.and_then(|answer| peer::decode_outcome(&answer)).map(|all| (address, all)),
                );
            }
        };
        env::block_on(hear_all, STATUS_WAIT);
        let of = |shard: ShardId| {
            let said = heard.iter().filter(|(address, _)| members.owner(shard) == Some(*address));
            (members.owner(shard), said.flat_map(|(_, all)| all).find(|status| status.id == shard).cloned())
        };
        self.ring.shards().map(of).collect()
    }

    pub fn metrics(&self) -> ClusterMetrics {
        let (members, own_shards) = (self.members(), self.own_status());
        let each = self.open_shards().map(|shard| shard.engine.metrics());
        let mut engines = each.reduce(EngineMetrics::with_shard).unwrap_or_default();
        let others = members.all().filter(|member| Some(member.address) != self.address());
        let is_spare = others.count() == usize::from(self.ring.count());
        if !self.control.is_followed() {
            engines.failure = Some("this node cannot read the schema and the roles from Kafka".into());
        } else if !is_spare && own_shards.iter().all(|status| !status.is_serving) {
            engines.failure = Some(
                "no shard of this node takes requests; it may be cut off from Kafka or the bucket".into(),
            );
        }
        let unowned_shards = self.ring.shards().filter(|shard| members.owner(*shard).is_none()).count();
        ClusterMetrics { engines, own_shards, unowned_shards, nodes: members.all().count() }
    }
}
