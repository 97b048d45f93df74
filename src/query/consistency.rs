//! Consistency levels, and whether the copies of a write can meet them. A single node keeps one, and a cluster has as
//! many as Kafka requires.
//!
//! A write is acknowledged only if its level asks for no more copies than were made. A read is answered at any
//! level, because the one node that answers it has every acknowledged write.

use super::Context;
use crate::error::{self, Detail, Error, ErrorKind, Result};
use crate::schema::Keyspace;
use crate::types::quote_name;

/// The replication setting that matches what lastn does, which is to keep one copy.
pub const ONE_REPLICA: &str = "{'class': 'SimpleStrategy', 'replication_factor': 1}";

/// How many replicas must answer. It holds the protocol's code for the level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Consistency(u16);

impl Consistency {
    /// The name of each level, indexed by its code.
    pub const NAMES: [&str; 11] = [
        "ANY",
        "ONE",
        "TWO",
        "THREE",
        "QUORUM",
        "ALL",
        "LOCAL_QUORUM",
        "EACH_QUORUM",
        "SERIAL",
        "LOCAL_SERIAL",
        "LOCAL_ONE",
    ];
    const ANY: Self = Self(0);
    pub const ONE: Self = Self(1);
    const TWO: Self = Self(2);
    const THREE: Self = Self(3);
    const QUORUM: Self = Self(4);
    const ALL: Self = Self(5);
    pub const LOCAL_QUORUM: Self = Self(6);
    const EACH_QUORUM: Self = Self(7);
    const SERIAL: Self = Self(8);
    const LOCAL_SERIAL: Self = Self(9);
    const LOCAL_ONE: Self = Self(10);

    pub fn from_name(name: &str) -> Option<Self> {
        Self::NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)).map(|code| Self(code as u16))
    }

    pub fn from_code(code: u16) -> Option<Self> {
        (usize::from(code) < Self::NAMES.len()).then_some(Self(code))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[usize::from(self.0)]
    }

    /// Whether one replica's answer is enough, whatever the keyspace.
    pub fn needs_one_replica(self) -> bool {
        matches!(self, Self::ANY | Self::ONE | Self::LOCAL_ONE)
    }

    pub fn is_serial(self) -> bool {
        matches!(self, Self::SERIAL | Self::LOCAL_SERIAL)
    }

    pub fn code(self) -> u16 {
        self.0
    }
}

impl Default for Consistency {
    fn default() -> Self {
        Self::ONE
    }
}

/// The levels that a client asks for.
#[derive(Clone, Copy, Debug)]
pub struct Levels {
    pub consistency: Consistency,
    /// The level for the condition of a conditional write. `None` means SERIAL.
    pub serial: Option<Consistency>,
}

impl Levels {
    /// Fails with `Unavailable` unless the copies are enough for a write to this keyspace.
    #[inline]
    pub(super) fn check_write(self, context: &Context, keyspace: &str, is_conditional: bool) -> Result<()> {
        if self.consistency.needs_one_replica() && !is_conditional {
            return Ok(());
        }
        let Some(keyspace) = context.schema.keyspaces.get(keyspace) else { return Ok(()) };
        // Cassandra names the quorum that a condition needs, and not the serial level itself.
        let for_condition = is_conditional.then_some(match self.serial {
            Some(Consistency::LOCAL_SERIAL) => Consistency::LOCAL_QUORUM,
            _ => Consistency::QUORUM,
        });
        for (level, is_condition) in [(for_condition, true), (Some(self.consistency), false)] {
            let Some(level) = level else { continue };
            let (required, alive) =
                replicas(level, keyspace, &context.node.settings.data_center, context.node.copies());
            if required > alive {
                return Err(unavailable(keyspace, level, is_condition, required, alive));
            }
        }
        Ok(())
    }
}

/// The replication factor of each data centre. SimpleStrategy has one entry, named `replication_factor`.
fn factors(keyspace: &Keyspace) -> impl Iterator<Item = (&str, u32)> {
    let entries = keyspace.replication.iter().filter(|(name, _)| *name != "class");
    entries.filter_map(|(name, factor)| Some((name.as_str(), factor.parse().ok()?)))
}

/// The copies that a keyspace's replication asks for, in all data centres together.
pub(super) fn replication_factor(keyspace: &Keyspace) -> u32 {
    factors(keyspace).fold(0, |sum, (_, factor)| sum.saturating_add(factor))
}

/// How many replicas the level requires, and how many of those are alive.
fn replicas(level: Consistency, keyspace: &Keyspace, data_center: &str, copies: u32) -> (u32, u32) {
    let quorum = |factor: u32| factor / 2 + 1;
    // A schema from another cluster does not name this node's data centre. The node then stands for the largest
    // one, so that LOCAL_QUORUM promises no less than it did there.
    let local = || {
        let named = factors(keyspace).filter(|(_, factor)| *factor > 0);
        named.max_by_key(|(name, factor)| (*name == data_center, *factor)).unwrap_or_default()
    };
    match level {
        _ if level.needs_one_replica() => (1, copies),
        Consistency::TWO => (2, copies),
        Consistency::THREE => (3, copies),
        Consistency::ALL => (replication_factor(keyspace), copies),
        Consistency::LOCAL_QUORUM | Consistency::LOCAL_SERIAL => (quorum(local().1), copies),
        Consistency::EACH_QUORUM => {
            let (here, factor) = local();
            match factors(keyspace).find(|(name, factor)| *name != here && *factor > 0) {
                Some((_, elsewhere)) if quorum(factor) <= copies => (quorum(elsewhere), 0),
                _ => (quorum(factor), copies),
            }
        }
        _ => (quorum(replication_factor(keyspace)), copies),
    }
}

#[cold]
fn unavailable(
    keyspace: &Keyspace,
    level: Consistency,
    is_condition: bool,
    required: u32,
    alive: u32,
) -> Error {
    let alter = format!("ALTER KEYSPACE {} WITH replication = {ONE_REPLICA}", quote_name(&keyspace.name));
    let (kept, accepted) = match alive {
        ..=1 => ("one".into(), "one copy".into()),
        _ => (alive.to_string(), format!("{alive} copies")),
    };
    let (write, remedy) = match level {
        Consistency::TWO | Consistency::THREE => ("a write at", "write at ONE".into()),
        _ if is_condition => ("a write with a condition, at", format!("run: {alter}")),
        _ => ("a write at", format!("write at ONE, or run: {alter}")),
    };
    let need = match alive {
        0 => "a copy in another data centre".into(),
        _ => format!("{required} copies"),
    };
    error::detailed(
        ErrorKind::Unavailable,
        format_args!(
            "Cannot achieve consistency level {0}: in the keyspace {1}, {write} {0} needs {need}, and lastn keeps \
             {kept}. Nothing was written. To accept {accepted}, {remedy}",
            level.name(),
            keyspace.name
        ),
        Detail::Replicas { level: level.code(), required, alive },
    )
}
