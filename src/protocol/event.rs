//! The EVENT message, by which a server tells a client that has registered for it of a change.

use std::net::SocketAddr;

use crate::query::SchemaChange;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum EventKind {
    Schema,
    Status,
    Topology,
}

pub enum Event {
    Schema(SchemaChange),
    Node(NodeChange, SocketAddr),
}

#[derive(Clone, Copy)]
pub enum NodeChange {
    New,
    Removed,
    /// It has other tokens.
    Moved,
    Up,
    Down,
}

impl EventKind {
    pub const ALL: [Self; 3] = [Self::Schema, Self::Status, Self::Topology];

    pub fn name(self) -> &'static str {
        match self {
            Self::Schema => "SCHEMA_CHANGE",
            Self::Status => "STATUS_CHANGE",
            Self::Topology => "TOPOLOGY_CHANGE",
        }
    }
}

impl Event {
    pub fn kind(&self) -> EventKind {
        match self {
            Self::Schema(_) => EventKind::Schema,
            Self::Node(NodeChange::Up | NodeChange::Down, _) => EventKind::Status,
            Self::Node(..) => EventKind::Topology,
        }
    }
}

impl NodeChange {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::New => "NEW_NODE",
            Self::Removed => "REMOVED_NODE",
            Self::Moved => "MOVED_NODE",
            Self::Up => "UP",
            Self::Down => "DOWN",
        }
    }
}
