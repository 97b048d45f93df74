//! The entry point of the query layer: a statement that is checked against one schema and can run many times.
//!
//! A plan depends only on the statement's text, the schema, the current keyspace and the time zone. It holds
//! no caller, time or bound value, so sessions can share it. Permissions are therefore collected during
//! planning and checked on every run. The session makes a new plan when the schema changes.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::tz::TimeZone;

use super::admin::{self, Admin};
use super::expression::{Compiler, Scope, Term};
use super::planner::{Planner, find_keyspace};
use super::select::{Select, Tail};
use super::write::{self, Batch, InsertSelect, Write};
use super::{
    Bound, ColumnSpecs, Context, Outcome, Request, Response, Trace, define, describe, roles, rollup, timeout,
};
use crate::cql::ast::{self, Access, Definition, DescribeTarget, Statement};
use crate::cql::{self, BatchKind};
use crate::error::{Result, invalid};
use crate::schema::{Permission, Resource, Schema, Table};
use crate::storage::Budget;
use crate::types::DataType;

pub struct Plan {
    action: Action,
    /// The duration after USING TIMEOUT.
    timeout: Option<Term>,
    /// The name and type of each bind marker.
    pub variables: Arc<ColumnSpecs>,
    /// The keyspace of USE, if the statement depends on it.
    pub keyspace: Option<String>,
    permissions: Vec<(Permission, Resource)>,
}

/// What a plan does. `Use`, `Define`, `Describe` and `Access` keep their syntax tree, and resolve its names
/// only when they run.
enum Action {
    Select(Box<Select>),
    Tail(Box<Tail>),
    Write(Box<Write>),
    InsertSelect(Box<InsertSelect>),
    Batch(Batch),
    Admin(Admin),
    KillQuery(Term),
    Explain(Box<Select>),
    Nothing,
    Use(String),
    Define(Definition),
    Describe(DescribeTarget, bool),
    Access(Access),
}

impl Plan {
    /// Parses and plans a statement.
    pub fn new(
        text: &str,
        schema: &Schema,
        keyspace: Option<&str>,
        zone: &TimeZone,
        budget: Budget,
    ) -> Result<Self> {
        let (mut statement, markers) = cql::parse_within(text, budget)?;
        let resolves_names_when_run =
            matches!(statement, Statement::Define(_) | Statement::Describe { .. } | Statement::Access(_));
        let mut planner = Planner {
            schema,
            zone,
            current_keyspace: keyspace,
            used_current_keyspace: resolves_names_when_run,
            variables: vec![None; markers],
            permissions: Vec::new(),
            is_extension: false,
            budget,
            steps: Default::default(),
        };
        let timeout = statement.take_timeout();
        let timeout = Compiler::new(&mut planner, &Table::default()).optional(
            timeout.as_ref(),
            DataType::Duration,
            "[timeout]",
        )?;
        let action = match statement {
            Statement::Select(select) => Action::Select(Select::plan_whole(&mut planner, *select)?.into()),
            Statement::Tail(select, latest) => {
                Action::Tail(Tail::plan(&mut planner, &select, &latest)?.into())
            }
            Statement::Write(write) => match &write.action {
                ast::Action::InsertSelect { columns, query } => {
                    Action::InsertSelect(InsertSelect::plan(&mut planner, &write, columns, query)?.into())
                }
                _ => Action::Write(Write::plan(&mut planner, *write)?.into()),
            },
            Statement::Batch(batch) => Action::Batch(Batch::plan(&mut planner, batch)?),
            Statement::Truncate { table, cut, .. } => {
                Action::Admin(Admin::truncate(&mut planner, &table, cut.as_ref())?)
            }
            Statement::Flush(table) => {
                Action::Admin(Admin::Flush(Admin::target(&mut planner, table.as_ref())?))
            }
            Statement::Compact(table) => {
                Action::Admin(Admin::Compact(Admin::target(&mut planner, table.as_ref())?))
            }
            Statement::Backup(directory) => Action::Admin(Admin::Backup(directory.into())),
            Statement::AcceptClock => Action::Admin(Admin::AcceptClock),
            Statement::KillQuery(id) => Action::KillQuery(
                Compiler::new(&mut planner, &Table::default()).value(&id, &DataType::BigInt, &"id")?,
            ),
            Statement::Explain(select) => {
                let select = Select::plan(&mut planner, &select)?;
                // Nothing is run, so the markers need no values.
                planner.variables.clear();
                Action::Explain(select.into())
            }
            Statement::Use(keyspace) => Action::Use(keyspace),
            Statement::Nothing => Action::Nothing,
            Statement::Define(definition) => Action::Define(definition),
            Statement::Describe { target, internals } => Action::Describe(target, internals),
            Statement::Access(access) => Action::Access(access),
        };
        let variables = planner.variables.into_iter().collect::<Option<_>>();
        Ok(Self {
            timeout: timeout.filter(|_| !matches!(action, Action::Explain(_))),
            action,
            variables: ColumnSpecs::shared(
                variables.ok_or_else(|| invalid("a marker stands where no value is taken"))?,
            ),
            keyspace: keyspace.filter(|_| planner.used_current_keyspace).map(str::to_owned),
            permissions: planner.permissions,
        })
    }

