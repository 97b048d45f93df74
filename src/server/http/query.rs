//! `POST /v1/query` runs one statement. It answers with a page as JSON, or with all pages as CSV.

use std::num::NonZeroU32;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::answer::{Format, paging_state};
use super::body;
use super::client::Client;
use super::failure::Failure;
use super::statement::{PAGE_ROWS, Pages, Statement};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QueryRequest {
    query: String,
    values: Option<Box<RawValue>>,
    page: Option<String>,
    page_size: Option<NonZeroU32>,
    #[serde(default)]
    trace: bool,
    #[serde(default)]
    read_only: bool,
}

pub async fn answer(client: Client, headers: HeaderMap, body: Body) -> Result<Response, Failure> {
    // It stays until the answer, since it also counts for the statement's copy of its text.
    let received = body::receive(&client.server, body).await?;
    let json = received.as_ref().strip_prefix("\u{feff}".as_bytes()).unwrap_or(received.as_ref());
    let QueryRequest { query, values, page, page_size, trace, read_only } = serde_json::from_slice(json)
        .map_err(|cause| {
            Failure::invalid(format_args!(
                "the body must be JSON such as {{\"query\": \"SELECT …\"}}: {cause}"
            ))
        })?;
    let wants_csv = headers.get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/csv"));
    let statement = Statement {
        text: query,
        values,
        page_rows: page_size.map_or(PAGE_ROWS, u32::from),
        is_traced: trace,
        is_read_only: read_only,
        format: if wants_csv { Format::Csv } else { Format::Json },
    };
    let mut pages =
        Pages::new(client, statement, page.map(|token| paging_state(token.as_bytes())).transpose()?);
    Ok(match wants_csv {
        true => ([(CONTENT_TYPE, "text/csv; charset=utf-8")], pages.into_body().await?).into_response(),
        false => ([(CONTENT_TYPE, "application/json")], pages.next().await?).into_response(),
    })
}
