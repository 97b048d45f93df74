//! Sends requests and receives answers over one connection, one at a time or many in flight.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::transport::{self, Interrupter};
use super::wire::{BUFFER_BYTES, Wire};
use crate::error::{self, Error, ErrorKind, Result};
use crate::protocol::*;
use crate::session::{BatchKind, SchemaChange, StatementRef};

/// How the message of an error ends if the connection was given up at its timeout.
pub const NO_ANSWER: &str = "no answer came in time";

/// The most that the protocol allows.
const MAX_FRAME_BYTES: usize = 256 << 20;

/// Not `Debug`, because it holds a password.
#[derive(Clone, Default)]
pub struct ConnectOptions {
    /// The role and its password, used if the server asks for them.
    pub login: Option<(String, String)>,
    /// A PEM file of the certificates to trust. Turns TLS on.
    pub tls_authorities: Option<PathBuf>,
    pub compression: Option<Compression>,
    /// `None` is version 5, or version 4 with a server that refuses that.
    pub version: Option<Version>,
    /// How long to wait for an answer. `None` is for ever.
    pub timeout: Option<Duration>,
}

/// An error of the kind `Io` means that the connection is broken, and must be opened again.
pub struct Connection {
    address: String,
    wire: Wire,
    interrupter: Interrupter,
    link: Link,
    unsent: Vec<u8>,
    /// Whether each stream id is awaiting its answer, and the ids that are not.
    awaited: Vec<bool>,
    free_streams: Vec<i16>,
    /// Answers that were read while another was awaited.
    early_answers: VecDeque<(i16, Answer)>,
    events: VecDeque<SchemaChange>,
}

impl Connection {
    /// Connects to `HOST:PORT`, and logs in if the server asks.
    pub fn open(address: impl ToString, options: &ConnectOptions) -> Result<Self> {
        let address = address.to_string();
        match Self::open_at(&address, options, options.version.unwrap_or(Version::V5)) {
            Err(refusal) if refusal.kind() == ErrorKind::Protocol && options.version.is_none() => {
                Self::open_at(&address, options, Version::V4)
            }
            opened => opened,
        }
    }

    fn open_at(address: &str, options: &ConnectOptions, version: Version) -> Result<Self> {
        let failed = |cause| error::new(ErrorKind::Io, format_args!("cannot connect to {address}: {cause}"));
        let socket = transport::dial(address).map_err(failed)?;
        let interrupter = Interrupter(Arc::new(socket.try_clone().map_err(failed)?));
        let stream = match &options.tls_authorities {
            Some(authorities) => transport::secure(socket, address, authorities)?,
            None => Box::new(socket),
        };
        let mut connection = Self {
            address: address.into(),
            wire: Wire::new(stream),
            interrupter,
            link: Link { version, compression: options.compression },
            unsent: Vec::new(),
            awaited: Vec::new(),
            free_streams: Vec::new(),
            early_answers: VecDeque::new(),
            events: VecDeque::new(),
        };
        connection.start(options)?;
        connection.interrupter.0.set_read_timeout(options.timeout).map_err(failed)?;
        Ok(connection)
    }

    fn start(&mut self, options: &ConnectOptions) -> Result<()> {
        let mut settings = vec![("CQL_VERSION", "3.0.0"), ("DRIVER_NAME", "lastn")];
        settings.extend(options.compression.map(|compression| ("COMPRESSION", compression.name())));
        let mut answer = self.call(&Command::Startup(settings))?;
        if self.link.has_segments() {
            self.wire.begin_segments(self.link);
        }
        if let Answer::LogInRequired = answer {
            let (role, password) = options.login.as_ref().ok_or_else(|| {
                let message = format!("{} requires a log-in; give a user name and a password", self.address);
                error::new(ErrorKind::BadCredentials, message)
            })?;
            answer = self.call(&Command::LogIn(format!("\0{role}\0{password}").as_bytes()))?;
        }
        if matches!(answer, Answer::Ready | Answer::LoggedIn) { Ok(()) } else { Err(answer.into_error()) }
    }

    pub fn version(&self) -> Version {
        self.link.version
    }

    pub fn interrupter(&self) -> Interrupter {
        self.interrupter.clone()
    }

    /// Runs a statement with no values, and gets all its rows in one page.
    pub fn run(&mut self, text: &str) -> Result<Reply> {
        self.query(text, Parameters::default())
    }

    pub fn query(&mut self, text: &str, parameters: Parameters) -> Result<Reply> {
        self.call(&Command::Run(StatementRef::Text(text), parameters))?.into_reply()
    }

    pub fn prepare(&mut self, text: &str) -> Result<Statement> {
        match self.call(&Command::Prepare(text, None))? {
            Answer::Prepared(statement) => Ok(statement),
            other => Err(other.into_error()),
        }
    }

