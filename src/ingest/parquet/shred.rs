//! Maps CQL types to a Parquet schema, and shreds each wire value into leaf values with their levels.

use std::sync::Arc;

use bigdecimal::BigDecimal;
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

use super::scales::ScaleWriter;
use crate::types::{self, DataType, number};

/// The most digits that DuckDB, Spark and Arrow's usual decimal hold.
const DECIMAL_DIGITS_MAX: i64 = 38;

/// A column of the file, which holds one scalar part of a CQL column.
pub(super) struct LeafColumn {
    pub data_type: DataType,
    /// The most digits seen before the point, in a decimal or a varint.
    whole_digits: i64,
    /// The most digits seen after the point.
    scale: i64,
    pub scales: ScaleWriter,
}

impl LeafColumn {
    /// The one scale that Parquet gives all the values of a decimal or varint column. It is `None` for other
    /// types, and for a column whose values need too many digits, which is written as text.
    pub fn decimal_scale(&self) -> Option<i64> {
        let is_exact = matches!(self.data_type, DataType::Decimal | DataType::VarInt);
        (is_exact && self.whole_digits + self.scale <= DECIMAL_DIGITS_MAX).then_some(self.scale)
    }

    pub fn decimal(&self, wire: &[u8]) -> Option<BigDecimal> {
        match self.data_type {
            DataType::Decimal => number::decimal_from_wire(wire),
            DataType::VarInt => Some(number::varint_from_wire(wire).into()),
            _ => None,
        }
    }

    fn parquet_type(&self, name: &str, repetition: Repetition) -> Result<Type> {
        use DataType::*;
        let (physical, logical) = match self.data_type {
            Boolean => (Physical::BOOLEAN, None),
            TinyInt => (Physical::INT32, Some(LogicalType::integer(8, true))),
            SmallInt => (Physical::INT32, Some(LogicalType::integer(16, true))),
            Int => (Physical::INT32, None),
            BigInt | Counter => (Physical::INT64, None),
            Float => (Physical::FLOAT, None),
            Double => (Physical::DOUBLE, None),
            Date => (Physical::INT32, Some(LogicalType::Date)),
            Time => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::NANOS))),
            Timestamp => (Physical::INT64, Some(LogicalType::timestamp(true, TimeUnit::MILLIS))),
            Uuid | TimeUuid => (Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)),
            Blob => (Physical::BYTE_ARRAY, None),
            _ if let Some(scale) = self.decimal_scale() => (
                Physical::FIXED_LEN_BYTE_ARRAY,
                Some(LogicalType::decimal(scale as i32, DECIMAL_DIGITS_MAX as i32)),
            ),
            // Parquet has no type for an address, and its interval has no sign and no nanoseconds.
            _ => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        };
        let mut builder = Type::primitive_type_builder(name, physical).with_repetition(repetition);
        if let Some(LogicalType::Decimal(decimal)) = &logical {
            builder = builder.with_precision(decimal.precision).with_scale(decimal.scale);
        }
        let length = if physical == Physical::FIXED_LEN_BYTE_ARRAY { 16 } else { -1 };
        builder.with_logical_type(logical).with_length(length).build()
    }
}

/// The Parquet levels of a value.
#[derive(Clone, Copy, Default)]
pub(super) struct Levels {
    pub definition: i16,
    pub repetition: i16,
    /// How many lists, sets and maps enclose the value.
    collections: i16,
}

/// The columns of a file that is to be written.
pub struct ParquetSchema {
    pub(super) columns: Vec<(String, DataType)>,
    pub(super) leaves: Vec<LeafColumn>,
}

impl ParquetSchema {
    pub fn new(columns: Vec<(String, DataType)>) -> Self {
        let mut leaves = Vec::new();
        for (_, data_type) in &columns {
            visit_leaves(data_type, &mut |leaf| {
                leaves.push(LeafColumn {
                    data_type: leaf.clone(),
                    whole_digits: 0,
                    scale: 0,
                    scales: ScaleWriter::default(),
                })
            });
        }
        Self { columns, leaves }
    }

    /// Whether the schema depends on the values. If so, every row must be passed to `observe` before any is
    /// written.
    pub fn has_decimals(&self) -> bool {
        self.leaves.iter().any(|leaf| leaf.decimal_scale().is_some())
    }

    /// Widens the decimal columns to hold this row.
    pub fn observe(&mut self, row: &[Option<&[u8]>]) {
        shred_row(&self.columns, row, &mut |index, _, wire| {
            let leaf = &mut self.leaves[index];
            if let Some(value) = wire.and_then(|wire| leaf.decimal(wire)) {
                let scale = value.fractional_digit_count();
                leaf.whole_digits = leaf.whole_digits.max(value.digits() as i64 - scale);
                leaf.scale = leaf.scale.max(scale);
                if leaf.data_type == DataType::Decimal && leaf.decimal_scale().is_some() {
                    leaf.scales.add(&value);
                }
            }
        });
    }

