//! Which nodes a cluster has, and which of them owns each shard, as far as they have announced it.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::ring::ShardId;

/// What a node says of itself, whenever its shards change. Its serde form is part of the control topic's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub host_id: [u8; 16],
    /// Where drivers and other nodes reach it.
    pub address: SocketAddr,
    pub data_center: String,
    /// The names of the streams that it can read.
    pub streams: Vec<String>,
    /// Each with the epoch of its claim.
    pub shards: Vec<(ShardId, u64)>,
}

/// It only says where to send a request. A node that no longer owns the shard refuses it.
#[derive(Clone, Default, PartialEq)]
pub struct Members {
    /// The nodes that own a shard. Each lists only those of its shards that nobody has claimed since.
    by_address: BTreeMap<SocketAddr, Member>,
    /// The latest epoch of each shard, with its owner unless that has let it go.
    claims: BTreeMap<ShardId, (u64, Option<SocketAddr>)>,
}

impl Members {
    pub fn apply(&mut self, member: Member) {
        let is_earlier_self = |it: &Member| it.host_id == member.host_id || it.address == member.address;
        for (_, earlier) in self.by_address.extract_if(.., |_, other| is_earlier_self(other)) {
            self.claims.extend(earlier.shards.iter().map(|(shard, epoch)| (*shard, (*epoch, None))));
        }
        for (shard, epoch) in &member.shards {
            if self.claims.get(shard).is_none_or(|(latest, _)| latest <= epoch) {
                self.claims.insert(*shard, (*epoch, Some(member.address)));
            }
        }
        self.by_address.insert(member.address, member);
        self.by_address.retain(|address, member| {
            member.shards.retain(|(shard, _)| self.claims[shard].1 == Some(*address));
            !member.shards.is_empty()
        });
    }

    /// In the order of their addresses.
    pub fn all(&self) -> impl Iterator<Item = &Member> + Clone {
        self.by_address.values()
    }

    pub fn owner(&self, shard: ShardId) -> Option<SocketAddr> {
        self.claims.get(&shard)?.1
    }

    /// Whether a node that had the shard no longer does, since another has claimed it.
    pub fn has_moved_from(&self, shard: ShardId, address: SocketAddr) -> bool {
        self.owner(shard).is_some_and(|owner| owner != address)
    }

    /// The node that should read a partition of a stream. The nodes that have the stream take its partitions in turn.
    pub fn reader_of(&self, stream: &str, partition: i32) -> Option<SocketAddr> {
        let readers = self.all().filter(|member| member.streams.iter().any(|name| name == stream));
        // Streams of one partition each should not all fall to the first node.
        let turn = crc32fast::hash(stream.as_bytes()) as usize + partition.unsigned_abs() as usize;
        readers.clone().nth(turn.checked_rem(readers.count())?).map(|member| member.address)
    }
}
