//! The names and types of the built-in functions.

use super::number::Math;
use super::{Aggregate, Function, Operation};
use crate::cql::ast::{Arithmetic, Expr};
use crate::error::{Result, invalid};
use crate::query::planner::suggestion;
use crate::schema::Table;
use crate::types::DataType::{self, *};

const NUMBERS: [DataType; 9] = [TinyInt, SmallInt, Int, BigInt, Float, Double, Decimal, VarInt, Counter];

/// Each may also be written without its underscores.
#[rustfmt::skip]
const NAMES: &[&str] = &[
    "abs", "avg", "collection_avg", "collection_count", "collection_max", "collection_min", "collection_sum",
    "count", "current_date", "current_time", "current_timestamp", "current_timeuuid", "exp", "floor",
    "from_json", "log", "log10", "map_keys", "map_values", "max", "max_timeuuid", "min", "min_timeuuid", "now",
    "round", "sum", "to_date", "to_json", "to_timestamp", "to_unix_timestamp", "token", "uuid",
];

/// An operation, its parameters and its result.
type Form = (Operation, Vec<DataType>, DataType);

pub fn count_rows() -> Function {
    let operation = Operation::Aggregate(Aggregate::CountRows);
    Function { name: "count".into(), operation, parameters: Vec::new(), result: BigInt }
}

/// `+` on two values of a number or text type.
pub fn addition(of: &DataType) -> Function {
    let operation = Operation::Arithmetic(Arithmetic::Add);
    Function { name: "+".into(), operation, parameters: vec![of.clone(); 2], result: of.clone() }
}

/// All that a call, cast or operator may mean. Generic functions take their types from the `first`
/// argument, or from what is `wanted` of them.
pub fn overloads(
    call: &Expr,
    first: Option<&DataType>,
    wanted: Option<&DataType>,
    table: &Table,
) -> Result<Vec<Function>> {
    let (name, forms) = match call {
        Expr::Arithmetic(_, operator, _) => (operator.symbol().to_owned(), arithmetic(*operator)),
        Expr::Cast(_, to) => (format!("cast_as_{to}"), casts(to)),
        Expr::Call(function, _) => {
            let name = function.name.as_str();
            let is_built_in = function.keyspace.as_ref().is_none_or(|keyspace| keyspace == "system");
            let known = NAMES.iter().find(|known| **known == name || known.replace('_', "") == name);
            let forms = match known.filter(|_| is_built_in) {
                Some(known) => named(known, first, wanted, table)?,
                None => conversion(name).filter(|_| is_built_in).ok_or_else(|| {
                    invalid(format_args!(
                        "there is no function {name}{}",
                        suggestion(name, NAMES.iter().copied())
                    ))
                })?,
            };
            (name.to_owned(), forms)
        }
        _ => ("-".to_owned(), numeric(Operation::Math(Math::Negate))),
    };
    let function =
        |(operation, parameters, result)| Function { name: name.clone(), operation, parameters, result };
    Ok(forms.into_iter().map(function).collect())
}

fn numeric(operation: Operation) -> Vec<Form> {
    NUMBERS.map(|number| (operation, vec![number.clone()], number)).into()
}

fn named(
    name: &str,
    first: Option<&DataType>,
    wanted: Option<&DataType>,
    table: &Table,
) -> Result<Vec<Form>> {
    let now = |result| vec![(Operation::Now, Vec::new(), result)];
    let convert = |from: &[DataType], to: DataType| {
        from.iter().map(|from| (Operation::Cast, vec![from.clone()], to.clone())).collect()
    };
    Ok(match name {
        "now" | "current_timeuuid" => now(TimeUuid),
        "current_timestamp" => now(Timestamp),
        "current_date" => now(Date),
        "current_time" => now(Time),
        "uuid" => vec![(Operation::RandomUuid, Vec::new(), Uuid)],
        "min_timeuuid" => vec![(Operation::LeastTimeuuid, vec![Timestamp], TimeUuid)],
        "max_timeuuid" => vec![(Operation::GreatestTimeuuid, vec![Timestamp], TimeUuid)],
        "to_date" => convert(&[TimeUuid, Timestamp], Date),
        "to_timestamp" => convert(&[TimeUuid, Date], Timestamp),
        "to_unix_timestamp" => convert(&[TimeUuid, Timestamp, Date], BigInt),
        "floor" => [
            (vec![Timestamp, Duration], Timestamp),
            (vec![Timestamp, Duration, Timestamp], Timestamp),
            (vec![TimeUuid, Duration], Timestamp),
            (vec![TimeUuid, Duration, Timestamp], Timestamp),
            (vec![Date, Duration], Date),
            (vec![Date, Duration, Date], Date),
            (vec![Time, Duration], Time),
        ]
        .map(|(parameters, result)| (Operation::Floor, parameters, result))
        .into(),
        "abs" => numeric(Operation::Math(Math::Abs)),
        "exp" => numeric(Operation::Math(Math::Exp)),
        "log" => numeric(Operation::Math(Math::Log)),
        "log10" => numeric(Operation::Math(Math::Log10)),
        "round" => numeric(Operation::Math(Math::Round)),
        "sum" => numeric(Operation::Aggregate(Aggregate::Sum)),
        "avg" => numeric(Operation::Aggregate(Aggregate::Average)),
        "count" => vec![(Operation::Aggregate(Aggregate::Count), vec![Blob], BigInt)],
        "token" => {
            let key = table.partition_key().iter().map(|column| column.data_type.clone());
            vec![(Operation::Token, key.collect(), BigInt)]
        }
        "from_json" => {
            let Some(wanted) = wanted else {
                refuse!("from_json needs a known type, as in (int)from_json(…)")
            };
            vec![(Operation::FromJson, vec![Text], wanted.clone())]
        }
        _ => {
            let Some(of) = first.or(wanted.filter(|_| matches!(name, "min" | "max"))) else {
                refuse!("{name} needs an argument of a known type: a column, or a value such as (int)?");
            };
            let (operation, result) =
                generic(name, of).ok_or_else(|| invalid(format_args!("{name} does not take {of}")))?;
            vec![(operation, vec![of.clone()], result)]
        }
    })
}

