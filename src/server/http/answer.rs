//! Writes a page of a result as JSON, as CSV, or as a server-sent event.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use crate::error::{Result, invalid};
use crate::ingest::{RecordFormat, RecordWriter, write_json};
use crate::query::visit_words;
use crate::session::{Bound, ColumnSpec, Outcome, Page, RawSession, Request, Response};
use crate::types::{self, DataType};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Csv,
    Event,
}

/// Reads the form in which `next_page` and an event's id give a paging state.
pub fn paging_state(token: &[u8]) -> Result<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD
        .decode(token)
        .map_err(|_| invalid("the page or event id is not one that this server gave"))
}

pub fn write(format: Format, session: &RawSession, response: &Response, is_first: bool) -> Result<String> {
    let page = if let Outcome::Rows(page) = &response.outcome { Some(page) } else { None };
    let token = response.paging_state().map(|state| BASE64_URL_SAFE_NO_PAD.encode(state));
    let mut out = String::with_capacity(2 * page.map_or(0, |page| page.data.len()) + 256);
    // Writing to a string cannot fail.
    match format {
        Format::Json => {
            write_rows(page, &mut out);
            let extras = [
                ("next_page", token.map(Value::from)),
                ("warnings", Some(json!(response.warnings)).filter(|_| !response.warnings.is_empty())),
                ("trace", response.trace_id.map(|id| trace(session, id, response, page)).transpose()?),
            ];
            for (name, value) in extras.into_iter().filter_map(|(name, value)| Some((name, value?))) {
                let _ = write!(out, ",\"{name}\":{value}");
            }
            out.push_str("}\n");
        }
        // A page is one event, so that a client has either all of its rows and its id, or neither. An event with only
        // an id moves the client's position on, and shows that the connection is alive.
        Format::Event => {
            if is_first || page.is_some_and(|page| page.row_count > 0) {
                out.push_str("data: ");
                write_rows(page, &mut out);
                out.push_str("}\n");
            }
            let _ = write!(out, "id: {}\n\n", token.unwrap_or_default());
        }
        Format::Csv => {
            let (mut writer, Some(page)) = (RecordWriter::new(RecordFormat::csv(true)), page) else {
                return Ok(out);
            };
            let columns = &page.columns.specs;
            out.extend(writer.header(columns).filter(|_| is_first).into_iter().flat_map(|line| [line, "\n"]));
            for values in Vec::from_iter(types::fields(&page.data)).chunks(columns.len().max(1)) {
                out.extend([writer.row(columns, values), "\n"]);
            }
        }
    }
    Ok(out)
}

/// Leaves the object open.
fn write_rows(page: Option<&Page>, out: &mut String) {
    let (columns, data) = page.map_or((&[][..], &[][..]), |page| (&page.columns.specs, &page.data));
    let each = |text: fn(&ColumnSpec) -> String| Value::from_iter(columns.iter().map(text));
    let (names, type_names) = (each(|it| it.name.clone()), each(|it| it.data_type.to_string()));
    let _ = write!(out, "{{\"columns\":{names},\"types\":{type_names},\"rows\":[");
    for (index, (value, column)) in types::fields(data).zip(columns.iter().cycle()).enumerate() {
        out.push_str(if index == 0 {
            "["
        } else if index % columns.len() == 0 {
            "],["
        } else {
            ","
        });
        write_json(&column.data_type, value, out);
    }
    out.push_str(if data.is_empty() { "]" } else { "]]" });
}

fn trace(session: &RawSession, id: [u8; 16], response: &Response, page: Option<&Page>) -> Result<Value> {
    let query = "SELECT source_elapsed, activity FROM system_traces.events WHERE session_id = ?";
    let request = Request { values: &[Bound::Value(&id)], may_block: true, ..Request::default() };
    let data = if let Outcome::Rows(events) = session.query(query, &request)?.outcome {
        events.data
    } else {
        Vec::new()
    };
    let values = Vec::from_iter(types::fields(&data).map(Option::unwrap_or_default));
    let event = |row: &[&[u8]]| json!({"micros": types::integer(row[0]), "activity": String::from_utf8_lossy(row[1])});
    let visits = response.counters.iter().flat_map(|counters| counters.visits.iter().flatten());
    let sstables = visits.map(|(id, visit)| json!({"id": id.0, "outcome": visit_words(visit).0}));
    let source = page.and_then(|page| page.columns.specs.first());
    Ok(json!({
        "id": DataType::Uuid.to_literal(&id),
        "keyspace": source.map(|column| &column.keyspace),
        "table": source.map(|column| &column.table),
        "events": Value::from_iter(values.chunks(2).map(event)),
        "sstables": Value::from_iter(sstables),
    }))
}
