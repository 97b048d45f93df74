//! Compiles the syntax of an expression into a typed `Term`.
//!
//! Types flow in both directions. A column or a call has a type of its own, while a literal or a bind marker
//! takes the type that its place requires: `1` is a `bigint` in `SET big = 1`, and a `float` in
//! `SET ratio = 1`.

mod aggregate;
mod logic;
mod overload;

use std::collections::HashMap;
use std::fmt::Display;

use self::overload::{literal_can_be, literal_type};
use super::label::{brief, counts_rows};
use super::{CellTimes, Datum, Logic, Term, build, label};
use crate::cql::ast::{CellTime, Expr, Literal, LiteralKind};
use crate::error::{Result, invalid};
use crate::query::Bound;
use crate::query::function::{self, Function, Operation};
use crate::query::lookup::{column_index, field_position};
use crate::query::planner::Planner;
use crate::query::typing::{Assignability, is_assignable, resolve_type};
use crate::schema::Table;
use crate::types::{DataType, UserType};

/// Each use of an alias copies its term. This bounds the parts of all those copies.
const COPIED_PARTS_MAX: usize = 100_000;

/// Compiles the expressions of one statement on one table.
pub struct Compiler<'a, 'p> {
    pub planner: &'a mut Planner<'p>,
    pub table: &'a Table,
    /// Whether a selector is being compiled. A selector's overloads are chosen by their arguments alone, and
    /// those of a value also by the type that its place requires.
    selecting: bool,
    /// Cached results of `assignability`, by the address of the expression. Overload resolution tries each
    /// argument as many types, so without the caches the work would grow exponentially with nesting.
    assignabilities: HashMap<(*const Expr, DataType), Assignability>,
    /// Cached results of `natural_type`, by the address of the expression.
    natural_types: HashMap<*const Expr, Option<DataType>>,
    /// The selectors that have names. Expressions that are compiled later may use them where no column has the name.
    aliases: HashMap<String, (Term, DataType)>,
    copied_parts: usize,
}

impl<'a, 'p> Compiler<'a, 'p> {
    pub fn new(planner: &'a mut Planner<'p>, table: &'a Table) -> Self {
        Self {
            planner,
            table,
            selecting: false,
            assignabilities: HashMap::new(),
            natural_types: HashMap::new(),
            aliases: HashMap::new(),
            copied_parts: 0,
        }
    }

    pub fn add_alias(&mut self, name: &str, selector: &(Term, DataType)) {
        self.aliases.entry(name.to_owned()).or_insert_with(|| selector.clone());
    }

    fn alias(&self, name: &str) -> Option<&(Term, DataType)> {
        self.aliases.get(name).filter(|_| self.table.column(name).is_none())
    }

    /// A copy of a selector, for a clause that refers to it.
    pub fn copy(&mut self, selector: &(Term, DataType)) -> Result<(Term, DataType)> {
        selector.0.any(&mut |part| {
            self.copied_parts +=
                if let Term::Constant(Some(value)) = part { 1 + value.len() / 64 } else { 1 };
            false
        });
        ensure!(
            self.copied_parts <= COPIED_PARTS_MAX,
            "the query uses its aliases too often; select them in a subquery"
        );
        Ok(selector.clone())
    }

    /// Like [`Self::value`], for what a SELECT compares a column with. There, `now()` may stand for a timestamp.
    pub fn comparand(&mut self, expr: &Expr, data_type: &DataType, name: &dyn Display) -> Result<Term> {
        let is_now = matches!(expr, Expr::Call(function, _) if function.name == "now");
        let is_timestamp = is_now && *data_type == DataType::Timestamp;
        match is_timestamp.then(|| function::cast(&DataType::TimeUuid, data_type)).flatten() {
            Some(cast) => {
                self.planner.is_extension = true;
                Ok(self.value(expr, &DataType::TimeUuid, name)?.cast(cast))
            }
            None => self.value(expr, data_type, name),
        }
    }

    /// Compiles an expression that must have the given type. `name` labels its bind markers and error
    /// messages.
    pub fn value(&mut self, expr: &Expr, data_type: &DataType, name: &dyn Display) -> Result<Term> {
        let (term, found) = self.compile(expr, Some(data_type), name)?;
        ensure!(is_assignable(&found, data_type), "{name} takes {data_type}, but {} is {found}", brief(expr));
        Ok(term)
    }

