//! Converts a typed value from a Parquet file to the type of the table's column.
//!
//! Collections and structs are converted element by element. Most other pairs of different types go by way of
//! text, and so follow the same rules as CSV.

use super::convert::{ParseOptions, is_textual};
use super::record::{Cell, Form};
use super::{ValueError, excerpt, same_name, write_text};
use crate::types::{self, DataType};

/// Whether the value is a NaN that stands for null. pandas turns a column of integers into doubles if some
/// values are missing, and writes NaN for those.
#[inline]
pub(super) fn is_missing(from: &DataType, wire: &[u8], to: &DataType) -> bool {
    matches!(from, DataType::Double)
        && !matches!(to, DataType::Float | DataType::Double)
        && wire.try_into().is_ok_and(|bytes| f64::from_be_bytes(bytes).is_nan())
}

/// Appends the value's wire bytes, with no length before them.
pub(super) fn cast(
    from: &DataType,
    wire: &[u8],
    to: &DataType,
    parse_options: &ParseOptions,
    out: &mut Vec<u8>,
) -> Result<(), ValueError> {
    use DataType::*;
    match (from, to) {
        (TinyInt | SmallInt | Int | BigInt, TinyInt | SmallInt | Int | BigInt | Counter) => {
            return super::convert::put_integer(types::integer(wire).unwrap_or(0), to, out);
        }
        (List { .. }, List { .. } | Set { .. } | Tuple(_) | Vector { .. })
        | (Map { .. }, Map { .. })
        | (User { .. }, User { .. } | Tuple(_)) => {
            out.extend_from_slice(&to.normalize(&cast_parts(from, wire, to, parse_options)?));
        }
        _ if from == to => {
            to.validate(wire).map_err(|error| ValueError::wrong(format_args!("is refused: {error}")))?;
            types::append(out, wire);
        }
        // Older writers do not mark which of their bytes are text.
        (Text | Blob, _) if *from == Text || is_textual(to) => {
            let text = str::from_utf8(wire).map_err(|_| ValueError::wrong("is not UTF-8"))?;
            parse_options.convert(Cell { text, form: Form::Quoted }, to, out)?;
        }
        _ => {
            let mut text = String::new();
            write_text(from, wire, &mut text);
            parse_options.convert(Cell { text: &text, form: Form::Json }, to, out)?;
        }
    }
    Ok(())
}

/// Casts each element or field. The fields of two user types are matched by name, and others by position.
fn cast_parts(
    from: &DataType,
    wire: &[u8],
    to: &DataType,
    parse_options: &ParseOptions,
) -> Result<Vec<u8>, ValueError> {
    let part = |from: &DataType, wire: Option<&[u8]>, to: &DataType| {
        let mut out = Vec::new();
        wire.map(|wire| cast(from, wire, to, parse_options, &mut out).map(|()| out)).transpose()
    };
    let parts = from.part_types().zip(from.parts(wire));
    if let (DataType::User { definition: own, .. }, DataType::User { definition, .. }) = (from, to) {
        let mut fields = vec![None; definition.fields.len()];
        for ((name, _), (from, wire)) in own.fields.iter().zip(parts).filter(|(_, (_, wire))| wire.is_some())
        {
            let names = || definition.fields.iter().map(|field| &field.0);
            let index =
                names().position(|it| it == name).or_else(|| names().position(|it| same_name(it, name)));
            let index = index.ok_or_else(|| {
                ValueError::wrong(format_args!("has the field {}, which {to} lacks", excerpt(name)))
            })?;
            fields[index] = part(from, wire, &definition.fields[index].1)?;
        }
        return Ok(types::pack_fields(fields));
    }
    let mut part_types = to.part_types();
    let cast_next = |(from, wire)| {
        let to_part =
            part_types.next().ok_or_else(|| ValueError::wrong(format_args!("has more parts than {to}")))?;
        part(from, wire, to_part)
    };
    let parts: Vec<_> = parts.map(cast_next).collect::<Result<_, _>>()?;
    let is_vector = matches!(to, DataType::Vector { .. });
    if !to.is_collection() && !is_vector {
        return Ok(types::pack_fields(parts));
    }
    if parts.contains(&None) {
        return Err(ValueError::wrong("holds null, which a collection cannot"));
    }
    if is_vector {
        let elements = Vec::from_iter(parts.into_iter().flatten());
        return to
            .sequence_of(&elements)
            .map_err(|error| ValueError::wrong(format_args!("is refused: {error}")));
    }
    // A collection starts with its element count, which the cast does not change.
    Ok([&wire[..4], &types::pack_fields(parts)].concat())
}
