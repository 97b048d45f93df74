//! The named scalar functions, such as `abs`, `now` and `to_json`.
//!
//! # Adding a function
//!
//! Add one entry to [`SCALAR_FUNCTIONS`], with the function's name, its signatures and its body. This one
//! would count the bytes of a text or blob:
//!
//! ```text
//! scalar("byte_count", Fixed(&[(&[Text], Int), (&[Blob], Int)]), |call| {
//!     Ok(Some((call.arguments[0].len() as i32).to_be_bytes().to_vec()))
//! })
//! .added(),
//! ```
//!
//! No other code changes. The parser, overload resolution and the suggestions in error messages all work from
//! this table, and the name is also accepted without its underscores. Then list the function in
//! `docs/cql.md`, and test it under `tests/cql`.
//!
//! The body gets its arguments in wire form, and returns the wire form of the result, or `None` for null. It is
//! not called if an argument is null, or is an empty number or time: the result is then null. The methods of
//! [`ScalarFunction`] change that, and mark a function as monotonic or as one that Cassandra lacks.

use self::Signatures::{Fixed, Generic, NumberAndInt, Numeric, OfPartitionKey, TextToAny, TwoVectors};
use super::number::{self, Math, Number};
use super::{Aggregate, Aggregator, Function, PatternKind, Scorer, Similarity, time};
use crate::error::Result;
use crate::query::Context;
use crate::storage::PartitionKey;
use crate::types::DataType::{self, *};
use crate::types::{self, timeuuid};

pub static SCALAR_FUNCTIONS: &[ScalarFunction] = &[
    // Numbers
    scalar("abs", Numeric, |call| math(call, Math::Abs)),
    scalar("exp", Numeric, |call| math(call, Math::Exp)),
    scalar("log", Numeric, |call| math(call, Math::Log)),
    scalar("log10", Numeric, |call| math(call, Math::Log10)),
    scalar("round", Numeric, |call| math(call, Math::Round)),
    scalar("round", NumberAndInt, round_to_places).added(),
    // Texts
    scalar("length", Fixed(&[(&[Text], Int)]), |call| {
        Ok(Some((text(call).chars().count() as u32).to_be_bytes().to_vec()))
    })
    .added(),
    scalar("lower", Fixed(&[(&[Text], Text)]), |call| Ok(Some(text(call).to_lowercase().into()))).added(),
    scalar("upper", Fixed(&[(&[Text], Text)]), |call| Ok(Some(text(call).to_uppercase().into()))).added(),
    search("like", PatternKind::Like, &[(&[Text, Text], Boolean), (&[Text, Text, Text], Boolean)]),
    search("ilike", PatternKind::Ilike, &[(&[Text, Text], Boolean), (&[Text, Text, Text], Boolean)]),
    search("regexp_like", PatternKind::Regex, &[(&[Text, Text], Boolean)]),
    search("has_word", PatternKind::Words, &[(&[Text, Text], Boolean)]),
    // Times
    scalar("now", Fixed(&[(&[], TimeUuid)]), now),
    scalar("current_timeuuid", Fixed(&[(&[], TimeUuid)]), now),
    scalar("current_timestamp", Fixed(&[(&[], Timestamp)]), now),
    scalar("current_date", Fixed(&[(&[], Date)]), now),
    scalar("current_time", Fixed(&[(&[], Time)]), now),
    scalar("min_timeuuid", Fixed(&[(&[Timestamp], TimeUuid)]), min_timeuuid).monotonic(),
    scalar("max_timeuuid", Fixed(&[(&[Timestamp], TimeUuid)]), max_timeuuid).monotonic(),
    scalar("to_date", Fixed(&[(&[TimeUuid], Date), (&[Timestamp], Date)]), convert_time).monotonic(),
    scalar("to_timestamp", Fixed(&[(&[TimeUuid], Timestamp), (&[Date], Timestamp)]), convert_time)
        .monotonic(),
    scalar(
        "to_unix_timestamp",
        Fixed(&[(&[TimeUuid], BigInt), (&[Timestamp], BigInt), (&[Date], BigInt)]),
        convert_time,
    )
    .monotonic(),
    // Cassandra 2's names for two of those.
    scalar("date_of", Fixed(&[(&[TimeUuid], Timestamp)]), convert_time).monotonic().added(),
    scalar("unix_timestamp_of", Fixed(&[(&[TimeUuid], BigInt)]), convert_time).monotonic().added(),
    scalar(
        "floor",
        Fixed(&[
            (&[Timestamp, Duration], Timestamp),
            (&[Timestamp, Duration, Timestamp], Timestamp),
            (&[TimeUuid, Duration], Timestamp),
            (&[TimeUuid, Duration, Timestamp], Timestamp),
            (&[Date, Duration], Date),
            (&[Date, Duration, Date], Date),
            (&[Time, Duration], Time),
        ]),
        |call| time::floor(&call.function.parameters, call.arguments).map(Some),
    )
    .monotonic(),
    scalar(
        "time_bucket",
        Fixed(&[
            (&[Duration, Timestamp], Timestamp),
            (&[Duration, Timestamp, Text], Timestamp),
            (&[Duration, TimeUuid], Timestamp),
            (&[Duration, TimeUuid, Text], Timestamp),
            (&[Duration, Date], Date),
        ]),
        time_bucket,
    )
    .monotonic()
    .added(),
    // Collections
    scalar("map_keys", Generic(set_of_keys), |call| {
        Ok(Some(types::pack_elements(types::entries(call.arguments[0]).map(|entry| entry.0))))
    }),
    scalar("map_values", Generic(list_of_values), |call| {
        Ok(Some(types::pack_elements(types::entries(call.arguments[0]).map(|entry| entry.1))))
    }),
    scalar("collection_count", Generic(|of| of.is_collection().then_some(Int)), |call| {
        Ok(Some((types::element_count(call.arguments[0]) as u32).to_be_bytes().to_vec()))
    }),
    scalar("collection_min", Generic(element_type), |call| aggregate_elements(call, Aggregate::Min)),
    scalar("collection_max", Generic(element_type), |call| aggregate_elements(call, Aggregate::Max)),
    scalar("collection_sum", Generic(numeric_element_type), |call| aggregate_elements(call, Aggregate::Sum)),
    scalar("collection_avg", Generic(numeric_element_type), |call| {
        aggregate_elements(call, Aggregate::Average)
    }),
    // Vectors
    scalar("similarity_cosine", TwoVectors, |call| similarity(call, Similarity::Cosine)),
    scalar("similarity_dot_product", TwoVectors, |call| similarity(call, Similarity::DotProduct)),
    scalar("similarity_euclidean", TwoVectors, |call| similarity(call, Similarity::Euclidean)),
    // Others
    scalar("uuid", Fixed(&[(&[], Uuid)]), |_| Ok(Some(uuid::Uuid::new_v4().into_bytes().to_vec()))),
    scalar("token", OfPartitionKey, token).taking_empty(),
    scalar("to_json", Generic(|_| Some(Text)), to_json).taking_empty().on_null(b"null"),
    scalar("from_json", TextToAny, from_json),
];

