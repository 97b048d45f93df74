//! Asks either server a question, and puts its answer into lines of text that can be compared.

use std::fmt::{self, Display};
use std::time::Duration;

use jiff::tz::TimeZone;
use lastn::unstable::client::*;
use lastn::unstable::session::{ColumnSpec, ColumnSpecs, Target};
use lastn::unstable::types::DataType;

const ERRORS: [(i32, &str); 9] = [
    (0x0000, "server"),
    (0x000A, "protocol"),
    (0x1300, "read failure"),
    (0x1400, "function failure"),
    (0x2000, "syntax"),
    (0x2100, "unauthorized"),
    (0x2200, "invalid"),
    (0x2300, "config"),
    (0x2400, "already exists"),
];

/// A TTL counts down while a test runs, so tests use multiples of this, and it is rounded up to one.
const TTL_STEP_SECONDS: u32 = 100;

#[derive(Clone, Default)]
pub struct Question {
    pub text: String,
    /// As in `@bind`. A statement that has some is prepared.
    pub values: Vec<String>,
    pub page_size: Option<u32>,
    pub shape_only: bool,
    /// Whether to compare which markers a driver should route by.
    pub with_routing: bool,
    /// Whether the generator has made a mistake of typing in it.
    pub is_mangled: bool,
}

impl<T: Into<String>> From<T> for Question {
    fn from(text: T) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.values.is_empty() {
            writeln!(f, "@bind {}", self.values.join("; "))?;
        }
        self.page_size.iter().try_for_each(|rows| writeln!(f, "@page {rows}"))?;
        writeln!(f, "{}", self.text)
    }
}

#[derive(Default)]
pub struct Observation {
    pub lines: Vec<String>,
    pub rows: usize,
    /// The words of a refusal, which are not compared.
    pub message: String,
}

/// The code that an answer ends with, if it is a refusal.
pub fn error_code(lines: &[String]) -> Option<i32> {
    i32::from_str_radix(lines.last()?.strip_prefix("error 0x")?.get(..4)?, 16).ok()
}

pub struct Peer(Connection);

impl Peer {
    pub fn connect(address: impl ToString) -> Self {
        let options = ConnectOptions { timeout: Some(Duration::from_secs(60)), ..ConnectOptions::default() };
        Self(Connection::open(address, &options).unwrap())
    }

    pub fn cassandra() -> Self {
        let address = std::env::var("CASSANDRA");
        Self::connect(
            address
                .expect("run this through tests/conformance/with-cassandra, or set CASSANDRA to HOST:PORT"),
        )
    }

    /// Runs a statement that must succeed.
    pub fn run(&mut self, text: &str) -> Reply {
        self.0.run(text).unwrap_or_else(|error| panic!("{text}: {error}"))
    }

    pub fn enter_new_keyspace(&mut self, name: &str) {
        self.run(&format!(
            "CREATE KEYSPACE {name} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}"
        ));
        self.run(&format!("USE {name}"));
    }