    pub fn execute(&mut self, statement: &Statement, parameters: Parameters) -> Result<Reply> {
        let parameters = Parameters { result_metadata_id: &statement.result_metadata_id, ..parameters };
        self.call(&Command::Run(StatementRef::Id(&statement.id), parameters))?.into_reply()
    }

    pub fn batch(&mut self, kind: BatchKind, items: Vec<BatchItem>, parameters: Parameters) -> Result<Reply> {
        self.call(&Command::Batch(kind, items, parameters))?.into_reply()
    }

    /// Sends a request and waits for its answer, which may be a refusal.
    pub fn call(&mut self, command: &Command) -> Result<Answer> {
        let stream = self.send(command)?;
        loop {
            match self.read_answer()? {
                Some((answered, answer)) if answered == stream => {
                    self.free_streams.push(stream);
                    return Ok(answer);
                }
                other => self.early_answers.extend(other),
            }
        }
    }

    /// Queues a request without waiting, and returns the id under which [`receive`](Self::receive) will give its
    /// answer. Ids are below the most requests ever in flight at once, so they can index a list.
    ///
    /// A server stops reading while its answers go unread: keep few requests in flight if answers are large.
    pub fn send(&mut self, command: &Command) -> Result<i16> {
        if matches!(command, Command::Batch(_, items, _) if items.len() > u16::MAX.into()) {
            return Err(error::invalid("a batch holds at most 65535 statements"));
        }
        let stream = match self.free_streams.pop() {
            Some(stream) => stream,
            None if self.awaited.len() > MAX_STREAM as usize => {
                return Err(error::new(ErrorKind::Overloaded, "too many requests are in flight"));
            }
            None => {
                self.awaited.push(false);
                (self.awaited.len() - 1) as i16
            }
        };
        self.awaited[stream as usize] = true;
        command.encode(self.link, stream, &mut self.unsent);
        if self.unsent.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(stream)
    }

    /// How many sent requests have yet to be received.
    pub fn in_flight(&self) -> usize {
        self.awaited.len() - self.free_streams.len()
    }

    /// Waits for the answer to any request that was sent.
    pub fn receive(&mut self) -> Result<(i16, Answer)> {
        let mut next = self.early_answers.pop_front();
        loop {
            if let Some((stream, answer)) = next {
                self.free_streams.push(stream);
                return Ok((stream, answer));
            }
            next = self.read_answer()?;
        }
    }

    /// Waits for a change of schema, after a `Command::Register` for `SCHEMA_CHANGE`.
    pub fn next_event(&mut self) -> Result<SchemaChange> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Ok(event);
            }
            let answer = self.read_answer()?;
            self.early_answers.extend(answer);
        }
    }

    /// Sends the queued requests now. Waiting for an answer does so too.
    pub fn flush(&mut self) -> Result<()> {
        let sent = self.wire.send(&self.unsent);
        self.unsent.clear();
        sent.map_err(|cause| self.lost(cause))
    }

    /// Reads one frame. An event is put aside, and gives `None`.
    fn read_answer(&mut self) -> Result<Option<(i16, Answer)>> {
        if !self.wire.has_buffered() {
            self.flush()?;
        }
        let mut header = [0; HEADER_BYTES];
        self.wire.read_exact(&mut header).map_err(|cause| self.lost(cause))?;
        let header =
            Header::peek(&header).ok().flatten().filter(|header| header.body_bytes <= MAX_FRAME_BYTES);
        let header = header.ok_or_else(|| {
            self.lost(io::Error::other("its answer is not CQL; check the port, and whether it needs TLS"))
        })?;
        let mut body = vec![0; header.body_bytes];
        self.wire.read_exact(&mut body).map_err(|cause| self.lost(cause))?;

        let answer = Answer::decode(&header, &self.link.plain_body(&header, &body, MAX_FRAME_BYTES)?)?;
        match (answer, self.awaited.get_mut(header.stream as usize)) {
            (Answer::Event(change), _) => self.events.push_back(change),
            (answer, Some(awaited @ true)) => {
                *awaited = false;
                return Ok(Some((header.stream, answer)));
            }
            (answer, _) => return Err(self.lost(io::Error::other(answer.into_error()))),
        }
        Ok(None)
    }

    fn lost(&self, cause: io::Error) -> Error {
        self.interrupter.interrupt();
        let cause: &dyn std::fmt::Display = match cause.kind() {
            io::ErrorKind::UnexpectedEof => &"the server closed it",
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => &NO_ANSWER,
            _ => &cause,
        };
        error::new(ErrorKind::Io, format_args!("lost the connection to {}: {cause}", self.address))
    }
}
