//! The names of the Java classes by which Cassandra knows its types.
//!
//! The protocol names a type so if it has no code for it, as for every vector. Old schemas have such names too.
//!
//! ```text
//! vector<float, 3>    org.apache.cassandra.db.marshal.VectorType(org.apache.cassandra.db.marshal.FloatType , 3)
//! ```

use super::parse::parse_hex;
use super::{DataType, UserType, hex};

const PACKAGE: &str = "org.apache.cassandra.db.marshal.";
const DEPTH_MAX: u32 = 64;

/// A type goes by the first name that is listed for it.
const SCALARS: [(&str, DataType); 21] = [
    ("Ascii", DataType::Ascii),
    ("Boolean", DataType::Boolean),
    ("Byte", DataType::TinyInt),
    ("Bytes", DataType::Blob),
    ("CounterColumn", DataType::Counter),
    ("Decimal", DataType::Decimal),
    ("Double", DataType::Double),
    ("Duration", DataType::Duration),
    ("Float", DataType::Float),
    ("InetAddress", DataType::Inet),
    ("Int32", DataType::Int),
    ("Integer", DataType::VarInt),
    ("Long", DataType::BigInt),
    ("Short", DataType::SmallInt),
    ("SimpleDate", DataType::Date),
    ("Time", DataType::Time),
    ("TimeUUID", DataType::TimeUuid),
    ("Timestamp", DataType::Timestamp),
    ("UTF8", DataType::Text),
    ("UUID", DataType::Uuid),
    ("Date", DataType::Timestamp),
];

impl DataType {
    pub fn class_name(&self) -> String {
        self.class_within(false)
    }

    /// All that is within a frozen type is frozen, and its name does not say so again.
    fn class_within(&self, is_frozen: bool) -> String {
        let may_be_frozen = self.is_collection() || matches!(self, Self::User { .. });
        if may_be_frozen && !self.is_multi_cell() && !is_frozen {
            return format!("{PACKAGE}FrozenType({})", self.class_within(true));
        }
        let is_frozen = is_frozen || matches!(self, Self::Tuple(_));
        let parts = || Vec::from_iter(self.inner_types().map(|part| part.class_within(is_frozen))).join(",");
        let digits = |name: &str| hex(name.as_bytes()).split_off(2);
        let (name, parameters) = match self {
            Self::List { .. } => ("List", parts()),
            Self::Set { .. } => ("Set", parts()),
            Self::Map { .. } => ("Map", parts()),
            Self::Tuple(_) => ("Tuple", parts()),
            Self::Vector { dimension, .. } => ("Vector", format!("{} , {dimension}", parts())),
            Self::User { definition, .. } => {
                let field = |(name, part): &(String, Self)| {
                    format!(",{}:{}", digits(name), part.class_within(is_frozen))
                };
                let fields = String::from_iter(definition.fields.iter().map(field));
                ("User", format!("{},{}{fields}", definition.keyspace, digits(&definition.name)))
            }
            scalar => {
                let name = SCALARS.iter().find(|entry| entry.1 == *scalar).map_or("", |entry| entry.0);
                return format!("{PACKAGE}{name}Type");
            }
        };
        format!("{PACKAGE}{name}Type({parameters})")
    }

    /// The package may be left out. Returns `None` for a class that is not one of Cassandra's own types.
    pub fn from_class_name(class: &str) -> Option<Self> {
        parse(class, false, 0)
    }
}

fn parse(class: &str, frozen: bool, depth: u32) -> Option<DataType> {
    let class = Some(class.trim()).filter(|_| depth < DEPTH_MAX)?;
    let class = class.strip_prefix(PACKAGE).unwrap_or(class);
    let Some((name, parameters)) = class.strip_suffix(')').and_then(|class| class.split_once('(')) else {
        let name = class.strip_suffix("Type")?;
        return SCALARS.into_iter().find(|entry| entry.0 == name).map(|entry| entry.1);
    };
    let mut open = 0;
    let parameters = Vec::from_iter(parameters.split(|character| {
        open += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && open == 0
    }));
    let part = |class: &str| parse(class, frozen || name == "TupleType", depth + 1);
    let text = |digits: &str| String::from_utf8(parse_hex(digits.trim())?).ok();
    Some(match (name, &parameters[..]) {
        ("FrozenType", [inner]) => parse(inner, true, depth + 1)?,
        ("ListType", [element]) => DataType::list(part(element)?, frozen),
        ("SetType", [element]) => DataType::set(part(element)?, frozen),
        ("MapType", [key, value]) => DataType::map(part(key)?, part(value)?, frozen),
        ("TupleType", all) => DataType::Tuple(all.iter().copied().map(part).collect::<Option<_>>()?),
        ("VectorType", [element, dimension]) => {
            DataType::vector(part(element)?, dimension.trim().parse().ok().filter(|count| *count > 0)?)
        }
        ("UserType", [keyspace, name, fields @ ..]) => {
            let field =
                |field: &&str| field.split_once(':').and_then(|(name, class)| text(name).zip(part(class)));
            let fields = fields.iter().map(field).collect::<Option<_>>()?;
            let definition = UserType { keyspace: keyspace.trim().into(), name: text(name)?, fields };
            DataType::User { definition: definition.into(), frozen }
        }
        _ => return None,
    })
}