#[derive(Debug)]
pub struct ScalarFunction {
    /// The name in lower case, with underscores between its words.
    pub name: &'static str,
    pub signatures: Signatures,
    pub body: Body,
    pub is_monotonic: bool,
    pub takes_empty: bool,
    pub result_on_null: Option<&'static [u8]>,
    pub is_in_cassandra: bool,
    pub pattern_kind: Option<PatternKind>,
}

impl PartialEq for ScalarFunction {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

/// The types that a function takes and returns.
#[derive(Clone, Copy, Debug)]
pub enum Signatures {
    /// The parameter types and the result type of each overload.
    Fixed(&'static [(&'static [DataType], DataType)]),
    /// Takes one number of any type, and returns the same type.
    Numeric,
    /// The same, with an int as a second argument.
    NumberAndInt,
    /// Takes one argument. This gives the result type for the argument's type, or `None` to refuse that type.
    Generic(fn(&DataType) -> Option<DataType>),
    /// Takes the columns of the table's partition key, and returns a bigint.
    OfPartitionKey,
    /// Takes a text, and returns whichever type the place of the call requires.
    TextToAny,
    /// Takes two vectors of floats, of one dimension, and returns a float.
    TwoVectors,
}

type Body = fn(&Call) -> Result<Option<Vec<u8>>>;

/// One call of a scalar function.
pub struct Call<'a> {
    /// The overload that was chosen, which has the types of the parameters and of the result.
    pub function: &'a Function,
    /// The wire form of each argument. None of them is null.
    pub arguments: &'a [&'a [u8]],
    pub context: &'a Context<'a>,
}

const fn scalar(name: &'static str, signatures: Signatures, body: Body) -> ScalarFunction {
    ScalarFunction {
        name,
        signatures,
        body,
        is_monotonic: false,
        takes_empty: false,
        result_on_null: None,
        is_in_cassandra: true,
        pattern_kind: None,
    }
}

/// A function that tests whether its first argument fits the pattern that the others give.
const fn search(
    name: &'static str,
    kind: PatternKind,
    forms: &'static [(&'static [DataType], DataType)],
) -> ScalarFunction {
    let body: Body = |call| {
        let pattern =
            call.function.pattern_kind().expect("a search has a pattern").compile(&call.arguments[1..])?;
        Ok(Some(vec![pattern.matches(call.arguments[0]).into()]))
    };
    ScalarFunction { pattern_kind: Some(kind), ..scalar(name, Fixed(forms), body).added() }
}

impl ScalarFunction {
    /// Declares that Cassandra lacks the function, so that a query with it needs no ALLOW FILTERING.
    const fn added(self) -> Self {
        Self { is_in_cassandra: false, ..self }
    }

