//! The CQL types, their names, and how they nest.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::quote_name;

/// A CQL type. Its serde form is part of the manifest's format, so no variant or field may be renamed.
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
    Vector { element: Arc<DataType>, dimension: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct UserType {
    pub keyspace: String,
    pub name: String,
    pub fields: Vec<(String, DataType)>,
}

/// The types without parts, by name.
const SCALARS: [(&str, DataType); 21] = [
    ("ascii", DataType::Ascii),
    ("bigint", DataType::BigInt),
    ("blob", DataType::Blob),
    ("boolean", DataType::Boolean),
    ("counter", DataType::Counter),
    ("date", DataType::Date),
    ("decimal", DataType::Decimal),
    ("double", DataType::Double),
    ("duration", DataType::Duration),
    ("float", DataType::Float),
    ("inet", DataType::Inet),
    ("int", DataType::Int),
    ("smallint", DataType::SmallInt),
    ("text", DataType::Text),
    ("time", DataType::Time),
    ("timestamp", DataType::Timestamp),
    ("timeuuid", DataType::TimeUuid),
    ("tinyint", DataType::TinyInt),
    ("uuid", DataType::Uuid),
    ("varint", DataType::VarInt),
    ("varchar", DataType::Text),
];

impl DataType {
    /// The type without parts that has this name, in any case.
    pub fn scalar(name: &str) -> Option<Self> {
        SCALARS.into_iter().find(|scalar| scalar.0.eq_ignore_ascii_case(name)).map(|scalar| scalar.1)
    }

    pub fn list(element: Self, frozen: bool) -> Self {
        Self::List { element: element.into(), frozen }
    }

    pub fn set(element: Self, frozen: bool) -> Self {
        Self::Set { element: element.into(), frozen }
    }

    pub fn map(key: Self, value: Self, frozen: bool) -> Self {
        Self::Map { key: key.into(), value: value.into(), frozen }
    }

    pub fn vector(element: Self, dimension: u32) -> Self {
        Self::Vector { element: element.into(), dimension }
    }

    /// The size in bytes of every value that is not empty, for the types that have a fixed size.
    #[inline]
    pub fn fixed_width(&self) -> Option<usize> {
        match self {
            Self::Boolean | Self::TinyInt => Some(1),
            Self::SmallInt => Some(2),
            Self::Date | Self::Float | Self::Int => Some(4),
            Self::BigInt | Self::Counter | Self::Double | Self::Time | Self::Timestamp => Some(8),
            Self::TimeUuid | Self::Uuid => Some(16),
            _ => None,
        }
    }

    /// The frozen form of the type, whose values are stored as one cell.
    pub fn freeze(mut self) -> Self {
        if let Self::List { frozen, .. }
        | Self::Set { frozen, .. }
        | Self::Map { frozen, .. }
        | Self::User { frozen, .. } = &mut self
        {
            *frozen = true;
        }
        self
    }

    pub fn is_integer(&self) -> bool {
        matches!(
            self,
            Self::BigInt | Self::Counter | Self::Int | Self::SmallInt | Self::TinyInt | Self::VarInt
        )
    }

    pub fn is_number(&self) -> bool {
        self.is_integer() || matches!(self, Self::Decimal | Self::Double | Self::Float)
    }

    pub fn is_collection(&self) -> bool {
        matches!(self, Self::List { .. } | Self::Set { .. } | Self::Map { .. })
    }

    /// Whether values have no parts.
    pub fn is_scalar(&self) -> bool {
        self.part_types().next().is_none()
    }

    /// The type of each item of [`Self::parts`]. For a collection
    /// the iterator never ends, and for a map it alternates between key and value.
    pub fn part_types(&self) -> impl Iterator<Item = &Self> {
        (0..).map_while(move |index: usize| match self {
            Self::List { element, .. } | Self::Set { element, .. } => Some(&**element),
            Self::Map { key, value, .. } => Some(&**[key, value][index % 2]),
            Self::Tuple(types) => types.get(index),
            Self::Vector { element, dimension } => (index < *dimension as usize).then_some(&**element),
            Self::User { definition, .. } => definition.fields.get(index).map(|field| &field.1),
            _ => None,
        })
    }

    /// The types that this one is declared with: a collection's element or its key and value, or each field.
    pub fn inner_types(&self) -> impl Iterator<Item = &Self> {
        self.part_types().take(match self {
            Self::List { .. } | Self::Set { .. } | Self::Vector { .. } => 1,
            Self::Map { .. } => 2,
            _ => usize::MAX,
        })
    }

    /// Whether this type, or one at any depth within it, passes the test.
    pub fn contains(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.inner_types().any(|part| part.contains(test))
    }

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

/// The type as CQL names it.
impl Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::List { element, .. } => format!("list<{element}>"),
            Self::Set { element, .. } => format!("set<{element}>"),
            Self::Map { key, value, .. } => format!("map<{key}, {value}>"),
            Self::Tuple(types) => {
                format!("tuple<{}>", types.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::User { definition, .. } => quote_name(&definition.name).into_owned(),
            Self::Vector { element, dimension } => return f.pad(&format!("vector<{element}, {dimension}>")),
            _ => return f.pad(SCALARS.iter().find(|scalar| scalar.1 == *self).ok_or(fmt::Error)?.0),
        };
        f.pad(&if self.is_multi_cell() { name } else { format!("frozen<{name}>") })
    }
}
