//! Runs one PREPARE, QUERY, EXECUTE or BATCH in a session, and writes its answer.
//!
//! The same code runs on the connection's task and on the pool. Only the [`Lane`] tells it whether it may wait.

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use smallvec::SmallVec;

use super::call::{Call, Completion, Lane};
use super::metrics::{Kind, Shard, Stopwatch};
use super::state::ServerState;
use crate::env::UnixSeconds;
use crate::error::{self, Detail, Error, ErrorKind, Result};
use crate::protocol::{Command, Link, Parameters, Version};
use crate::query::Levels;
use crate::session::{BatchEntry, Bound, RawSession, Request, Response, StatementRef};
use crate::storage::Pace;

/// The part of a connection that its requests need, on whichever thread they run.
pub struct Runner {
    pub server: Arc<ServerState>,
    pub session: Arc<RawSession>,
    pub client: SocketAddr,
    pub connection_id: usize,
}

impl Runner {
    pub fn new(
        server: Arc<ServerState>,
        connection_id: usize,
        client: SocketAddr,
        local: Option<SocketAddr>,
    ) -> Self {
        Self {
            session: RawSession::new(&server.store, Some(client), server.config.advertise.or(local)).into(),
            server,
            client,
            connection_id,
        }
    }

    /// Does `work`, and turns its failure, a panic included, into the request's answer.
    pub fn answer_or_refuse(
        &self,
        call: Call,
        out: &mut Vec<u8>,
        work: impl FnOnce(&mut Vec<u8>) -> Result<Completion>,
    ) -> Completion {
        let start = out.len();
        let failure = match catch_unwind(AssertUnwindSafe(|| work(out))) {
            Ok(Ok(completion)) => return completion,
            Ok(Err(failure)) if call.lane != Lane::Archive && error::is_would_block(&failure) => {
                return Completion::MovesTo(match (call.lane, error::detail(&failure)) {
                    (Lane::Connection, Detail::WouldRunLong) => Lane::Busy,
                    (Lane::Connection, _) => Lane::Pool,
                    _ => Lane::Archive,
                });
            }
            Ok(Err(failure)) => failure,
            Err(_) => error::bug(),
        };
        out.truncate(start);
        self.refuse(call.link, call.stream, &failure, out);
        Completion::Answered
    }

    pub fn refuse(&self, link: Link, stream: i16, failure: &Error, out: &mut Vec<u8>) {
        // Other errors are the client's own, and may quote its statement.
        if matches!(failure.kind(), ErrorKind::Corrupt | ErrorKind::Internal) {
            tracing::error!(client = %self.client, "{failure}");
        }
        self.metrics().inspect(|metrics| metrics.count_error(failure.kind()));
        link.write_error(out, stream, failure);
    }

    pub fn run(
        &self,
        command: &Command,
        call: Call,
        pace: Option<&dyn Pace>,
        out: &mut Vec<u8>,
    ) -> Result<Completion> {
        let version = call.link.version;
        let (mut response, parameters) = match command {
            Command::Run(statement, parameters) => {
                let (mut names, mut values) = (Vec::new(), SmallVec::<[Bound; 24]>::new());
                for (name, value) in parameters.values.iter(version) {
                    names.extend(name);
                    values.push(value);
                }
                let request = Request { values: &values, names: &names, ..request(parameters, call, pace) };
                let response = match statement {
                    StatementRef::Id(id) => self.session.execute(id, &request),
                    StatementRef::Text(text) => self.session.query(text, &request),
                };
                (response?, parameters)
            }
            Command::Batch(kind, items, parameters) => {
                let all = items.iter().flat_map(|item| item.values.iter(version));
                let all: Vec<_> = all.map(|(_, value)| value).collect();
                let mut rest = &all[..];
                let entries = items.iter().map(|item| {
                    let values = rest.split_off(..usize::from(item.values.count)).unwrap_or_default();
                    BatchEntry { source: item.source, values }
                });
                (
                    self.session.batch(
                        *kind,
                        &entries.collect::<Vec<_>>(),
                        &request(parameters, call, pace),
                    )?,
                    parameters,
                )
            }
            Command::Prepare(text, keyspace) => {
                let parameters = Parameters { keyspace: *keyspace, ..Parameters::default() };
                let prepared = self.session.prepare_for(text, &request(&parameters, call, pace))?;
                call.link.write_prepared(out, call.stream, &prepared.metadata);
                self.record(Kind::Other, call.stopwatch);
                return Ok(Completion::Answered);
            }
            _ => return Err(error::protocol("only a statement may be this long")),
        };
        if let Some(next_write) = response.next_write.take().filter(|_| !call.is_due) {
            return Ok(Completion::Awaits(Box::new((
                next_write,
                response.paging_state().unwrap_or_default().into(),
            ))));
        }
        call.link.write_result(out, call.stream, &response, parameters);
        Ok(self.conclude(response, call.stopwatch))
    }

    fn conclude(&self, response: Response, stopwatch: Stopwatch) -> Completion {
        if let (Some(metrics), Some(read)) = (self.metrics(), &response.counters) {
            metrics.record_read(read);
        }
        let Some(receipt) = response.receipt else {
            self.record(if response.counters.is_some() { Kind::Read } else { Kind::Other }, stopwatch);
            return Completion::Answered;
        };
        Completion::AnsweredAfter(receipt)
    }

    pub fn record(&self, kind: Kind, stopwatch: Stopwatch) {
        self.metrics().inspect(|metrics| metrics.record_latency(kind, stopwatch));
    }

    pub fn metrics(&self) -> Option<&Shard> {
        self.server.metrics.as_ref().map(|metrics| metrics.shard(self.connection_id))
    }
}

fn request<'a>(parameters: &Parameters<'a>, call: Call, pace: Option<&'a dyn Pace>) -> Request<'a> {
    Request {
        page_size: parameters.page_size,
        paging_state: parameters.paging_state,
        timestamp: parameters.timestamp,
        levels: Some(Levels { consistency: parameters.consistency, serial: parameters.serial_consistency }),
        keyspace: parameters.keyspace,
        now: parameters.now_seconds.map(UnixSeconds),
        arrived: call.arrived,
        skip_metadata: parameters.skip_metadata && call.link.version < Version::V5,
        tracing: parameters.tracing,
        may_block: call.lane != Lane::Connection,
        local_only: call.lane != Lane::Archive,
        pace,
        ..Request::default()
    }
}