    pub fn optional(&mut self, expr: Option<&Expr>, data_type: DataType, name: &str) -> Result<Option<Term>> {
        expr.map(|expr| self.value(expr, &data_type, &name)).transpose()
    }

    /// Compiles a selector, and returns its type too.
    pub fn selector(&mut self, expr: &Expr) -> Result<(Term, DataType)> {
        self.selecting = true;
        let compiled = self.compile(expr, None, &"[selection]");
        self.selecting = false;
        compiled
    }

    /// The term that reads the column at this position, and its type.
    pub fn column(&self, index: usize) -> (Term, DataType) {
        let (term, column) = (Term::Column(index), &self.table.columns[index]);
        let is_nullable_key = self.table.has_empty_for_null(column);
        (
            if is_nullable_key { Term::Logic(Logic::NullIfEmpty.into(), vec![term]) } else { term },
            column.data_type.clone(),
        )
    }

    fn compile(
        &mut self,
        expr: &Expr,
        wanted: Option<&DataType>,
        name: &dyn Display,
    ) -> Result<(Term, DataType)> {
        self.planner.charge(self.table)?;
        match expr {
            Expr::Column(column) if let Some(selector) = self.alias(column).cloned() => self.copy(&selector),
            Expr::Column(column) => Ok(self.column(column_index(self.table, column)?)),
            Expr::Tuple(only) if only.len() == 1 && !matches!(wanted, Some(DataType::Tuple(_))) => {
                self.compile(&only[0], wanted, name)
            }
            Expr::Hint(hint, value) => {
                let hint = resolve_type(hint, self.planner.schema, &self.table.keyspace)?;
                let name = if self.selecting { &"[selection]" } else { name };
                Ok((self.value(value, &hint, name)?, hint))
            }
            Expr::Cast(value, to) if self.selecting && self.natural_type(value).as_ref() == Some(to) => {
                self.compile(value, None, name)
            }
            Expr::Compare(..)
            | Expr::Between(..)
            | Expr::IsNull(_)
            | Expr::Not(_)
            | Expr::And(_)
            | Expr::Or(_)
            | Expr::Case(_) => self.logic(expr, wanted),
            Expr::Call(..) if coalesced(expr).is_some() => self.logic(expr, wanted),
            Expr::Narrowed { call, is_distinct, filter } => {
                self.narrowed(call, *is_distinct, filter.as_deref())
            }
            Expr::CountRows | Expr::Call(..) | Expr::Cast(..) | Expr::Negate(_) | Expr::Arithmetic(..) => {
                self.call(expr, wanted)
            }
            Expr::Field(..) | Expr::Element(..) | Expr::Range(..) => self.part(expr),
            Expr::CellTime(kind, of) => self.cell_times(*kind, of),
            _ => {
                let is_vector = matches!((expr, wanted), (Expr::List(_), Some(DataType::Vector { .. })));
                let natural = if self.selecting && !is_vector { self.natural_type(expr) } else { None };
                let Some(data_type) = natural.as_ref().or(wanted) else {
                    // If the expression holds an unknown column, that is the more likely mistake, so it is
                    // reported first.
                    for child in expr.children().into_iter().filter(|child| matches!(child, Expr::Column(_)))
                    {
                        self.compile(child, None, name)?;
                    }
                    let likely = if let Expr::Literal(it) = expr { literal_type(it) } else { DataType::Int };
                    let likely = if likely == DataType::Ascii { DataType::Text } else { likely };
                    refuse!("the type of {0} is unknown; state it, as in ({likely}){0}", brief(expr));
                };
                Ok((self.constructor(expr, data_type, name)?, data_type.clone()))
            }
        }
    }

