//! The rows of `system.peers`, `system.peers_v2` and `system_views.shards`. A single node has none.

use std::collections::HashSet;

use super::RowBuilder;
use super::node::{RELEASE_VERSION, schema_version, tokens};
use crate::cluster::Member;
use crate::query::Context;
use crate::types::inet_to_wire;

/// Its key is the address without the port. So, as in Cassandra, it lists only one of the nodes that share an address.
pub fn peers(context: &Context, out: &mut RowBuilder) {
    let mut listed = HashSet::new();
    other_nodes(context, out, |member| listed.insert(member.address.ip()));
}

pub fn peers_v2(context: &Context, out: &mut RowBuilder) {
    other_nodes(context, out, |_| true);
}

fn other_nodes(context: &Context, out: &mut RowBuilder, mut is_wanted: impl FnMut(&Member) -> bool) {
    let Some(cluster) = &context.node.cluster else { return };
    for member in cluster
        .members()
        .all()
        .filter(|member| Some(member.address) != cluster.address() && is_wanted(member))
    {
        let (ip, port) = (inet_to_wire(member.address.ip()), i32::from(member.address.port()).to_be_bytes());
        out.add()
            .set("data_center", &member.data_center)
            .set("host_id", member.host_id)
            .set("rack", "rack1")
            .set("release_version", RELEASE_VERSION)
            .set("schema_version", schema_version(context))
            .set("tokens", tokens(cluster, Some(member)))
            .set("peer_port", port)
            .set("native_port", port);
        for column in ["peer", "rpc_address", "native_address"] {
            out.set(column, &ip);
        }
    }
}

pub fn shards(context: &Context, out: &mut RowBuilder) {
    let Some(cluster) = &context.node.cluster else { return };
    for (shard, (owner, status)) in cluster.ring.shards().zip(cluster.status()) {
        let tokens = cluster.ring.tokens(shard);
        let state = match (owner, &status) {
            (None, _) => "unowned",
            (_, None) => "unreachable",
            (_, Some(status)) if status.is_serving => "serving",
            _ => "waiting",
        };
        out.add()
            .set("cluster", &context.node.settings.cluster_name)
            .set("shard", i32::from(shard.0).to_be_bytes())
            .set("first_token", tokens.start().to_be_bytes())
            .set("last_token", tokens.end().to_be_bytes())
            .set_some("owner", owner.map(|owner| owner.to_string()))
            .set("state", state);
        if let Some(status) = status {
            out.set("epoch", status.epoch.to_be_bytes())
                .set("unconfirmed_bytes", status.unconfirmed_bytes.to_be_bytes())
                .set("unpublished_bytes", status.unpublished_bytes.to_be_bytes())
                .set("publication_age_seconds", status.since_publication.as_secs().to_be_bytes());
        }
    }
}