    /// Declares that the result never falls as its time rises. Such a function of a clustering column keeps the rows
    /// of a group adjacent.
    const fn monotonic(self) -> Self {
        Self { is_monotonic: true, ..self }
    }

    /// Passes an empty number or time to the body, instead of treating it as null.
    const fn taking_empty(self) -> Self {
        Self { takes_empty: true, ..self }
    }

    /// Sets the result for a null argument.
    const fn on_null(self, result: &'static [u8]) -> Self {
        Self { result_on_null: Some(result), ..self }
    }
}

fn math(call: &Call, math: Math) -> Result<Option<Vec<u8>>> {
    let Call { function, arguments, .. } = call;
    let result = number::math(math, Number::read(&function.parameters[0], arguments[0]), &function.result);
    result.map(Some).map_err(|failure| function.failed(failure))
}

fn round_to_places(call: &Call) -> Result<Option<Vec<u8>>> {
    let Call { function, arguments, .. } = call;
    let (number, places) =
        (Number::read(&function.parameters[0], arguments[0]), types::integer(arguments[1]));
    let rounded = number::round(number, places.unwrap_or(0), &function.result);
    rounded.map(Some).map_err(|failure| function.failed(failure))
}

fn text<'a>(call: &Call<'a>) -> std::borrow::Cow<'a, str> {
    String::from_utf8_lossy(call.arguments[0])
}

fn time_bucket(call: &Call) -> Result<Option<Vec<u8>>> {
    let Call { function, arguments, .. } = call;
    let buckets = time::buckets(&function.result, arguments[0], arguments.get(2).copied())?;
    let bucket = buckets.around(time::millis(&function.parameters[1], arguments[1]));
    Ok(Some(time::from_millis(&function.result, bucket.start)))
}

fn now(call: &Call) -> Result<Option<Vec<u8>>> {
    Ok(Some(time::now(&call.function.result, call.context.now)))
}

/// The first argument, which is a time, as milliseconds since 1970.
fn millis(call: &Call) -> i64 {
    time::millis(&call.function.parameters[0], call.arguments[0])
}

fn min_timeuuid(call: &Call) -> Result<Option<Vec<u8>>> {
    Ok(Some(timeuuid::least(millis(call)).to_vec()))
}

fn max_timeuuid(call: &Call) -> Result<Option<Vec<u8>>> {
    Ok(Some(timeuuid::greatest(millis(call)).to_vec()))
}

fn convert_time(call: &Call) -> Result<Option<Vec<u8>>> {
    Ok(Some(time::from_millis(&call.function.result, millis(call))))
}

fn set_of_keys(of: &DataType) -> Option<DataType> {
    let Map { key, .. } = of else { return None };
    Some(DataType::set(DataType::clone(key), false))
}

fn list_of_values(of: &DataType) -> Option<DataType> {
    let Map { value, .. } = of else { return None };
    Some(DataType::list(DataType::clone(value), false))
}

fn element_type(of: &DataType) -> Option<DataType> {
    let (List { element, .. } | Set { element, .. }) = of else { return None };
    Some(DataType::clone(element))
}

fn numeric_element_type(of: &DataType) -> Option<DataType> {
    element_type(of).filter(DataType::is_number)
}

fn aggregate_elements(call: &Call, aggregate: Aggregate) -> Result<Option<Vec<u8>>> {
    let aggregator = Aggregator::new(aggregate, &call.function.result);
    let (mut accumulator, mut result) = (aggregator.start(), Vec::new());
    types::elements(call.arguments[0]).try_for_each(|element| aggregator.add(&mut accumulator, element))?;
    aggregator.finish(&mut accumulator, 0.0, &mut result)?;
    Ok(types::fields(&result).next().flatten().map(<[u8]>::to_vec))
}

fn similarity(call: &Call, similarity: Similarity) -> Result<Option<Vec<u8>>> {
    call.arguments.iter().try_for_each(|vector| similarity.check(vector))?;
    Ok(Some(Scorer::new(similarity, call.arguments[1]).score(call.arguments[0]).to_be_bytes().to_vec()))
}

fn token(call: &Call) -> Result<Option<Vec<u8>>> {
    ensure!(call.arguments.iter().all(|part| part.len() <= 0xFFFF), "a key takes 65535 bytes at most");
    Ok(Some(PartitionKey::from_values(call.arguments).token().to_be_bytes().to_vec()))
}

fn to_json(call: &Call) -> Result<Option<Vec<u8>>> {
    Ok(Some(call.function.parameters[0].to_json(call.arguments[0]).into_bytes()))
}

fn from_json(call: &Call) -> Result<Option<Vec<u8>>> {
    let json = String::from_utf8_lossy(call.arguments[0]);
    let parsed = call.function.result.parse_json(&json, &call.context.node.settings.timezone);
    parsed.map_err(|error| call.function.failed(error))
}
