//! Lists the overloads that a call, cast or operator may mean. The expression compiler then picks one.
//!
//! Named scalar functions come from the table in `scalar.rs`. This file adds the aggregates, the operators,
//! the casts and the conversions to and from `blob`.

use super::aggregate::AGGREGATES;
use super::scalar::{SCALAR_FUNCTIONS, ScalarFunction, Signatures};
use super::{Aggregate, Function, Operation};
use crate::cql::ast::{Arithmetic, Expr, Name};
use crate::error::{Result, invalid};
use crate::query::lookup::suggestion;
use crate::schema::Table;
use crate::types::DataType::{self, *};

const NUMBERS: [DataType; 9] = [TinyInt, SmallInt, Int, BigInt, Float, Double, Decimal, VarInt, Counter];

/// One overload: its operation, the types of its parameters, and the type of its result.
type Overload = (Operation, Vec<DataType>, DataType);

pub fn count_rows() -> Function {
    let operation = Operation::Aggregate(Aggregate::CountRows);
    Function { name: "count".into(), operation, parameters: Vec::new(), result: BigInt }
}

/// `+` on two values of a number or text type.
pub fn addition(of: &DataType) -> Function {
    let operation = Operation::Arithmetic(Arithmetic::Add);
    Function { name: "+".into(), operation, parameters: vec![of.clone(); 2], result: of.clone() }
}

/// The cast from one type to another, if there is one.
pub fn cast(from: &DataType, to: &DataType) -> Option<Function> {
    let (operation, parameters, result) =
        casts(to).into_iter().find(|(_, parameters, _)| parameters[0] == *from)?;
    Some(Function { name: format!("cast_as_{to}"), operation, parameters, result })
}

/// Every overload that a call, cast or operator may mean. A generic function takes its types from `first`,
/// the type of its first argument, or from `wanted`, the type that its place requires.
pub fn overloads(
    call: &Expr,
    first: Option<&DataType>,
    wanted: Option<&DataType>,
    table: &Table,
) -> Result<Vec<Function>> {
    let (name, overloads) = match call {
        // This is for `now() - 1h`. It is offered only for a timeuuid, since it would make `? - 1h` ambiguous.
        Expr::Arithmetic(_, operator @ (Arithmetic::Add | Arithmetic::Subtract), _)
            if first == Some(&TimeUuid) =>
        {
            (
                operator.symbol().to_owned(),
                vec![(Operation::Arithmetic(*operator), vec![TimeUuid, Duration], Timestamp)],
            )
        }
        Expr::Arithmetic(_, operator, _) => (operator.symbol().to_owned(), arithmetic(*operator)),
        Expr::Cast(_, to) => (format!("cast_as_{to}"), casts(to)),
        Expr::Call(function, _) => (function.name.clone(), named(function, first, wanted, table)?),
        _ => ("-".to_owned(), numeric(Operation::Negate)),
    };
    let function =
        |(operation, parameters, result)| Function { name: name.clone(), operation, parameters, result };
    Ok(overloads.into_iter().map(function).collect())
}

fn numeric(operation: Operation) -> Vec<Overload> {
    NUMBERS.map(|number| (operation, vec![number.clone()], number)).into()
}

fn named(
    function: &Name,
    first: Option<&DataType>,
    wanted: Option<&DataType>,
    table: &Table,
) -> Result<Vec<Overload>> {
    let name = function.name.as_str();
    if function.keyspace.as_ref().is_none_or(|keyspace| keyspace == "system") {
        // Cassandra's older names have no underscores: `toTimestamp` arrives here as `totimestamp`.
        let is_named =
            |known: &str| known == name || known.bytes().filter(|byte| *byte != b'_').eq(name.bytes());
        let mut overloads = Vec::new();
        for scalar in SCALAR_FUNCTIONS.iter().filter(|scalar| is_named(scalar.name)) {
            overloads.extend(scalar_overloads(scalar, first, wanted, table)?);
        }
        if !overloads.is_empty() {
            return Ok(overloads);
        }
        if let Some((_, aggregate)) = AGGREGATES.into_iter().find(|(known, _)| *known == name) {
            return aggregate_overloads(name, aggregate, first.or(wanted));
        }
        if let Some(overloads) = conversion(name) {
            return Ok(overloads);
        }
    }
    ensure!(name != "median", "there is no function median; use percentile(x, 0.5)");
    let known = SCALAR_FUNCTIONS
        .iter()
        .map(|scalar| scalar.name)
        .chain(AGGREGATES.map(|(known, _)| known))
        .chain(["coalesce"]);
    refuse!("there is no function {name}{}", suggestion(name, known))
}

