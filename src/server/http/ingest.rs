//! `POST /v1/ingest/KEYSPACE/TABLE` writes the records of its body as one batch, so that all are written or none.

use std::cell::Cell;

use axum::body::Body;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::body;
use super::client::Client;
use super::failure::Failure;
use crate::error::{self, ErrorKind};
use crate::ingest::{self, BodyOptions};
use crate::query::BulkInsert;
use crate::server::call::Lane;
use crate::session::{RawSession, Request};
use crate::storage::Reservation;

pub async fn answer(
    client: Client,
    names: Result<Path<(String, String)>, PathRejection>,
    parameters: Result<Query<Vec<(String, String)>>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let (Path((keyspace, table)), server) = (names.map_err(Failure::invalid)?, client.server.clone());
    let engine = server.store.engine();
    // A client that is still sending would not get an answer that came before the end of its body.
    let received = body::receive(&server, body).await?;
    let options =
        BodyOptions::parse(&parameters.map_err(Failure::invalid)?, &server.store.settings().timezone)?;
    if headers
        .get(CONTENT_ENCODING)
        .is_some_and(|name| !["gzip", "zstd", "identity"].iter().any(|it| name == it))
    {
        let message = "a body may be compressed with gzip or zstd";
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported", message));
    }
    if let Err(missing) = crate::query::find_table(&engine.schema(), &keyspace, &table) {
        return Err(Failure::new(StatusCode::NOT_FOUND, "not_found", missing));
    }
    if server.store.is_behind() {
        let message = "unflushed writes fill memtable_size; try again shortly, or write more slowly";
        return Err(error::new(ErrorKind::Overloaded, message).into());
    }
    let (lane, limit_bytes) = (Lane::Busy, server.config.limits.frame_bytes);
    let write = move |session: &RawSession, request: Request| {
        let (inserted, is_too_large) = (Cell::new(None), Cell::new(false));
        let fill = |insert: &mut BulkInsert| {
            let mut memory = Reservation::default();
            let inflated = ingest::inflate(received.as_ref(), |bytes| {
                is_too_large.set(bytes > limit_bytes);
                let reserved = insert.budget().reserve_for_values(&mut memory, 2 * bytes);
                if is_too_large.get() { Err(error::invalid("")) } else { reserved }
            });
            ingest::insert_records(&inflated?, &options, insert).map(|it| inserted.set(Some(it)))
        };
        match session.insert(&keyspace, &table, &request, fill) {
            Err(_) if is_too_large.get() => Ok(None),
            written => written.map(|response| inserted.take().zip(Some(response.receipt))),
        }
    };
    let written = client.run(lane, write).await?;
    let (inserted, receipt) = written.ok_or_else(|| body::too_large(&server, "once decompressed"))?;
    if let Some(receipt) = receipt {
        server.store.durable(receipt).await?;
    }
    let mut answer = json!({"written": inserted.rows});
    if !inserted.remarks.is_empty() {
        answer["warnings"] = inserted.remarks.into();
    }
    Ok(([(CONTENT_TYPE, "application/json")], format!("{answer}\n")).into_response())
}
