//! Runs statements for one client, with values as wire bytes. The server and the embedded API are both built on it.
//!
//! It keeps the keyspace of `USE` and the role that logged in. For each statement it finds or makes the plan, sets the
//! time and the deadline, and runs the plan.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::prepared::{Id, Statements};
use super::{BatchKind, Bound, Outcome, Prepared, Request, Response, Settings, StatementRef, Store};
use crate::cql;
use crate::error::{self, Detail, ErrorKind, Result};
use crate::query::{self, BulkInsert, Caller, Context, Driver, Plan, Trace, shown_statement};
use crate::schema::Schema;
use crate::storage::{Allowance, Budget, Reservation};

/// Longer text takes too long to parse on a connection's own thread.
const INLINE_TEXT_BYTES_MAX: usize = 64 << 10;
/// A request that may not block is over well within this, so it need not be timed.
const INLINE_DURATION_MAX: Duration = Duration::from_millis(50);
const KNOWN_STATEMENTS_MAX: usize = 4096;
/// A shorter statement's plan is too small to be worth counting.
const UNCOUNTED_TEXT_BYTES: usize = 2 << 10;

#[derive(Clone, Copy, Debug)]
pub struct BatchEntry<'a> {
    pub source: StatementRef<'a>,
    pub values: &'a [Bound<'a>],
}

pub struct RawSession {
    pub(super) store: Arc<Store>,
    caller: Arc<Caller>,
    keyspace: Mutex<Option<Arc<str>>>,
    /// Statements that this session has used, so that it need not take the store's lock. With each is
    /// the metadata id that its client was told.
    known: Mutex<HashMap<Id, (Weak<Prepared>, u64)>>,
}

impl RawSession {
    /// A session that may do anything, until it logs in.
    pub fn new(store: &Arc<Store>, client: Option<SocketAddr>, server: Option<SocketAddr>) -> Self {
        let caller = Arc::new(Caller::new(client, server, store.engine().now()));
        client.inspect(|_| store.node.activity.add_client(&caller));
        Self { store: store.clone(), caller, keyspace: Mutex::default(), known: Mutex::default() }
    }

    pub fn settings(&self) -> &Settings {
        self.store.settings()
    }

    pub fn set_driver(&self, driver: Driver) {
        self.caller.driver.get_or_init(|| driver);
    }

    /// Blocks while the password is hashed. From then on, the role's permissions are checked.
    pub fn log_in(&self, role: &str, password: &str) -> Result<()> {
        self.act_as(role, query::check_password(&self.store.engine().schema(), role, password)?)
    }

    /// Like [`Self::log_in`], for a caller who has checked the password.
    pub fn act_as(&self, role: &str, id: u64) -> Result<()> {
        let set = self.caller.role_id.set(id).is_ok() && self.caller.role.set(role.to_owned()).is_ok();
        set.then_some(()).ok_or_else(|| error::protocol("this session has logged in already"))
    }

    /// Makes the session's long statements fail within a batch of rows, now and from now on. Short ones still run.
    pub fn cancel(&self) {
        self.caller.leave();
    }

    pub fn prepare(&self, text: &str) -> Result<Arc<Prepared>> {
        self.prepare_for(text, &Request { may_block: true, ..Request::default() })
    }

    pub fn prepare_for(&self, text: &str, request: &Request) -> Result<Arc<Prepared>> {
        Statements::check_length(text)?;
        let prepared = self.store.statements.put(self.plan_for(text, request)?);
        self.remember(&prepared);
        Ok(prepared)
    }

    pub fn query(&self, text: &str, request: &Request) -> Result<Response> {
        check_inline(text.len(), request)?;
        let (schema, keyspace) = (self.store.engine().schema(), self.keyspace_for(request));
        self.run("Execute CQL3 query", text, &schema, request, |context, trace| {
            let _memory = reserve_for_planning([text], context.budget)?;
            let zone = &self.store.settings().timezone;
            Plan::new(text, &schema, keyspace.as_deref(), zone, context.budget)?.run(context, request, trace)
        })
    }

    pub fn execute(&self, id: &[u8], request: &Request) -> Result<Response> {
        self.run_prepared(&*self.find(id, request)?, request)
    }

    pub fn batch(&self, kind: BatchKind, entries: &[BatchEntry], request: &Request) -> Result<Response> {
        let text_bytes =
            |entry: &BatchEntry| if let StatementRef::Text(text) = entry.source { text.len() } else { 32 };
        check_inline(entries.iter().map(text_bytes).sum(), request)?;
        let schema = self.store.engine().schema();
        self.run("Execute batch of CQL3 queries", "BATCH", &schema, request, |context, _| {
            let texts = entries
                .iter()
                .filter_map(|it| if let StatementRef::Text(text) = it.source { Some(text) } else { None });
            let _memory = reserve_for_planning(texts, context.budget)?;
            let _copies = reserve_for_copies(entries.iter().flat_map(|entry| entry.values), context.budget)?;
            let prepare = |entry: &BatchEntry| match entry.source {
                StatementRef::Text(text) => {
                    context.budget.charge(context.steps, text.len() as u64 / 4)?;
                    self.plan(text, request, context.budget).map(Arc::new)
                }
                StatementRef::Id(id) => self.find(id, request),
            };
            let prepared = entries.iter().map(prepare).collect::<Result<Vec<_>>>()?;
            let plans: Vec<_> = prepared
                .iter()
                .zip(entries)
                .map(|(prepared, entry)| (&prepared.plan, entry.values))
                .collect();
            Plan::run_batch(context, kind, &plans, request)
        })
    }