fn scalar_overloads(
    scalar: &'static ScalarFunction,
    first: Option<&DataType>,
    wanted: Option<&DataType>,
    table: &Table,
) -> Result<Vec<Overload>> {
    let (name, operation) = (scalar.name, Operation::Scalar(scalar));
    Ok(match scalar.signatures {
        Signatures::Fixed(all) => {
            all.iter().map(|(parameters, result)| (operation, parameters.to_vec(), result.clone())).collect()
        }
        Signatures::Numeric => numeric(operation),
        Signatures::NumberAndInt => {
            let numbers = NUMBERS.into_iter().filter(|number| first.is_none_or(|first| first == number));
            numbers.map(|number| (operation, vec![number.clone(), Int], number)).collect()
        }
        Signatures::Generic(result_type) => {
            let of = known_type(name, first)?;
            let result = result_type(of).ok_or_else(|| invalid(format_args!("{name} does not take {of}")))?;
            vec![(operation, vec![of.clone()], result)]
        }
        Signatures::OfPartitionKey => {
            let key = table.partition_key().iter().map(|column| column.data_type.clone());
            vec![(operation, key.collect(), BigInt)]
        }
        Signatures::TwoVectors => {
            let of = known_type(name, first)?;
            ensure!(of.float_dimension().is_some(), "{name} takes vectors of floats, and not {of}");
            vec![(operation, vec![of.clone(); 2], Float)]
        }
        Signatures::TextToAny => {
            let Some(wanted) = wanted else { refuse!("{name} needs a known type, as in (int){name}(…)") };
            vec![(operation, vec![Text], wanted.clone())]
        }
    })
}

/// `of` is the type of the first argument, if that is known.
fn aggregate_overloads(name: &str, aggregate: Aggregate, of: Option<&DataType>) -> Result<Vec<Overload>> {
    let operation = Operation::Aggregate(aggregate);
    // A value of any type is assignable to a blob.
    let of = match aggregate {
        Aggregate::Sum | Aggregate::Average => return Ok(numeric(operation)),
        Aggregate::Count | Aggregate::ApproxCountDistinct => &Blob,
        _ => known_type(name, of)?,
    };
    let result = aggregate
        .result_type(of)
        .ok_or_else(|| invalid(format_args!("{name} takes numbers, and not {of}")))?;
    let forms = match aggregate {
        _ if aggregate.takes_fraction() => vec![vec![of.clone(), Double]],
        _ if aggregate.is_timed() => vec![vec![of.clone()], vec![of.clone(), Blob]],
        _ => vec![vec![of.clone()]],
    };
    Ok(forms.into_iter().map(|parameters| (operation, parameters, result.clone())).collect())
}

fn known_type<'a>(name: &str, argument: Option<&'a DataType>) -> Result<&'a DataType> {
    argument.ok_or_else(|| {
        invalid(format_args!("{name} needs an argument of a known type: a column, or a value such as (int)?"))
    })
}

/// The overload of a name such as `int_as_blob` or `blobAsInt`.
fn conversion(name: &str) -> Option<Vec<Overload>> {
    let other = |name| DataType::scalar(name).filter(|other| *other != Blob);
    let from_blob = name.strip_prefix("blob_as_").or(name.strip_prefix("blobas")).and_then(other);
    let to_blob = name.strip_suffix("_as_blob").or(name.strip_suffix("asblob")).and_then(other);
    let (from, to) = from_blob.map(|to| (Blob, to)).or(to_blob.map(|from| (from, Blob)))?;
    Some(vec![(Operation::Reinterpret, vec![from], to)])
}

fn casts(to: &DataType) -> Vec<Overload> {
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

fn arithmetic(operator: Arithmetic) -> Vec<Overload> {
    let pairs = NUMBERS.into_iter().flat_map(|left| NUMBERS.map(|right| [left.clone(), right]));
    let mut overloads: Vec<_> = pairs.map(|pair| (wider(&pair), pair)).collect();
    if matches!(operator, Arithmetic::Add | Arithmetic::Subtract) {
        overloads.extend([(Timestamp, [Timestamp, Duration]), (Date, [Date, Duration])]);
    }
    if operator == Arithmetic::Add {
        overloads.extend([
            (Text, [Text, Text]),
            (Ascii, [Ascii, Ascii]),
            (Text, [Ascii, Text]),
            (Text, [Text, Ascii]),
        ]);
    }
    overloads
        .into_iter()
        .map(|(result, pair)| (Operation::Arithmetic(operator), pair.into(), result))
        .collect()
}

/// The type in which two numbers are combined.
pub fn wider(pair: &[DataType; 2]) -> DataType {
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
