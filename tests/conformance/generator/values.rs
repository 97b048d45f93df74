//! Random types, and a few values of each.

use std::sync::Arc;

use fastrand::Rng;
use lastn::unstable::types::{DataType, UserType};

use super::commas;

/// The values of each scalar type, and whether CQL and JSON put them in quotes.
const POOLS: [(DataType, Quoted, [&str; 4]); 19] = [
    (DataType::Int, Quoted::Never, ["1", "2", "-3", "2147483647"]),
    (DataType::Text, Quoted::Always, ["a", "ab", "é", ""]),
    (DataType::BigInt, Quoted::Never, ["0", "-1", "4294967296", "-9223372036854775808"]),
    (DataType::SmallInt, Quoted::Never, ["0", "256", "-1", "32767"]),
    (DataType::TinyInt, Quoted::Never, ["1", "0", "-128", "127"]),
    (DataType::VarInt, Quoted::Never, ["0", "128", "-129", "18446744073709551616"]),
    (DataType::Double, Quoted::Never, ["0.0", "1.5", "-2.25", "1048576.5"]),
    (DataType::Float, Quoted::Never, ["0.5", "-1.0", "3.0", "1024.25"]),
    (DataType::Decimal, Quoted::Never, ["1.5", "-0.25", "10", "1234567.125"]),
    (DataType::Boolean, Quoted::Never, ["true", "false", "true", "false"]),
    (DataType::Ascii, Quoted::Always, ["a", "B", "a b", "z"]),
    (DataType::Blob, Quoted::InJson, ["0x00", "0xff", "0x0000", "0x"]),
    (DataType::Date, Quoted::Always, ["2024-02-29", "1970-01-01", "1969-12-31", "2024-03-01"]),
    (DataType::Time, Quoted::Always, ["00:00:00", "12:30:00.5", "23:59:59.999999999", "01:00:00"]),
    (DataType::Inet, Quoted::Always, ["192.0.2.1", "2001:db8::1", "10.0.0.1", "::1"]),
    (
        DataType::Timestamp,
        Quoted::Always,
        ["2024-02-29 10:00:00Z", "2024-02-29 10:30:00.001Z", "1969-12-31 00:00:00Z", "2024-03-01 00:00:00Z"],
    ),
    (
        DataType::Uuid,
        Quoted::InJson,
        [
            "00000000-0000-4000-8000-000000000000",
            "ffffffff-0000-1000-8000-000000000000",
            "00000000-0001-1000-8000-000000000000",
            "80000000-0000-4000-8000-000000000000",
        ],
    ),
    (
        DataType::TimeUuid,
        Quoted::InJson,
        [
            "7e3a1000-c01f-11ee-8000-000000000000",
            "7e3a1000-c01f-11ee-7f00-000000000000",
            "ffffffff-b000-11ee-8000-000000000000",
            "00000000-0000-11ef-8000-000000000000",
        ],
    ),
    // Last, because it has no order, and so cannot be a key.
    (DataType::Duration, Quoted::InJson, ["1h", "1mo2d", "-5s", "1d"]),
];

#[derive(Clone, Copy, PartialEq)]
enum Quoted {
    Never,
    InJson,
    Always,
}

#[derive(Clone)]
pub struct Sample {
    pub literal: String,
    pub json: String,
}

impl Sample {
    pub fn plain(text: impl ToString) -> Self {
        Self { literal: text.to_string(), json: text.to_string() }
    }

    pub fn null() -> Self {
        Self::plain("null")
    }

    /// A list, set or tuple, which JSON writes alike.
    pub fn sequence(open: char, parts: &[Self], close: char) -> Self {
        Self {
            literal: format!("{open}{}{close}", commas(parts.iter().map(|part| &part.literal))),
            json: format!("[{}]", commas(parts.iter().map(|part| &part.json))),
        }
    }