    /// Writes all the rows that `fill` adds, or none. It may be called more than once.
    pub fn insert(
        &self,
        keyspace: &str,
        table: &str,
        request: &Request,
        fill: impl Fn(&mut BulkInsert) -> Result<()>,
    ) -> Result<Response> {
        let text = format!("INSERT INTO {}.{}", cql::quote_name(keyspace), cql::quote_name(table));
        self.run("Insert records", &text, &self.store.engine().schema(), request, |context, _| {
            let mut insert = BulkInsert::begin(context, keyspace, table)?;
            fill(&mut insert).and_then(|()| insert.commit())
        })
    }

    pub(super) fn plan_waiting(&self, text: &str) -> Result<Prepared> {
        self.plan_for(text, &Request { may_block: true, ..Request::default() })
    }

    /// Unlike [`Self::prepare_for`], this keeps the plan in no cache.
    pub fn plan_for(&self, text: &str, request: &Request) -> Result<Prepared> {
        check_inline(text.len(), request)?;
        self.with_budget(text, request, request.may_block.then(Instant::now), |budget| {
            reserve_for_planning([text], budget).and_then(|_memory| self.plan(text, request, budget))
        })
    }

    fn keyspace_for(&self, request: &Request) -> Option<Arc<str>> {
        request.keyspace.map(Arc::from).or_else(|| self.keyspace.lock().clone())
    }

    fn plan(&self, text: &str, request: &Request, budget: Budget) -> Result<Prepared> {
        let keyspace = self.keyspace_for(request);
        Prepared::new(text, keyspace.as_deref(), &self.store.engine().schema(), self.store.settings(), budget)
    }

    pub fn is_current(&self, prepared: &Prepared) -> bool {
        self.store.engine().has_schema(&prepared.schema)
    }

    fn remember(&self, prepared: &Arc<Prepared>) {
        let mut known = self.known.lock();
        if known.len() >= KNOWN_STATEMENTS_MAX {
            known.clear();
        }
        known.insert(prepared.metadata.id, (Arc::downgrade(prepared), prepared.metadata_id));
    }

    /// The statement, planned for the current schema.
    ///
    /// A client encodes values and decodes rows by what PREPARE told it. So once those have changed, each
    /// session must prepare the statement again itself. They may also have changed before the server started. So a
    /// client that relies on them to read a result must prepare the statement on each connection.
    #[inline]
    fn find(&self, id: &[u8], request: &Request) -> Result<Arc<Prepared>> {
        let unprepared = || {
            let message = "this statement is not prepared, or its table has changed; prepare it again";
            error::detailed(ErrorKind::Unprepared, message, Detail::StatementId(id.to_vec()))
        };
        let id = Id::try_from(id).map_err(|_| unprepared())?;
        let (used, told) =
            self.known.lock().get(&id).map_or((None, None), |(used, told)| (used.upgrade(), Some(*told)));
        if let Some(used) = used.filter(|used| self.is_current(used)) {
            return Ok(used);
        }
        let cached = self.store.statements.get(&id).ok_or_else(unprepared)?;
        let shared = match cached.planned.filter(|planned| self.is_current(planned)) {
            Some(planned) => planned,
            None => {
                let (text, schema, settings) =
                    (&cached.text, self.store.engine().schema(), self.store.settings());
                check_inline(text.len(), request)?;
                self.store.statements.put(self.with_budget(
                    text,
                    request,
                    request.may_block.then(Instant::now),
                    |budget| {
                        let _memory = reserve_for_planning([&**text], budget)?;
                        Prepared::new(text, cached.keyspace.as_deref(), &schema, settings, budget)
                    },
                )?)
            }
        };
        if told.map_or(shared.has_changed || request.skip_metadata, |told| told != shared.metadata_id) {
            return Err(unprepared());
        }
        self.remember(&shared);
        Ok(shared)
    }

    #[inline]
    pub fn run_prepared(&self, prepared: &Prepared, request: &Request) -> Result<Response> {
        self.run(
            "Execute CQL3 prepared query",
            &prepared.text,
            &prepared.schema,
            request,
            |context, trace| prepared.plan.run(context, request, trace),
        )
    }

