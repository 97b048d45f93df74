//! The one error type, sorted by what the caller should do next.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// The result of anything in lastn that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement is not CQL.
    Syntax,
    /// The statement or its values do not fit the schema, or are past a limit.
    Invalid,
    /// A keyspace option, table option or setting is wrong.
    Config,
    /// The keyspace or table to be created exists.
    AlreadyExists,
    /// A function or operator failed on its arguments, as in a division by zero.
    FunctionFailure,
    /// The role lacks a permission.
    Unauthorized,
    /// The log-in failed.
    BadCredentials,
    /// The statement must be prepared again.
    Unprepared,
    /// The peer broke the protocol.
    Protocol,
    /// Back off, then retry.
    Overloaded,
    /// The write's consistency level needs more copies than exist, or a shard has no owner. Nothing was written.
    Unavailable,
    /// The query ran past its time limit, or a write was not confirmed in time and may still take effect.
    Timeout,
    /// The file named in the message is damaged, or comes from a newer release.
    Corrupt,
    /// The disk or the network failed.
    Io,
    /// A bug in lastn.
    Internal,
}

/// What the protocol or a caller needs to know beside the message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    None,
    /// Where in the statement the fault lies. Both count from 1, and columns count characters.
    Place {
        line: u32,
        column: u32,
    },
    /// `table` is empty for a keyspace.
    Exists {
        keyspace: String,
        table: String,
    },
    Function {
        name: String,
        argument_types: Vec<String>,
    },
    StatementId(Vec<u8>),
    /// `level` is the protocol's code for a consistency level.
    Replicas {
        level: u16,
        required: u32,
        alive: u32,
    },
    /// The file is not damaged, but comes from a later release.
    NewerFormat,
    /// The request had no effect, and must be run again on a thread that may wait.
    WouldBlock,
    /// The same, because it has much work to do, or needs much memory.
    WouldRunLong,
    /// The request had no effect, and can be run again once `query_memory` has this many bytes for it.
    NeedsMemory(usize),
    DiskFull,
    /// The request had no effect, and can be run again once a shard has an owner that answers.
    NoOwner,
    /// A write that has timed out, and may still take effect.
    InDoubt,
}

/// A failure, with a message for people and a [kind](Error::kind) for programs.
#[derive(Clone, Debug)]
pub struct Error(Box<Failure>);

#[derive(Clone, Debug)]
struct Failure {
    kind: ErrorKind,
    message: String,
    detail: Detail,
}

impl Error {
    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

// Free functions rather than methods, so that they stay out of the stable API.

#[cold]
pub fn detailed(kind: ErrorKind, message: impl Display, detail: Detail) -> Error {
    Error(Box::new(Failure { kind, message: message.to_string(), detail }))
}

pub fn new(kind: ErrorKind, message: impl Display) -> Error {
    detailed(kind, message, Detail::None)
}

pub fn detail(error: &Error) -> &Detail {
    &error.0.detail
}

pub fn invalid(message: impl Display) -> Error {
    new(ErrorKind::Invalid, message)
}

pub fn config(message: impl Display) -> Error {
    new(ErrorKind::Config, message)
}

pub fn protocol(message: impl Display) -> Error {
    new(ErrorKind::Protocol, message)
}

pub fn corrupt(file: &Path, problem: impl Display) -> Error {
    new(ErrorKind::Corrupt, format_args!("{} is damaged: {problem}", file.display()))
}

pub fn io(action: &str, file: &Path, cause: io::Error) -> Error {
    let is_full = matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    let detail = if is_full { Detail::DiskFull } else { Detail::None };
    detailed(ErrorKind::Io, format_args!("cannot {action} {}: {cause}", file.display()), detail)
}

pub fn is_disk_full(error: &Error) -> bool {
    error.0.detail == Detail::DiskFull
}

/// What a request gets whose work has panicked.
pub fn bug() -> Error {
    new(ErrorKind::Internal, "the request met a bug in lastn; the server's log has the place")
}

pub fn would_block() -> Error {
    detailed(ErrorKind::Overloaded, "", Detail::WouldBlock)
}

pub fn would_run_long() -> Error {
    detailed(ErrorKind::Overloaded, "", Detail::WouldRunLong)
}

pub fn is_would_block(error: &Error) -> bool {
    matches!(error.0.detail, Detail::WouldBlock | Detail::WouldRunLong)
}

/// An error on its way from one node to another.
#[derive(Serialize, Deserialize)]
pub struct SentError(#[serde(with = "SentKind")] ErrorKind, String, Detail);

/// Keeps serde out of the library's interface. It does not compile unless it has every kind.
#[derive(Serialize, Deserialize)]
#[serde(remote = "ErrorKind")]
enum SentKind {
    Internal,
    Syntax,
    Invalid,
    Config,
    AlreadyExists,
    FunctionFailure,
    Unauthorized,
    BadCredentials,
    Unprepared,
    Protocol,
    Overloaded,
    Unavailable,
    Timeout,
    Corrupt,
    Io,
}

impl SentError {
    pub fn new(error: Error) -> Self {
        let Failure { kind, message, detail } = *error.0;
        Self(kind, message, detail)
    }

    pub fn into_error(self) -> Error {
        detailed(self.0, self.1, self.2)
    }
}