    /// A map or a user type.
    pub fn object(members: &[(Self, Self)]) -> Self {
        let name = |key: &Self| match key.json.starts_with('"') {
            true => key.json.clone(),
            false => serde_json::to_string(&key.json).unwrap(),
        };
        let literals = members.iter().map(|(key, value)| format!("{}: {}", key.literal, value.literal));
        let jsons = members.iter().map(|(key, value)| format!("{}: {}", name(key), value.json));
        Self { literal: format!("{{{}}}", commas(literals)), json: format!("{{{}}}", commas(jsons)) }
    }
}

pub const USER_TYPE: &str = "CREATE TYPE pair (x int, y text)";

fn user_type(frozen: bool) -> DataType {
    let fields = vec![("x".into(), DataType::Int), ("y".into(), DataType::Text)];
    let definition = Arc::new(UserType { keyspace: "generated".into(), name: "pair".into(), fields });
    DataType::User { definition, frozen }
}

/// Mostly ints and texts, which keep reproductions readable.
fn ordered_scalar(rng: &mut Rng) -> DataType {
    let choices = if rng.bool() { 2 } else { POOLS.len() - 1 };
    POOLS[rng.usize(..choices)].0.clone()
}

pub fn key_type(rng: &mut Rng) -> DataType {
    if rng.u32(0..8) == 0 { compound(true, rng) } else { ordered_scalar(rng) }
}

pub fn cell_type(rng: &mut Rng) -> DataType {
    match rng.u32(0..30) {
        0 => DataType::Duration,
        1..11 => compound(false, rng),
        _ => key_type(rng),
    }
}

fn compound(frozen: bool, rng: &mut Rng) -> DataType {
    match rng.u32(0..9) {
        8 => DataType::vector(POOLS[[0, 3, 6, 7, 7, 10, 12][rng.usize(..7)]].0.clone(), rng.u32(1..4)),
        0 | 1 => DataType::list(key_type(rng), frozen),
        2 | 3 => DataType::set(key_type(rng), frozen),
        4 | 5 => DataType::map(ordered_scalar(rng), key_type(rng), frozen),
        6 => DataType::Tuple([ordered_scalar(rng), ordered_scalar(rng)].into()),
        _ => user_type(frozen),
    }
}

pub fn sample(data_type: &DataType, rng: &mut Rng) -> Sample {
    let size = [0, 1, 1, 1, 1, 2, 2, 3][rng.usize(..8)];
    let mut several = |element| (0..size).map(|_| sample(element, rng)).collect::<Vec<_>>();
    match data_type {
        DataType::List { element, .. } => Sample::sequence('[', &several(element), ']'),
        DataType::Set { element, .. } => Sample::sequence('{', &several(element), '}'),
        DataType::Map { key, value, .. } => {
            let mut entries: Vec<_> = several(key).into_iter().zip(several(value)).collect();
            entries.sort_by(|a, b| b.0.literal.cmp(&a.0.literal));
            entries.dedup_by(|a, b| a.0.literal == b.0.literal);
            Sample::object(&entries)
        }
        DataType::Vector { .. } => {
            Sample::sequence('[', &Vec::from_iter(data_type.part_types().map(|part| sample(part, rng))), ']')
        }
        DataType::Tuple(types) => {
            Sample::sequence('(', &types.iter().map(|part| field(part, rng)).collect::<Vec<_>>(), ')')
        }
        DataType::User { definition, .. } => {
            let fields = definition.fields.iter().map(|(name, part)| (Sample::plain(name), field(part, rng)));
            Sample::object(&fields.collect::<Vec<_>>())
        }
        DataType::Counter => Sample::plain(rng.i32(-2..5)),
        scalar => {
            let (_, quoted, pool) = POOLS.iter().find(|pool| pool.0 == *scalar).unwrap();
            let text = pool[rng.usize(..4).min(rng.usize(..6)).min(3)];
            Sample {
                literal: if *quoted == Quoted::Always { format!("'{text}'") } else { text.into() },
                json: if *quoted == Quoted::Never { text.into() } else { format!("\"{text}\"") },
            }
        }
    }
}

fn field(data_type: &DataType, rng: &mut Rng) -> Sample {
    if rng.u32(0..6) == 0 { Sample::null() } else { sample(data_type, rng) }
}