    /// Compiles an expression that takes its type from its place: null, a marker, a literal, or a collection,
    /// tuple or user type. One whose parts are all constants is encoded now, and not on every run.
    fn constructor(&mut self, expr: &Expr, data_type: &DataType, name: &dyn Display) -> Result<Term> {
        let mut element =
            |expr, part: &str, data_type| self.value(expr, data_type, &format_args!("{part}({name})"));
        let parts: Result<Vec<Term>> = match (expr, data_type) {
            (Expr::Null, _) if *data_type != DataType::Counter => return Ok(Term::Constant(None)),
            (Expr::Marker(marker), _) => {
                self.planner.declare(marker, self.table, name, data_type);
                return Ok(Term::Marker(marker.index));
            }
            (Expr::Literal(literal), _) if literal_can_be(literal.kind, data_type) => {
                return self.literal(literal, data_type, name);
            }
            (Expr::List(all), DataType::Vector { dimension, .. }) if all.len() != *dimension as usize => {
                refuse!("{name} is {data_type}, so it takes {dimension} elements, and not {}", all.len())
            }
            (Expr::List(all), DataType::List { element: of, .. } | DataType::Vector { element: of, .. })
            | (Expr::Set(all), DataType::Set { element: of, .. }) => {
                all.iter().map(|one| element(one, "value", of)).collect()
            }
            (Expr::Set(none), DataType::Map { .. }) if none.is_empty() => Ok(Vec::new()),
            (Expr::Map(entries), DataType::Map { key, value, .. }) => entries
                .iter()
                .flat_map(|(k, v)| [element(k, "key", key), element(v, "value", value)])
                .collect(),
            (Expr::Tuple(all), DataType::Tuple(types)) if all.len() <= types.len() => {
                let typed = all.iter().zip(types.iter()).enumerate();
                typed.map(|(at, (one, of))| self.value(one, of, &format_args!("{name}[{at}]"))).collect()
            }
            (Expr::Map(entries), DataType::User { definition, .. }) => self.fields(entries, definition, name),
            _ => refuse!("{name} takes {data_type}, which {} is not", brief(expr)),
        };
        let parts = parts?;
        let constant = |part: &Term| matches!(part, Term::Constant(_));
        if !parts.iter().all(constant) {
            return Ok(Term::Build(data_type.clone(), parts));
        }
        let values = parts.iter().map(|part| match part {
            Term::Constant(value) => Ok(Bound::from(value.as_deref()).into()),
            _ => Ok(Datum::Null),
        });
        Ok(Term::Constant(Some(build(data_type, values)?)))
    }

    fn literal(&self, literal: &Literal, data_type: &DataType, name: &dyn Display) -> Result<Term> {
        let text = match literal.kind {
            LiteralKind::Float if literal.text == "-NaN" => "NaN",
            _ => &literal.text,
        };
        let parsed = data_type.parse_text(text, self.planner.zone);
        Ok(Term::Constant(Some(
            parsed.map_err(|error| invalid(format_args!("bad value for {name}: {error}")))?,
        )))
    }

    fn fields(&mut self, entries: &[(Expr, Expr)], of: &UserType, name: &dyn Display) -> Result<Vec<Term>> {
        let mut parts = vec![Term::Constant(None); of.fields.len()];
        for (key, value) in entries {
            let Expr::Column(field) = key else {
                refuse!(
                    "{name} is of type {}: name its fields without quotes, as in {{field: value}}",
                    of.name
                );
            };
            let position = field_position(of, field)?;
            parts[position] = self.value(value, &of.fields[position].1, &format_args!("{name}.{field}"))?;
        }
        Ok(parts)
    }

    fn call(&mut self, expr: &Expr, wanted: Option<&DataType>) -> Result<(Term, DataType)> {
        let mut function = self.resolve_overload(expr, wanted)?;
        self.planner.is_extension |= !function.is_in_cassandra();
        let given = if counts_rows(expr) { Vec::new() } else { expr.children() };
        let mut arguments = Vec::new();
        for (at, (argument, parameter)) in given.into_iter().zip(&function.parameters).enumerate() {
            let name = format_args!("arg{at}(system.{})", function.name);
            let is_selected_marker = self.selecting && matches!(argument, Expr::Marker(..));
            arguments.push(self.value(
                argument,
                parameter,
                if is_selected_marker { &"[selection]" } else { &name },
            )?);
        }
        let result = function.result.clone();
        if let Some(aggregate) = function.aggregate() {
            return Ok((self.aggregate(expr, (function, aggregate), arguments)?, result));
        }
        if let (Operation::Arithmetic(_), [DataType::TimeUuid, _]) =
            (function.operation, &function.parameters[..])
            && let Some(cast) = function::cast(&DataType::TimeUuid, &result)
        {
            let time = arguments.remove(0).cast(cast);
            arguments.insert(0, time);
            function.parameters[0] = DataType::Timestamp;
        }
        let constants =
            arguments.iter().map(|it| if let Term::Constant(value) = it { value.as_deref() } else { None });
        function.check_constants(&constants.collect::<Vec<_>>())?;
        Ok((Term::Call(function.into(), arguments), result))
    }

