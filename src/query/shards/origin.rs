//! A statement in the form in which it goes to another node.

use std::sync::OnceLock;

use bytes::Bytes;
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{self, ErrorKind, Result};
use crate::query::{Bound, Context};
use crate::storage;
use crate::types::time::{parse_zone, zone_name};

/// The syntax tree that a plan was made from, with all else that it depends on but the schema and the keyspace.
pub struct Origin<T> {
    statement: T,
    zone: TimeZone,
    markers: usize,
    encoded: OnceLock<Bytes>,
}

/// The statement that a task is part of. It is encoded only if the task goes to another node.
pub type Statement<'a> = &'a dyn Fn() -> (Bytes, SentValues);

/// The values of a statement's markers. An unset one is `None`, and a null is `Some(None)`.
#[derive(Clone, Serialize, Deserialize)]
pub struct SentValues(Vec<Option<Option<Bytes>>>);

impl<T> Origin<T> {
    pub fn new(statement: T, zone: TimeZone, markers: usize) -> Self {
        Self { statement, zone, markers, encoded: OnceLock::new() }
    }
}

impl<T: Serialize> Origin<T> {
    /// `keyspace` is that of the statement's table.
    pub fn encoded(&self, keyspace: &str) -> Bytes {
        let all = || (&self.statement, keyspace, zone_name(&self.zone), self.markers);
        self.encoded
            .get_or_init(|| serde_json::to_vec(&all()).expect("a statement has a JSON form").into())
            .clone()
    }
}

/// The statement, its keyspace, its zone and the number of its markers. A zone without a name is taken to be this node's.
pub fn decode_origin<T: DeserializeOwned>(
    context: &Context,
    encoded: &[u8],
) -> Result<(T, String, TimeZone, usize)> {
    let undecodable = |_| error::new(ErrorKind::Internal, "another node's statement cannot be decoded");
    let (statement, keyspace, zone, markers): (_, _, Option<String>, _) =
        storage::from_json(encoded).map_err(undecodable)?;
    let zone = zone.as_deref().and_then(parse_zone).unwrap_or_else(|| context.node.settings.timezone.clone());
    Ok((statement, keyspace, zone, markers))
}

impl SentValues {
    pub fn of(values: &[Bound]) -> Self {
        let owned =
            |value: &Bound| (*value != Bound::Unset).then(|| value.bytes().map(Bytes::copy_from_slice));
        Self(values.iter().map(owned).collect())
    }

    pub fn bound(&self) -> Vec<Bound<'_>> {
        self.0
            .iter()
            .map(|value| value.as_ref().map_or(Bound::Unset, |value| value.as_deref().into()))
            .collect()
    }
}