    /// The columns of the result, if they are always the same.
    pub fn columns(&self) -> Option<&Arc<ColumnSpecs>> {
        match &self.action {
            Action::Select(select) => Some(&select.columns),
            Action::Tail(tail) => Some(&tail.0.columns),
            _ => None,
        }
    }

    #[inline]
    pub fn check_value_count(&self, given: usize) -> Result<()> {
        let markers = self.variables.specs.len();
        ensure!(given == markers, "the statement has {markers} markers, but {given} values came");
        Ok(())
    }

    pub fn is_tail(&self) -> bool {
        matches!(self.action, Action::Tail(_))
    }

    /// Whether it changes nothing that is stored, and stops no other query.
    pub fn only_reads(&self) -> bool {
        matches!(self.action, Action::Select(_) | Action::Tail(_) | Action::Explain(_) | Action::Describe(..))
    }

    /// The marker of each partition key column, by which drivers route the statement. It is empty unless
    /// every such column is given by a marker.
    pub fn partition_markers(&self) -> Vec<u16> {
        match &self.action {
            Action::Select(select) => select.restrictions.partition_markers(),
            Action::Tail(tail) => tail.0.restrictions.partition_markers(),
            Action::Write(write) => write.keys.partition_markers(),
            Action::Batch(batch) => {
                let mut each = batch.writes.iter().map(|write| write.keys.partition_markers());
                each.next().filter(|first| each.all(|other| other == *first)).unwrap_or_default()
            }
            _ => Vec::new(),
        }
    }

    pub fn run(&self, context: &Context, request: &Request, trace: Option<&mut Trace>) -> Result<Response> {
        let mut normalized = Vec::new();
        let values = self.bind(context, request.values, request.names, &mut normalized)?;
        let scope = Scope { context, values: &values, row: None };
        match &self.timeout {
            None => self.run_bound(scope, request, trace),
            Some(timeout) => timeout::within(timeout, scope, |scope| self.run_bound(scope, request, trace)),
        }
    }

