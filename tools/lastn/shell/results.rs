//! Sends CQL to the server, and shows the rows and the traces that come back.

use std::thread;
use std::time::{Duration, Instant};

use lastn::unstable::client::{Outcome, Parameters, Reply};
use lastn::unstable::query::ColumnSpec;
use lastn::unstable::{cql, error};
use lastn::{ErrorKind, Result};

use super::{Format, Shell, prompt};
use crate::connect::{Client, PAGE_ROWS, Row};
use crate::display::trace::{Event, Trace};
use crate::display::{
    self, Chart, RecordFormat, RecordWriter, Style, Table, count, escape, text_columns, text_rows,
};
use crate::tail::{self, TailPrinter};

/// How long to wait for a trace, since Cassandra writes it some time after it answers.
const TRACE_WAIT: Duration = Duration::from_secs(10);

enum ResultLayout {
    Table(Table),
    Records(RecordWriter),
    /// Gathers the rows, and is drawn after the last page.
    Chart(Chart),
    /// What DESCRIBE gives: statements, or names under their keyspace.
    Description {
        keyspace: String,
    },
}

impl Shell {
    pub(super) fn run_cql(&mut self, statement: &str) -> Result<()> {
        let describes =
            cql::tokens(statement).next().is_some_and(|first| first.is("DESC") || first.is("DESCRIBE"));
        if cql::tokens(statement).any(|token| token.is("TAIL"))
            && matches!(cql::parse(statement), Ok((cql::ast::Statement::Tail(..), _)))
        {
            return self.follow(statement);
        }
        self.screen.set_pauses(self.at_prompt && self.page_rows.is_some());
        let (mut layout, mut state, mut rows, mut waited) = (None, None, 0, Duration::ZERO);
        let mut traces = Vec::new();
        // A chart needs every row before it shows anything, so small pages would only slow it.
        let page_rows = self.page_rows.filter(|_| self.format != Format::Chart).unwrap_or(PAGE_ROWS);
        loop {
            let parameters = Parameters {
                page_size: Some(page_rows),
                paging_state: state.as_deref(),
                serial_consistency: self.serial_consistency,
                tracing: self.tracing && !describes,
                ..self.client.parameters()
            };
            let started = Instant::now();
            let reply = self.client.query(statement, parameters)?;
            waited += started.elapsed();
            reply.warnings.iter().for_each(display::warn);
            // A server keeps only so many traces, so each is fetched at once.
            traces.extend(reply.trace_id.map(|id| fetch_trace(&mut self.client, id)));
            match &reply.outcome {
                Outcome::Void => {}
                Outcome::SetKeyspace(keyspace) => self.keyspace = Some(keyspace.clone()),
                Outcome::SchemaChange(_) => self.schema_changed = true,
                Outcome::Rows(page) => {
                    rows += u64::from(page.row_count);
                    if page.row_count > 0 || (rows == 0 && page.paging_state.is_none()) {
                        self.show_page(&mut layout, &page.columns.specs, &reply, describes)?;
                    }
                }
            }
            state = reply.paging_state().map(Vec::from);
            self.show_chart(&mut layout, state.is_none())?;
            if state.is_none() {
                break;
            }
        }
        let time = self.timing.then(|| format!("{:.1} ms", waited.as_secs_f64() * 1000.0));
        match (layout, time) {
            (Some(ResultLayout::Table(_) | ResultLayout::Chart(_)), time) => {
                let time = time.map(|time| format!(", {time}")).unwrap_or_default();
                self.screen.line("")?;
                self.remark(&self.screen.paint(Style::Dim, format_args!("({}{time})", count(rows, "row"))))?;
            }
            (Some(ResultLayout::Description { .. }), _) | (_, None) => {}
            (_, Some(time)) => {
                self.remark(&self.screen.paint(Style::Dim, format_args!("Done in {time}.")))?
            }
        }
        traces.into_iter().try_for_each(|trace| self.show_trace(trace))
    }

    /// Shows the rows of a tail until Ctrl-C or an error.
    fn follow(&mut self, statement: &str) -> Result<()> {
        self.screen.set_pauses(false);
        if self.at_prompt {
            display::note("following; Ctrl-C stops");
        }
        let format = match self.format {
            Format::Csv => Some(RecordFormat::csv(self.for_spreadsheet)),
            Format::Json => Some(RecordFormat::JsonLines),
            Format::Table | Format::Chart => None,
        };
        let (mut printer, mut position) = (TailPrinter::new(format, self.expand), None);
        loop {
            let reply = tail::next_page(&mut self.client, statement, position.as_deref())?;
            printer.print(&reply, &self.client.zone, &mut self.screen)?;
            position = reply.paging_state().map(Vec::from);
        }
    }