    /// Compiles `value.field`, `value[key]` or `value[from..to]`.
    fn part(&mut self, expr: &Expr) -> Result<(Term, DataType)> {
        let of = expr.children()[0];
        let (whole, whole_type) = self.compile(of, None, &"[selection]")?;
        let (operation, result) = part_type(expr, &whole_type)?;
        let (mut parameters, mut arguments) = (vec![whole_type.clone()], vec![whole]);
        let keys = match expr {
            Expr::Element(_, key) => vec![Some(key)],
            Expr::Range(_, from, to) => vec![from.as_ref(), to.as_ref()],
            _ => Vec::new(),
        };
        for key in keys {
            let key_type = whole_type.part_types().next().unwrap_or(&whole_type);
            ensure!(key.is_none_or(|key| **key != Expr::Null), "the key in {} cannot be null", brief(expr));
            let part = if matches!(whole_type, DataType::Map { .. }) { "key" } else { "value" };
            let key =
                self.optional(key.map(Box::as_ref), key_type.clone(), &format!("{part}({})", label(of)))?;
            arguments.push(key.unwrap_or(Term::Constant(None)));
            parameters.push(key_type.clone());
        }
        let function = Function { name: "[]".into(), operation, parameters, result: result.clone() };
        Ok((Term::Call(function.into(), arguments), result))
    }

    fn cell_times(&mut self, kind: CellTime, of: &Expr) -> Result<(Term, DataType)> {
        let (value, value_type) = self.compile(of, None, &"[selection]")?;
        let mut columns = Vec::new();
        value.collect_columns(&mut columns);
        ensure!(self.table.partition_key_len > 0, "select {} inside the subquery, with an alias", label(of));
        ensure!(
            columns.iter().all(|&index| index >= self.table.key_len()),
            "{} is part of the primary key, which has no write time or TTL",
            label(of)
        );
        let times = CellTimes { kind, value, is_multi_cell: value_type.is_multi_cell() };
        let data_type = times.data_type();
        Ok((Term::CellTimes(times.into()), data_type))
    }
}

/// The type of what CONTAINS, or CONTAINS KEY, looks for in the value with this name.
pub fn contained_type<'t>(name: &str, data_type: &'t DataType, is_key: bool) -> Result<&'t DataType> {
    match (data_type, is_key) {
        (DataType::Map { key: part, .. }, true)
        | (DataType::Map { value: part, .. }, false)
        | (DataType::List { element: part, .. } | DataType::Set { element: part, .. }, false) => Ok(part),
        (other, true) => refuse!("CONTAINS KEY needs a map, and {name} is {other}"),
        (other, false) => refuse!("CONTAINS needs a collection, and {name} is {other}"),
    }
}

/// The operation that takes a field, element or range out of a value of type `whole`, and the type of its
/// result.
fn part_type(expr: &Expr, whole: &DataType) -> Result<(Operation, DataType)> {
    Ok(match (expr, whole) {
        (Expr::Field(_, field), DataType::User { definition, .. }) => {
            let position = field_position(definition, field)?;
            (Operation::Field(position), definition.fields[position].1.clone().freeze())
        }
        (Expr::Field(of, _), _) => refuse!("{} is {whole}, which has no fields", brief(of)),
        (Expr::Element(..), DataType::Set { element: part, .. } | DataType::Map { value: part, .. }) => {
            (Operation::Element, DataType::clone(part))
        }
        (_, DataType::Set { .. } | DataType::Map { .. }) => (Operation::Range, whole.clone()),
        _ => refuse!("{} needs a set or a map, not {whole}", brief(expr)),
    })
}

/// The arguments, if this is a call of `coalesce`.
fn coalesced(expr: &Expr) -> Option<&[Expr]> {
    match expr {
        Expr::Call(function, arguments) if function.name == "coalesce" => Some(arguments),
        _ => None,
    }
}
