//! The rules for types: which ones may be declared, and where a value of one type may stand for another.
//!
//! Both schema changes and expressions follow these rules, which are Cassandra's.

use super::lookup::find_type;
use crate::cql::ast::Type;
use crate::error::Result;
use crate::schema::Schema;
use crate::types::DataType;

/// The most parts that a type may have, with its user types expanded. They are written out in full wherever
/// they are used, in the manifest and on the wire, so a few nested definitions could otherwise make a type of
/// any size.
pub const PARTS_MAX: usize = 10_000;
const DEPTH_MAX: usize = 16;

/// Turns a type as it was written into a `DataType`. User types are looked up in `keyspace`.
pub fn resolve_type(written: &Type, schema: &Schema, keyspace: &str) -> Result<DataType> {
    let resolved = resolve(written, false, schema, keyspace)?;
    check_size(&resolved).map(|()| resolved)
}

pub fn check_size(data_type: &DataType) -> Result<()> {
    fn fits(data_type: &DataType, depth: usize, parts: &mut usize) -> bool {
        *parts += 1;
        depth <= DEPTH_MAX
            && *parts <= PARTS_MAX
            && data_type.inner_types().all(|part| fits(part, depth + 1, parts))
    }
    ensure!(fits(data_type, 0, &mut 0), "a type has {DEPTH_MAX} levels and {PARTS_MAX} parts at most");
    Ok(())
}

fn resolve(written: &Type, frozen: bool, schema: &Schema, keyspace: &str) -> Result<DataType> {
    let part = |written, frozen| {
        let part = resolve(written, frozen, schema, keyspace)?;
        ensure!(part != DataType::Counter, "a counter cannot be part of another type");
        ensure!(!part.is_multi_cell(), "inside a collection, write frozen<{part}>");
        Ok(part)
    };
    let sorted = |written| {
        let part = part(written, frozen)?;
        ensure!(
            part != DataType::Duration,
            "durations have no order, so they cannot be a set's elements or a map's keys"
        );
        Ok(part)
    };
    Ok(match written {
        Type::Native(native) => native.clone(),
        Type::Frozen(inner) => resolve(inner, true, schema, keyspace)?,
        Type::List(element) => DataType::list(part(element, frozen)?, frozen),
        Type::Set(element) => DataType::set(sorted(element)?, frozen),
        Type::Map(key, value) => DataType::map(sorted(key)?, part(value, frozen)?, frozen),
        Type::Tuple(all) => DataType::Tuple(all.iter().map(|one| part(one, true)).collect::<Result<_>>()?),
        Type::Vector(element, dimension) => {
            let element = resolve(element, frozen, schema, keyspace)?;
            ensure!(element != DataType::Counter, "a counter cannot be part of another type");
            ensure!(*dimension > 0, "a vector has at least one element");
            DataType::vector(element, dimension.unsigned_abs())
        }
        Type::User(name) => {
            ensure!(
                name.keyspace.as_ref().is_none_or(|named| named == keyspace),
                "a user type serves only in its own keyspace"
            );
            DataType::User { definition: find_type(schema, keyspace, &name.name)?.clone(), frozen }
        }
    })
}

/// Whether the user type called `name` occurs in `data_type`, at any depth.
pub fn uses(data_type: &DataType, name: &str) -> bool {
    data_type.contains(&|part| matches!(part, DataType::User { definition, .. } if definition.name == name))
}

/// How well a value suits a place of some type, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assignability {
    NotAssignable,
    /// The value is allowed there, but its own type is another or is not known.
    Weak,
    Exact,
}

/// Whether a value of type `found` may be used where `wanted` is required, with no change to its bytes.
pub fn is_assignable(found: &DataType, wanted: &DataType) -> bool {
    type_assignability(found, wanted) != Assignability::NotAssignable
}

pub fn type_assignability(found: &DataType, wanted: &DataType) -> Assignability {
    use DataType::*;
    let parts = |count| {
        let pairs = found.part_types().zip(wanted.part_types()).take(count);
        pairs.map(|(found, wanted)| type_assignability(found, wanted)).min().unwrap_or(Assignability::Exact)
    };
    match (found, wanted) {
        _ if found == wanted => Assignability::Exact,
        (List { .. }, List { .. }) | (Set { .. }, Set { .. }) => parts(1),
        (Map { .. }, Map { .. }) => parts(2),
        (Tuple(some), Tuple(all)) if some.len() <= all.len() => parts(some.len()).min(Assignability::Weak),
        (User { definition: one, .. }, User { definition: other, .. }) if one == other => {
            Assignability::Exact
        }
        (_, Blob)
        | (Ascii, Text)
        | (TimeUuid, Uuid)
        | (Int | BigInt | Timestamp, VarInt)
        | (Int, Date)
        | (BigInt, Timestamp | Time | Counter)
        | (Timestamp, BigInt) => Assignability::Weak,
        _ => Assignability::NotAssignable,
    }
}