    pub(super) fn parquet_type(&self) -> Result<TypePtr> {
        let leaves = &mut self.leaves.iter();
        let fields =
            self.columns.iter().map(|(name, data_type)| field(name, data_type, Repetition::OPTIONAL, leaves));
        Type::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?).build().map(Arc::new)
    }
}

fn field(
    name: &str,
    data_type: &DataType,
    repetition: Repetition,
    leaves: &mut std::slice::Iter<LeafColumn>,
) -> Result<TypePtr> {
    let group = |name, repetition, logical, fields| {
        let builder = Type::group_type_builder(name).with_repetition(repetition).with_logical_type(logical);
        builder.with_fields(fields).build().map(Arc::new)
    };
    let mut part = |name: &str, data_type, repetition| field(name, data_type, repetition, leaves);
    let (logical, fields) = match data_type {
        DataType::List { element, .. } | DataType::Set { element, .. } | DataType::Vector { element, .. } => {
            let entry = vec![part("element", element, Repetition::OPTIONAL)?];
            (Some(LogicalType::List), vec![group("list", Repetition::REPEATED, None, entry)?])
        }
        DataType::Map { key, value, .. } => {
            let entry =
                vec![part("key", key, Repetition::REQUIRED)?, part("value", value, Repetition::OPTIONAL)?];
            (Some(LogicalType::Map), vec![group("key_value", Repetition::REPEATED, None, entry)?])
        }
        DataType::Tuple(types) => {
            let fields = (1..)
                .zip(types.iter())
                .map(|(number, it)| part(&format!("_{number}"), it, Repetition::OPTIONAL));
            (None, fields.collect::<Result<_>>()?)
        }
        DataType::User { definition, .. } => {
            let fields = definition.fields.iter().map(|(name, it)| part(name, it, Repetition::OPTIONAL));
            (None, fields.collect::<Result<_>>()?)
        }
        _ => {
            return leaves.next().expect("each leaf was listed").parquet_type(name, repetition).map(Arc::new);
        }
    };
    group(name, repetition, logical, fields)
}

fn visit_leaves(data_type: &DataType, visit: &mut impl FnMut(&DataType)) {
    if data_type.is_scalar() {
        return visit(data_type);
    }
    data_type.part_types().take(entry_width(data_type)).for_each(|part| visit_leaves(part, visit));
}

/// How many parts an entry of a collection has. A tuple or user type is all one entry.
fn entry_width(data_type: &DataType) -> usize {
    match data_type {
        DataType::List { .. } | DataType::Set { .. } | DataType::Vector { .. } => 1,
        DataType::Map { .. } => 2,
        _ => usize::MAX,
    }
}

/// Calls `emit` with the leaf's index, the levels and the value, for each scalar or null in the row.
pub(super) fn shred_row(
    columns: &[(String, DataType)],
    row: &[Option<&[u8]>],
    emit: &mut impl FnMut(usize, Levels, Option<&[u8]>),
) {
    let mut leaf = 0;
    for ((_, data_type), &wire) in columns.iter().zip(row) {
        shred(data_type, wire, true, Levels::default(), &mut leaf, emit);
    }
}

/// Emits the leaves of one value. `leaf` is the index of its first leaf on entry, and is past its last on
/// return.
fn shred(
    data_type: &DataType,
    wire: Option<&[u8]>,
    is_optional: bool,
    mut levels: Levels,
    leaf: &mut usize,
    emit: &mut impl FnMut(usize, Levels, Option<&[u8]>),
) {
    // CQL allows a value of no bytes in a type such as `int`. Parquet does not, so it is written as null.
    let may_be_empty = matches!(data_type, DataType::Text | DataType::Ascii | DataType::Blob);
    let wire = wire.filter(|wire| !wire.is_empty() || may_be_empty || !is_optional);
    levels.definition += i16::from(is_optional && wire.is_some());
    match wire.filter(|wire| !data_type.is_collection() || types::element_count(wire) > 0) {
        None => visit_leaves(data_type, &mut |_| {
            emit(*leaf, levels, None);
            *leaf += 1;
        }),
        Some(wire) if data_type.is_scalar() => {
            emit(*leaf, levels, Some(wire));
            *leaf += 1;
        }
        Some(wire) if entry_width(data_type) < usize::MAX => {
            let (first, width, mut parts) = (*leaf, entry_width(data_type), data_type.parts(wire).peekable());
            (levels.definition, levels.collections) = (levels.definition + 1, levels.collections + 1);
            while parts.peek().is_some() {
                *leaf = first;
                for (index, part) in data_type.part_types().take(width).enumerate() {
                    shred(part, parts.next().flatten(), index + 1 == width, levels, leaf, emit);
                }
                levels.repetition = levels.collections;
            }
        }
        Some(wire) => {
            let mut fields = types::fields(wire);
            data_type
                .part_types()
                .for_each(|part| shred(part, fields.next().flatten(), true, levels, leaf, emit));
        }
    }
}
