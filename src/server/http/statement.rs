//! Runs a statement for an HTTP client, a page at a time.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use futures_util::{StreamExt, stream};
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::answer::{self, Format};
use super::body;
use super::client::Client;
use super::failure::Failure;
use crate::error::{Result, invalid};
use crate::server::call::Lane;
use crate::session::{Bound, Outcome, Prepared, RawSession, Request, TAIL_WAIT};

pub const PAGE_ROWS: u32 = 5000;

pub struct Statement {
    pub text: String,
    /// An array with a value for each marker, or an object with one for each marker's name.
    pub values: Option<Box<RawValue>>,
    pub page_rows: u32,
    pub is_traced: bool,
    pub is_read_only: bool,
    pub format: Format,
}

pub struct Pages {
    client: Client,
    statement: Arc<Statement>,
    prepared: Option<Arc<Prepared>>,
    paging_state: Option<Vec<u8>>,
    is_first: bool,
}

impl Pages {
    pub fn new(client: Client, statement: Statement, paging_state: Option<Vec<u8>>) -> Self {
        Self { client, statement: statement.into(), prepared: None, paging_state, is_first: true }
    }

    /// A page of a tail waits for rows, unless it starts a stream. A write's answer waits until it is durable.
    pub async fn next(&mut self) -> Result<Bytes, Failure> {
        let (server, is_first) = (self.client.server.clone(), self.is_first);
        let is_prompt = is_first && self.statement.format != Format::Json;
        let due = Instant::now() + if is_prompt { Default::default() } else { TAIL_WAIT };
        loop {
            let (statement, known, state) =
                (self.statement.clone(), self.prepared.clone(), self.paging_state.clone());
            let memory = server.store.memory().clone();
            let run = move |session: &RawSession, request: Request| {
                let current = known.clone().filter(|known| session.is_current(known));
                let prepared =
                    current.map_or_else(|| session.plan_for(&statement.text, &request).map(Arc::new), Ok)?;
                if let Some(refusal) = statement.refusal(&prepared, known.as_deref()) {
                    return Ok(Err(refusal));
                }
                let encoded = statement.encode_values(&prepared, session)?;
                let request = Request {
                    values: &Vec::from_iter(encoded.iter().map(|value| Bound::from(value.as_deref()))),
                    page_size: Some(statement.page_rows),
                    paging_state: state.as_deref(),
                    tracing: statement.is_traced,
                    ..request
                };
                let mut response = session.run_prepared(&prepared, &request)?;
                if let Outcome::SetKeyspace(_) = response.outcome {
                    return Err(invalid(
                        "USE has no effect on later requests; name the keyspace with each table",
                    ));
                }
                let text = answer::write(statement.format, session, &response, is_first)?;
                let (bytes, state) = (
                    body::send(&memory, text, prepared.only_reads())?,
                    response.paging_state().map(Vec::from),
                );
                Ok(Ok((prepared, bytes, state, response.receipt.take(), response.next_write.take())))
            };
            let (prepared, bytes, state, receipt, next_write) = self.client.run(Lane::Pool, run).await??;
            (self.prepared, self.paging_state) = (Some(prepared), state);
            let store = &server.store;
            if let Some(receipt) = receipt {
                store.durable(receipt).await?;
            }
            match next_write.filter(|_| Instant::now() < due) {
                Some(next_write) => timeout_at(due, store.next_write(&next_write)).await.unwrap_or(Ok(()))?,
                None => {
                    self.is_first = false;
                    return Ok(bytes);
                }
            }
        }
    }

    /// All the pages. The first is read before this returns, so that its error can have a status. A later one is read only
    /// when the client has taken the one before it.
    pub async fn into_body(mut self) -> Result<Body, Failure> {
        let first = self.next().await?;
        let rest = stream::unfold(Some(self), async |pages: Option<Self>| {
            let mut pages = pages.filter(|pages| pages.paging_state.is_some())?;
            let page =
                if pages.client.server.is_stopping() { Err(None) } else { pages.next().await.map_err(Some) };
            match (page, pages.statement.format) {
                (Ok(bytes), _) => Some((Ok(bytes), Some(pages))),
                (Err(failure), Format::Event) => {
                    Some((Ok(format!("event: error\ndata: {}\n\n", failure?.to_json()).into()), None))
                }
                // This breaks the connection off, so that a part is not taken for the whole.
                (Err(_), _) => Some((Err(io::Error::other("a later page failed")), None)),
            }
        });
        Ok(Body::from_stream(stream::iter([Ok(first)]).chain(rest)))
    }
}

impl Statement {
    fn refusal(&self, prepared: &Prepared, earlier: Option<&Prepared>) -> Option<Failure> {
        let columns = |prepared: &Prepared| prepared.metadata.result.as_ref().map(|it| it.specs.clone());
        match self.format {
            Format::Event if !prepared.is_tail() => {
                Some(Failure::invalid("the query must be a SELECT that ends in TAIL n"))
            }
            Format::Csv if earlier.is_some_and(|earlier| columns(earlier) != columns(prepared)) => {
                Some(Failure::invalid("the table's columns have changed"))
            }
            _ if self.is_read_only && !prepared.only_reads() => Some(Failure::new(
                StatusCode::FORBIDDEN,
                "read_only",
                "the request is read_only, and the statement is no query",
            )),
            _ => None,
        }
    }

    fn encode_values(&self, prepared: &Prepared, session: &RawSession) -> Result<Vec<Option<Vec<u8>>>> {
        let (markers, json) =
            (&prepared.metadata.variables.specs, self.values.as_ref().map_or("[]", |it| it.get()));
        let malformed = |_| invalid("values must be an array, or an object with the names of the markers");
        let given: Vec<&RawValue> = if json.starts_with('{') {
            let named: BTreeMap<String, &RawValue> = serde_json::from_str(json).map_err(malformed)?;
            let find = |name: &String| {
                named.get(name).copied().ok_or_else(|| invalid(format_args!("no value is named {name}")))
            };
            markers.iter().map(|marker| find(&marker.name)).collect::<Result<_>>()?
        } else {
            serde_json::from_str(json).map_err(malformed)?
        };
        prepared.check_value_count(given.len())?;
        let encoded = markers.iter().zip(given).map(|(marker, value)| {
            let wire = marker.data_type.parse_json(value.get(), &session.settings().timezone);
            wire.map_err(|cause| invalid(format_args!("bad value for {}: {cause}", marker.name)))
        });
        encoded.collect()
    }
}
