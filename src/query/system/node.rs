//! The rows of `system.local`, `system_views.settings` and the `system_traces` tables.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use md5::{Digest, Md5};

use super::RowBuilder;
use crate::cluster::{Cluster, Member};
use crate::query::Context;
use crate::query::trace_log::{TraceEvent, TraceSession};
use crate::storage::Partitions;
use crate::types::{inet_to_wire, pack_elements, pack_entries, time};

/// Clients choose their system queries by these, so they name the Cassandra whose behaviour we follow.
pub const RELEASE_VERSION: &str = "5.0.0";
pub const CQL_VERSION: &str = "3.4.7";
/// A single node's only token, so that it owns the whole ring.
pub const TOKEN: &str = "0";

pub fn address(server: Option<SocketAddr>) -> SocketAddr {
    server.unwrap_or((Ipv4Addr::LOCALHOST, 9042).into())
}

fn set_address(out: &mut RowBuilder, ip_column: &str, port_column: &str, server: Option<SocketAddr>) {
    let address = address(server);
    out.set(ip_column, inet_to_wire(address.ip())).set(port_column, i32::from(address.port()).to_be_bytes());
}

/// A change of schema returns only when the other nodes have it too, so this stands for theirs as well.
pub fn schema_version(context: &Context) -> uuid::Uuid {
    uuid::Builder::from_md5_bytes(Md5::digest(context.schema.revision.to_be_bytes()).into()).into_uuid()
}

/// A driver takes each token for the end of a range that its node owns.
pub fn tokens(cluster: &Cluster, member: Option<&Member>) -> Vec<u8> {
    let shards = member.iter().flat_map(|member| &member.shards);
    pack_elements(BTreeSet::from_iter(shards.map(|(shard, _)| cluster.ring.tokens(*shard).end().to_string())))
}

pub fn local(context: &Context, out: &mut RowBuilder) {
    let settings = &context.node.settings;
    let tokens = match &context.node.cluster {
        None => pack_elements([TOKEN]),
        Some(cluster) => {
            tokens(cluster, cluster.members().all().find(|it| Some(it.address) == cluster.address()))
        }
    };
    out.add()
        .set("key", "local")
        .set("bootstrapped", "COMPLETED")
        .set("cluster_name", &settings.cluster_name)
        .set("cql_version", CQL_VERSION)
        .set("data_center", &settings.data_center)
        .set("gossip_generation", 1i32.to_be_bytes())
        .set("host_id", context.node.engine.host_id())
        .set("native_protocol_version", "5")
        .set("partitioner", "org.apache.cassandra.dht.Murmur3Partitioner")
        .set("rack", "rack1")
        .set("release_version", RELEASE_VERSION)
        .set("schema_version", schema_version(context))
        .set("tokens", tokens);
    for role in ["broadcast", "listen", "rpc"] {
        set_address(out, &format!("{role}_address"), &format!("{role}_port"), context.caller.server);
    }
}

/// The tools read the server's time zone from here, so that they parse a time without a zone as a statement
/// would. The other settings name paths and hosts, so only a superuser sees them.
pub fn settings(context: &Context, out: &mut RowBuilder) {
    out.add().set("name", "timezone").set_some("value", time::zone_name(&context.node.settings.timezone));
    if context.is_superuser() {
        for (name, value) in context.node.settings.shown.iter().filter(|(name, _)| name != "timezone") {
            out.add().set("name", name).set_some("value", value.as_ref());
        }
    }
}

pub fn traces(context: &Context, out: &mut RowBuilder) {
    let (sees_all, role) = (context.is_superuser(), context.caller.role.get());
    let is_wanted = |trace: &TraceSession| match out.partitions {
        Partitions::Listed(keys) => keys.iter().any(|key| key.bytes() == trace.id),
        Partitions::Tokens(_) => true,
    };
    let micros =
        |elapsed: Duration| i32::try_from(elapsed.as_micros()).unwrap_or(i32::MAX).max(1).to_be_bytes();
    for trace in
        context.node.traces.matching(|trace| is_wanted(trace) && (sees_all || trace.role.as_ref() == role))
    {
        if out.table.name == "sessions" {
            let mut parameters: Vec<_> =
                trace.parameters.iter().map(|(name, value)| (*name, value.as_str())).collect();
            parameters.sort_unstable();
            out.add()
                .set("session_id", trace.id)
                .set("client", inet_to_wire(trace.client.unwrap_or(Ipv4Addr::LOCALHOST.into())))
                .set("command", "QUERY")
                .set("duration", micros(trace.duration))
                .set_some("parameters", (!parameters.is_empty()).then(|| pack_entries(parameters)))
                .set("request", trace.request)
                .set("started_at", (trace.started_at.0 / 1000).to_be_bytes());
            set_address(out, "coordinator", "coordinator_port", trace.server);
            continue;
        }
        for TraceEvent { id, elapsed, activity } in &trace.events {
            out.add()
                .set("session_id", trace.id)
                .set("event_id", id)
                .set("activity", activity)
                .set("source_elapsed", micros(*elapsed))
                .set("thread", "lastn");
            set_address(out, "source", "source_port", trace.server);
        }
    }
}
