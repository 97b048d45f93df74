//! The CQL types.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The serde form is part of the manifest's format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DataType {
    Ascii,
    BigInt,
    Blob,
    Boolean,
    Counter,
    Date,
    Decimal,
    Double,
    Duration,
    Float,
    Inet,
    Int,
    SmallInt,
    Text,
    Time,
    Timestamp,
    TimeUuid,
    TinyInt,
    Uuid,
    VarInt,
    List { element: Arc<DataType>, frozen: bool },
    Set { element: Arc<DataType>, frozen: bool },
    Map { key: Arc<DataType>, value: Arc<DataType>, frozen: bool },
    Tuple(Arc<[DataType]>),
    User { definition: Arc<UserType>, frozen: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UserType {
    pub keyspace: String,
    pub name: String,
    pub fields: Vec<(String, DataType)>,
}

impl DataType {
    /// Whether each element or field is a cell of its own.
    pub fn is_multi_cell(&self) -> bool {
        match self {
            Self::List { frozen, .. }
            | Self::Set { frozen, .. }
            | Self::Map { frozen, .. }
            | Self::User { frozen, .. } => !frozen,
            _ => false,
        }
    }
}