    /// Drops the keyspace, and those that are named after it.
    pub fn drop_keyspaces(&mut self, name: &str) {
        for row in self.run("SELECT keyspace_name FROM system_schema.keyspaces").rows() {
            let found = str::from_utf8(row[0].unwrap()).unwrap();
            if found.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('_')) {
                self.run(&format!("DROP KEYSPACE \"{found}\""));
            }
        }
    }

    pub fn ask(&mut self, question: &Question) -> Observation {
        let mut seen = Observation::default();
        if let Err(Refusal { code, message, .. }) = self.observe(question, &mut seen) {
            let name = ERRORS.iter().find(|error| error.0 == code).map_or("other", |error| error.1);
            seen = Observation { lines: vec![format!("error {code:#06x} {name}")], rows: 0, message };
        }
        seen
    }

    fn observe(&mut self, question: &Question, seen: &mut Observation) -> Result<(), Refusal> {
        let (mut prepared, mut values) = (None, ValueBuffer::default());
        if !question.values.is_empty() {
            let Answer::Prepared(statement) = self.call(&Command::Prepare(&question.text, None), question)?
            else {
                panic!("PREPARE gave no statement: {question}")
            };
            seen.lines.push(format!("markers {}", heading(&statement.variables)));
            if question.with_routing {
                seen.lines.push(format!("partition key {:?}", statement.partition_key_indexes));
            }
            values = bind(&question.values, &statement.variables);
            prepared = Some(statement.id);
        }
        let source = prepared.as_deref().map_or(StatementRef::Text(&question.text), StatementRef::Id);
        let (mut lines, mut paging_state) = (Vec::new(), None::<Vec<u8>>);
        loop {
            let parameters = Parameters {
                page_size: question.page_size,
                paging_state: paging_state.as_deref(),
                ..Parameters::with(values.values())
            };
            let Answer::Result(reply) = self.call(&Command::Run(source, parameters), question)? else {
                panic!("no result came: {question}")
            };
            if paging_state.is_none() {
                lines.extend(first_line(&reply.outcome));
            }
            if let Some(page) = reply.page() {
                seen.rows += page.row_count as usize;
                assert!(seen.rows < 100_000, "the pages never end: {question}");
                lines.extend(reply.rows().map(|row| row_text(&row, &page.columns)));
            }
            paging_state = reply.paging_state().map(Vec::from);
            if paging_state.is_none() {
                break;
            }
        }
        if question.shape_only {
            lines.truncate(1);
            lines.push(format!("({} rows)", seen.rows));
        }
        let lines = lines.iter().flat_map(|text| text.split('\n'));
        seen.lines.extend(lines.map(|line| line.trim_end().to_owned()));
        Ok(())
    }

    fn call(&mut self, command: &Command, question: &Question) -> Result<Answer, Refusal> {
        match self.0.call(command).unwrap_or_else(|error| panic!("{error}: {question}")) {
            Answer::Refused(refusal) => Err(refusal),
            answer => Ok(answer),
        }
    }
}

fn bind(values: &[String], markers: &ColumnSpecs) -> ValueBuffer {
    let mut buffer = ValueBuffer::default();
    for (index, value) in values.iter().enumerate() {
        let data_type = markers.specs.get(index).map_or(&DataType::Int, |marker| &marker.data_type);
        let wire = match value.strip_prefix("bytes ") {
            _ if value == "unset" => {
                buffer.push(Bound::Unset);
                continue;
            }
            Some(hex) => Some(DataType::Blob.parse_text(hex, &TimeZone::UTC).unwrap()),
            // A value that does not fit its marker is sent as text, for the server to judge.
            None => {
                data_type.parse_json(value, &TimeZone::UTC).unwrap_or_else(|_| Some(value.clone().into()))
            }
        };
        buffer.push(wire.as_deref().map_or(Bound::Null, Bound::Value));
    }
    buffer
}

fn first_line(outcome: &Outcome) -> Option<String> {
    Some(match outcome {
        Outcome::Void => return None,
        Outcome::Rows(page) => heading(&page.columns),
        Outcome::SetKeyspace(name) => format!("using {name}"),
        Outcome::SchemaChange(event) => {
            let (change, keyspace) = (format!("{:?}", event.change).to_lowercase(), &event.keyspace);
            match &event.target {
                Target::Keyspace => format!("{change} keyspace {keyspace}"),
                Target::Table(name) => format!("{change} table {keyspace}.{name}"),
                Target::Type(name) => format!("{change} type {keyspace}.{name}"),
            }
        }
    })
}

fn heading(columns: &ColumnSpecs) -> String {
    let columns = columns.specs.iter().map(|column| format!("{} {}", column.name, column.data_type));
    columns.collect::<Vec<_>>().join(" | ")
}

fn row_text(row: &[Option<&[u8]>], columns: &ColumnSpecs) -> String {
    let values = row.iter().zip(&columns.specs).map(|(value, column)| value_text(*value, column));
    values.collect::<Vec<_>>().join(" | ")
}

fn value_text(wire: Option<&[u8]>, column: &ColumnSpec) -> String {
    let text = wire.map_or("null".into(), |wire| column.data_type.to_literal(wire));
    if !column.name.starts_with("ttl(") {
        return text;
    }
    let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(String::from_utf8_lossy)
        .map(|run| {
            run.parse().map_or(run.into(), |ttl: u32| ttl.next_multiple_of(TTL_STEP_SECONDS).to_string())
        })
        .collect()
}