fn generic(name: &str, of: &DataType) -> Option<(Operation, DataType)> {
    let fold = |aggregate, result: &DataType| Some((Operation::Fold(aggregate), result.clone()));
    match (name, of) {
        ("to_json", _) => Some((Operation::ToJson, Text)),
        ("min", _) => Some((Operation::Aggregate(Aggregate::Min), of.clone())),
        ("max", _) => Some((Operation::Aggregate(Aggregate::Max), of.clone())),
        ("map_keys", Map { key, .. }) => {
            Some((Operation::MapKeys, DataType::set(DataType::clone(key), false)))
        }
        ("map_values", Map { value, .. }) => {
            Some((Operation::MapValues, DataType::list(DataType::clone(value), false)))
        }
        ("collection_count", _) if of.is_collection() => fold(Aggregate::Count, &Int),
        (_, List { element, .. } | Set { element, .. }) => match name {
            "collection_min" => fold(Aggregate::Min, element),
            "collection_max" => fold(Aggregate::Max, element),
            "collection_sum" if element.is_number() => fold(Aggregate::Sum, element),
            "collection_avg" if element.is_number() => fold(Aggregate::Average, element),
            _ => None,
        },
        _ => None,
    }
}

/// `int_as_blob`, `blobAsInt` and their kin.
fn conversion(name: &str) -> Option<Vec<Form>> {
    let other = |name| DataType::scalar(name).filter(|other| *other != Blob);
    let from_blob = name.strip_prefix("blob_as_").or(name.strip_prefix("blobas")).and_then(other);
    let to_blob = name.strip_suffix("_as_blob").or(name.strip_suffix("asblob")).and_then(other);
    let (from, to) = from_blob.map(|to| (Blob, to)).or(to_blob.map(|from| (from, Blob)))?;
    Some(vec![(Operation::Reinterpret, vec![from], to)])
}

fn casts(to: &DataType) -> Vec<Form> {
    let from: Vec<DataType> = match to {
        Text | Ascii => {
            NUMBERS.into_iter().chain([Ascii, Inet, Boolean, TimeUuid, Timestamp, Date, Time, Uuid]).collect()
        }
        Date | Timestamp => vec![TimeUuid, Timestamp, Date],
        Counter => Vec::new(),
        BigInt => NUMBERS.into_iter().chain([Timestamp]).collect(),
        _ if to.is_number() => NUMBERS.into(),
        _ => Vec::new(),
    };
    from.into_iter().filter(|from| from != to).map(|from| (Operation::Cast, vec![from], to.clone())).collect()
}

fn arithmetic(operator: Arithmetic) -> Vec<Form> {
    let pairs = NUMBERS.into_iter().flat_map(|left| NUMBERS.map(|right| [left.clone(), right]));
    let mut forms: Vec<_> = pairs.map(|pair| (wider(&pair), pair)).collect();
    if matches!(operator, Arithmetic::Add | Arithmetic::Subtract) {
        forms.extend([(Timestamp, [Timestamp, Duration]), (Date, [Date, Duration])]);
    }
    if operator == Arithmetic::Add {
        forms.extend([
            (Text, [Text, Text]),
            (Ascii, [Ascii, Ascii]),
            (Text, [Ascii, Text]),
            (Text, [Text, Ascii]),
        ]);
    }
    forms.into_iter().map(|(result, pair)| (Operation::Arithmetic(operator), pair.into(), result)).collect()
}

/// The type in which two numbers are combined.
fn wider(pair: &[DataType; 2]) -> DataType {
    let fractional = pair.iter().any(|number| matches!(number, Float | Double | Decimal));
    match (pair.iter().map(|number| number.fixed_width().unwrap_or(usize::MAX)).max(), fractional) {
        (Some(1), _) => TinyInt,
        (Some(2), _) => SmallInt,
        (Some(4), false) => Int,
        (Some(4), true) => Float,
        (Some(8), false) => BigInt,
        (Some(8), true) => Double,
        (_, false) => VarInt,
        (_, true) => Decimal,
    }
}