    #[inline]
    fn run_bound(&self, scope: Scope, request: &Request, trace: Option<&mut Trace>) -> Result<Response> {
        let (context, keyspace) = (scope.context, self.keyspace.as_deref());
        let outcome = match &self.action {
            Action::Select(select) => return select.page(&scope, request, trace),
            Action::Tail(tail) => return tail.page(&scope, request, trace),
            Action::Write(write) => {
                write.check_replicas(context, request)?;
                return write::execute(&[(write, scope)], request.timestamp, None);
            }
            Action::Batch(batch) => {
                batch.writes.iter().try_for_each(|write| write.check_replicas(context, request))?;
                return batch.run(&scope, request.timestamp);
            }
            Action::InsertSelect(insert) => return insert.run(&scope, request),
            Action::Admin(admin) => return admin.run(&scope, request.arrived.unwrap_or(context.now)),
            Action::KillQuery(id) => admin::kill_query(&scope, id),
            Action::Explain(select) => Ok(select.explain()),
            Action::Nothing => Ok(Outcome::Void),
            Action::Use(name) => {
                find_keyspace(context.schema, name).map(|_| Outcome::SetKeyspace(name.clone()))
            }
            Action::Define(definition) => {
                return define::run(context, definition, keyspace, rollup::derive_table);
            }
            Action::Describe(target, internals) => describe::run(context, target, *internals, keyspace),
            Action::Access(access) => roles::run(context, access, keyspace),
        };
        outcome.map(Response::from)
    }

    /// Runs the protocol's BATCH message, whose statements were each planned separately.
    pub fn run_batch(
        context: &Context,
        kind: BatchKind,
        entries: &[(&Self, &[Bound])],
        request: &Request,
    ) -> Result<Response> {
        let mut normalized = vec![Vec::new(); entries.len()];
        let mut bound = Vec::with_capacity(entries.len());
        for ((plan, values), normalized) in entries.iter().zip(&mut normalized) {
            ensure!(plan.timeout.is_none(), "a statement in a batch takes no USING TIMEOUT");
            let write = match &plan.action {
                Action::Write(write) => write,
                Action::InsertSelect(_) => refuse!("{}", write::NO_SELECT_IN_BATCH),
                _ => refuse!("a batch takes only INSERT, UPDATE and DELETE"),
            };
            bound.push((&**write, plan.bind(context, values, &[], normalized)?));
        }
        Batch::check(kind, bound.iter().map(|(write, _)| *write))?;
        bound.iter().try_for_each(|(write, _)| write.check_replicas(context, request))?;
        let writes: Vec<_> =
            bound.iter().map(|(write, values)| (*write, Scope { context, values, row: None })).collect();
        write::execute(&writes, request.timestamp, Some(kind))
    }

    /// Checks the caller's permissions and validates the bound values. Returns the values in the order of the
    /// markers, with their sets and maps sorted. `normalized` owns the sorted copies.
    #[inline]
    fn bind<'a>(
        &self,
        context: &Context,
        values: &'a [Bound<'a>],
        names: &[&str],
        normalized: &'a mut Vec<(usize, Vec<u8>)>,
    ) -> Result<Cow<'a, [Bound<'a>]>> {
        self.permissions
            .iter()
            .try_for_each(|(permission, resource)| context.require(*permission, resource))?;
        let variables = &self.variables.specs;
        let mut values =
            if names.is_empty() { values.into() } else { Cow::from(self.by_name(values, names)?) };
        self.check_value_count(values.len())?;
        for (index, (value, variable)) in values.iter().zip(variables).enumerate() {
            let Bound::Value(bytes) = value else { continue };
            let checked = variable.data_type.validate(bytes);
            checked.map_err(|error| invalid(format_args!("bad value for {}: {error}", variable.name)))?;
            if !variable.data_type.is_scalar()
                && let Cow::Owned(sorted) = variable.data_type.normalize(bytes)
            {
                normalized.push((index, sorted));
            }
        }
        for (index, sorted) in normalized {
            values.to_mut()[*index] = Bound::Value(sorted);
        }
        Ok(values)
    }

    /// Puts values that were sent by name into the order of the markers.
    fn by_name<'a>(&self, values: &[Bound<'a>], names: &[&str]) -> Result<Vec<Bound<'a>>> {
        let named: std::collections::HashMap<_, _> = names.iter().copied().zip(values).collect();
        let value = |name: &str| {
            named
                .get(name)
                .map(|value| **value)
                .ok_or_else(|| invalid(format_args!("no value is named {name}")))
        };
        self.variables.specs.iter().map(|variable| value(&variable.name)).collect()
    }
}
