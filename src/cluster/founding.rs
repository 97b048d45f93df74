//! Ties a bucket and a pair of topics together as one cluster, and refuses any other pairing.
//!
//! The bucket has the cluster's *charter*, and an object for each *generation* of its log. The control topic begins with
//! a notice that names both. So a node can tell a new cluster from one whose topics have been lost, in which going on
//! would silently drop the writes that were not published. Only `--take-over` starts a further generation.

use std::io::ErrorKind::{AlreadyExists, NotFound};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ring::Ring;
use crate::env::Bucket;
use crate::error::{self, Error, Result};
use crate::schema::Schema;

const CHARTER: &str = "cluster/charter";
const GENERATIONS: &str = "cluster/generations";
const FORMAT: u32 = 1;

/// Its serde form is part of the bucket's format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Charter {
    format: u32,
    pub id: [u8; 16],
    shards: u16,
    /// Nodes prove to each other that they know this. Whoever can read the bucket has all the data anyway.
    pub secret: [u8; 32],
}

/// The first notice of the control topic. Its serde form is part of that topic's format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Founding {
    pub charter_id: [u8; 16],
    pub generation: u64,
    /// Tells apart two pairs of topics that were founded as the same generation.
    pub log_id: [u8; 16],
    pub schema: Schema,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Generation {
    cluster: String,
    log_id: [u8; 16],
}

fn failure(bucket: &dyn Bucket, action: &str, name: &str, cause: std::io::Error) -> Error {
    error::io(action, &Path::new(bucket.url()).join(name), cause)
}

fn read<T: DeserializeOwned>(bucket: &dyn Bucket, name: &str) -> Result<Option<T>> {
    match bucket.read(name) {
        Err(cause) if cause.kind() == NotFound => Ok(None),
        Err(cause) => Err(failure(bucket, "read", name, cause)),
        // The parser's own error could quote the secret.
        Ok(bytes) => serde_json::from_slice(&bytes)
            .map_err(|_| error::corrupt(&Path::new(bucket.url()).join(name), "it cannot be decoded")),
    }
}

/// Creates an object, unless it exists. Returns what the bucket then has.
fn create<T: Serialize + DeserializeOwned>(bucket: &dyn Bucket, name: &str, value: T) -> Result<T> {
    match bucket.create(name, serde_json::to_vec(&value).expect("it has a JSON form")) {
        Ok(()) => Ok(value),
        Err(cause) if cause.kind() == AlreadyExists => {
            read(bucket, name)?.ok_or_else(|| failure(bucket, "read", name, cause))
        }
        Err(cause) => Err(failure(bucket, "write", name, cause)),
    }
}

fn list(bucket: &dyn Bucket, folder: &str) -> Result<Vec<String>> {
    bucket.list(folder).map_err(|cause| failure(bucket, "list", folder, cause))
}

impl Charter {
    pub fn read(bucket: &dyn Bucket) -> Result<Option<Self>> {
        match read::<Self>(bucket, CHARTER)? {
            Some(charter) if charter.format > FORMAT => Err(error::config(format_args!(
                "{} holds a cluster of a later release of lastn",
                bucket.url()
            ))),
            charter => Ok(charter),
        }
    }

    /// Whether the bucket has an archive or a part of a cluster, with or without a charter.
    pub fn has_data(bucket: &dyn Bucket) -> Result<bool> {
        Ok(!list(bucket, "shards/0/publications")?.is_empty())
    }

    /// Returns the charter that the bucket then has, which is another node's if that came first.
    pub fn create(bucket: &dyn Bucket, ring: Ring) -> Result<Self> {
        let (id, secret) = (uuid::Uuid::new_v4().into_bytes(), crate::env::random_bytes());
        create(bucket, CHARTER, Self { format: FORMAT, id, shards: ring.count(), secret })
    }

    pub fn ring(&self) -> Result<Ring> {
        Ring::new(self.shards)
    }
}

/// The number of the bucket's latest generation, or 0 if it has had none.
pub fn latest_generation(bucket: &dyn Bucket) -> Result<u64> {
    Ok(list(bucket, GENERATIONS)?.iter().filter_map(|name| name.parse().ok()).max().unwrap_or(0))
}

/// The error for a bucket that has had a log, and topics that are missing or empty.
pub fn log_is_lost(bucket: &dyn Bucket, name: &str, generation: u64) -> Error {
    let (url, known) = (bucket.url(), read::<Generation>(bucket, &format!("{GENERATIONS}/{generation}")));
    let earlier = known.ok().flatten().map_or(name.into(), |it| it.cluster);
    error::config(format_args!(
        "{url} holds the cluster {earlier}, but Kafka has no topics of {name} that belong to it; check --cluster and \
         --kafka. If the topics are gone for good, pass --take-over: the writes that were not published are then lost"
    ))
}

impl Founding {
    /// Checks that the topics which begin with this belong to the bucket, and records them there.
    pub fn register(&self, bucket: &dyn Bucket, name: &str) -> Result<Charter> {
        let url = bucket.url();
        let Some(charter) = Charter::read(bucket)?.filter(|charter| charter.id == self.charter_id) else {
            return Err(error::config(format_args!(
                "Kafka has the cluster {name}, but {url} is not its bucket; check --archive, or choose another name"
            )));
        };
        let own = Generation { cluster: name.into(), log_id: self.log_id };
        let stored = create(bucket, &format!("{GENERATIONS}/{}", self.generation), own)?;
        if stored.log_id != self.log_id || latest_generation(bucket)? > self.generation {
            return Err(error::config(format_args!(
                "other topics than those of {name} have taken {url} over"
            )));
        }
        Ok(charter)
    }
}