    /// Gives the work its deadline and its share of memory, and lists it if it may block. The work is done again if it
    /// has had to wait for memory.
    #[inline]
    fn with_budget<T>(
        &self,
        text: &str,
        request: &Request,
        started: Option<Instant>,
        mut work: impl FnMut(Budget) -> Result<T>,
    ) -> Result<T> {
        let (node, timeout) = (&*self.store.node, self.store.settings().query_timeout);
        let is_listed = request.may_block && self.caller.address.is_some();
        let listed =
            started.filter(|_| is_listed).map(|started| node.activity.begin(&self.caller, text, started));
        let allowance = Allowance::new(&node.memory, request.pace, timeout);
        let budget = Budget {
            may_block: request.may_block,
            may_fetch: request.may_block && !request.local_only,
            deadline: started.and_then(|started| started.checked_add(timeout)),
            cancelled: listed.as_ref().map(|listed| &listed.query.is_cancelled),
            allowance: Some(&allowance),
        };
        budget.waiting_for_memory(|| work(budget))
    }

    /// Sets the time, and traces and logs the work.
    #[inline]
    fn run(
        &self,
        kind: &'static str,
        text: &str,
        schema: &Schema,
        request: &Request,
        work: impl Fn(&Context, Option<&mut Trace>) -> Result<Response>,
    ) -> Result<Response> {
        let (node, settings) = (&*self.store.node, self.store.settings());
        let started = (request.may_block || settings.slow_query < INLINE_DURATION_MAX).then(Instant::now);
        let result = self.with_budget(text, request, started, |budget| {
            let steps = &Cell::new(0);
            let (now, stated_now) = (node.engine.now(), request.now);
            let reach = node.reach(request.levels.is_some_and(|levels| levels.consistency.is_serial()));
            let context =
                Context { node, reach, schema, caller: &self.caller, now, stated_now, budget, steps };
            context.check_caller()?;
            let _copies = reserve_for_copies(request.values, budget)?;
            if !request.tracing {
                return context.waiting_for_owners(&mut || work(&context, None));
            }
            let page_size = request.page_size.map(|size| ("page_size", size.to_string()));
            let parameters =
                [("query", shown_statement(text).to_owned())].into_iter().chain(page_size).collect();
            let mut trace = Trace::begin(&context, kind, parameters);
            let response = context.waiting_for_owners(&mut || work(&context, Some(&mut trace)))?;
            if response.counters.is_none() {
                trace.add(if response.receipt.is_some() { "Logged and applied" } else { "Done" }.into());
            }
            Ok(Response { trace_id: Some(trace.publish(&context)), ..response })
        });
        if let Some(elapsed) =
            started.map(|started| started.elapsed()).filter(|elapsed| *elapsed >= settings.slow_query)
        {
            log_slow(text, elapsed, &result);
        }
        if let Ok(Response { outcome: Outcome::SetKeyspace(keyspace), .. }) = &result {
            *self.keyspace.lock() = Some(keyspace.as_str().into());
        }
        result
    }
}

/// A statement has limits of its own, so it is never refused for its memory, and leaves a quarter for its run.
fn reserve_for_planning<'t>(
    texts: impl IntoIterator<Item = &'t str> + Clone,
    budget: Budget,
) -> Result<Reservation> {
    let mut memory = Reservation::default();
    if texts.clone().into_iter().map(str::len).sum::<usize>() > UNCOUNTED_TEXT_BYTES {
        let bytes = texts.into_iter().map(|text| 1024 + cql::planning_bytes(text)).sum::<usize>();
        budget.reserve(&mut memory, bytes.min(budget.memory_limit_bytes() / 4 * 3), "split the statement")?;
    }
    Ok(memory)
}

/// Covers the rows that are built from bound values, before they are in a batch.
#[inline]
fn reserve_for_copies<'v>(
    values: impl IntoIterator<Item = &'v Bound<'v>>,
    budget: Budget,
) -> Result<Reservation> {
    let (bytes, mut memory) = (
        values.into_iter().map(|it| it.bytes().map_or(0, <[u8]>::len)).sum::<usize>(),
        Reservation::default(),
    );
    budget.reserve_for_values(&mut memory, 2 * bytes).map(|()| memory)
}

impl Drop for RawSession {
    fn drop(&mut self) {
        self.caller.address.inspect(|_| self.store.node.activity.remove_client(&self.caller));
    }
}

fn check_inline(text_bytes: usize, request: &Request) -> Result<()> {
    if request.may_block || text_bytes <= INLINE_TEXT_BYTES_MAX {
        Ok(())
    } else {
        Err(error::would_run_long())
    }
}

#[cold]
fn log_slow(text: &str, elapsed: Duration, result: &Result<Response>) {
    let outcome = match result {
        Ok(response) => response.counters.as_ref().map(query::read_summary).unwrap_or_default(),
        Err(error) if error::is_would_block(error) => return,
        Err(error) => format!("Failed: {:?}", error.kind()),
    };
    tracing::warn!(millis = elapsed.as_millis(), statement = ?cql::without_literals(shown_statement(text)), "slow query. {outcome}");
}