    fn show_page(
        &mut self,
        layout: &mut Option<ResultLayout>,
        columns: &[ColumnSpec],
        reply: &Reply,
        describes: bool,
    ) -> Result<()> {
        let position = |name: &str| columns.iter().position(|column| column.name == name);
        let is_first = layout.is_none();
        let layout = layout.get_or_insert_with(|| match self.format {
            Format::Csv => ResultLayout::Records(RecordWriter::new(RecordFormat::csv(self.for_spreadsheet))),
            Format::Json => ResultLayout::Records(RecordWriter::new(RecordFormat::JsonLines)),
            Format::Table | Format::Chart if describes && position("name").is_some() => {
                ResultLayout::Description { keyspace: String::new() }
            }
            Format::Table => ResultLayout::Table(Table::new(text_columns(columns), self.expand)),
            Format::Chart => ResultLayout::Chart(Chart::new(columns, &self.client.zone)),
        });
        let screen = &mut self.screen;
        match layout {
            ResultLayout::Table(table) => table.draw(&text_rows(reply, &self.client.zone), screen)?,
            ResultLayout::Chart(chart) => reply.rows().for_each(|values| chart.add_row(&values)),
            ResultLayout::Records(writer) => {
                writer
                    .header(columns)
                    .filter(|_| is_first)
                    .map_or(Ok(()), |header| screen.data_line(header))?;
                reply.rows().try_for_each(|values| screen.data_line(writer.row(columns, &values)))?;
            }
            ResultLayout::Description { keyspace: heading } => {
                for values in reply.rows() {
                    let text =
                        |name| position(name).map(|index| Row(&values).text(index)).unwrap_or_default();
                    if position("create_statement").is_some() {
                        let statement = display::escape_lines(&text("create_statement"));
                        let statement = if screen.colour { prompt::highlight(&statement) } else { statement };
                        statement.lines().chain([""]).try_for_each(|line| screen.line(line))?;
                    } else if text("type") == "keyspace" {
                        screen.line(escape(&text("name")))?;
                    } else {
                        if *heading != text("keyspace_name") {
                            *heading = text("keyspace_name");
                            screen.line(screen.paint(Style::Bold, escape(heading)))?;
                        }
                        screen.line(format_args!("  {}", escape(&text("name"))))?;
                    }
                }
            }
        }
        screen.flush()
    }

    /// Draws a chart once it has its last page. If the result cannot be one, this says why, and shows the rows
    /// so far in a table that takes the later pages too.
    fn show_chart(&mut self, layout: &mut Option<ResultLayout>, is_complete: bool) -> Result<()> {
        let Some(ResultLayout::Chart(chart)) = layout else { return Ok(()) };
        let lines = if is_complete { chart.lines(&self.screen) } else { chart.check().map(|()| Vec::new()) };
        let reason = match lines {
            Ok(lines) => return lines.iter().try_for_each(|line| self.screen.line(line)),
            Err(reason) => reason,
        };
        if !chart.rows().is_empty() {
            display::note(format_args!("no chart, since {reason}"));
        }
        let mut table = Table::new(text_columns(chart.columns()), self.expand);
        table.draw(chart.rows(), &mut self.screen)?;
        *layout = Some(ResultLayout::Table(table));
        self.screen.flush()
    }

    fn show_trace(&mut self, trace: Result<Trace>) -> Result<()> {
        match trace {
            Ok(trace) => {
                let lines = [vec![String::new()], trace.lines(&self.screen), vec![String::new()]];
                lines.iter().flatten().try_for_each(|line| self.remark(line))
            }
            Err(error) if error.kind() == ErrorKind::Io => Err(error),
            Err(error) => {
                self.screen.flush().map(|()| display::warn(format_args!("cannot show the trace: {error}")))
            }
        }
    }

    /// Writes a line such as the row count or a trace. It goes to standard error if it would spoil piped CSV
    /// or JSON.
    fn remark(&mut self, line: &str) -> Result<()> {
        if matches!(self.format, Format::Table | Format::Chart) || self.screen.is_terminal {
            return self.screen.line(line);
        }
        self.screen.flush().map(|()| display::say(line))
    }
}

pub fn fetch_trace(client: &mut Client, id: [u8; 16]) -> Result<Trace> {
    let condition = format!("WHERE session_id = {}", uuid::Uuid::from_bytes(id));
    let (started, mut pause) = (Instant::now(), Duration::from_millis(2));
    let duration_micros = loop {
        let session = client.run(&format!("SELECT duration FROM system_traces.sessions {condition}"))?;
        match session.rows().find_map(|values| Row(&values).integer(0)) {
            Some(duration) => break duration,
            None if started.elapsed() > TRACE_WAIT => {
                return Err(error::new(ErrorKind::Timeout, "the server has not stored it"));
            }
            None => thread::sleep(pause),
        }
        pause *= 2;
    };
    let events =
        client.run(&format!("SELECT activity, source_elapsed FROM system_traces.events {condition}"))?;
    let event = |row: Row| Event { activity: row.text(0), elapsed_micros: row.integer(1).unwrap_or(0) };
    Ok(Trace { events: events.rows().map(|values| event(Row(&values))).collect(), duration_micros })
}
