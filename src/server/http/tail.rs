//! `GET /v1/tail` sends the pages of a tail as server-sent events.

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::answer::{Format, paging_state};
use super::client::Client;
use super::failure::Failure;
use super::statement::{PAGE_ROWS, Pages, Statement};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TailRequest {
    query: String,
    values: Option<String>,
}

pub async fn answer(
    client: Client,
    headers: HeaderMap,
    request: Result<Query<TailRequest>, QueryRejection>,
) -> Result<Response, Failure> {
    let Query(TailRequest { query, values }) = request.map_err(Failure::invalid)?;
    let values = values.map(RawValue::from_string).transpose();
    let statement = Statement {
        text: query,
        values: values.map_err(|cause| Failure::invalid(format_args!("values is not JSON: {cause}")))?,
        page_rows: PAGE_ROWS,
        is_traced: false,
        is_read_only: true,
        format: Format::Event,
    };
    let last_id = headers.get("last-event-id").filter(|id| !id.is_empty());
    let events = Pages::new(client, statement, last_id.map(|id| paging_state(id.as_bytes())).transpose()?)
        .into_body()
        .await?;
    // The second header keeps nginx from holding events back.
    Ok(([("content-type", "text/event-stream"), ("x-accel-buffering", "no")], events).into_response())
}
