//! The ERROR message, and how lastn's kinds of error map to the protocol's codes.

use bytes::BufMut;
use nom::Parser;
use nom::combinator::cond;
use nom::number::complete::be_i32;

use super::notation::*;
use super::{Consistency, Version};
use crate::error::{self, Detail, Error, ErrorKind};

const SERVER_ERROR: i32 = 0x0000;
const WRITE_TIMEOUT: i32 = 0x1100;
const UNPREPARED: i32 = 0x2500;

/// A kind is sent as the first code listed for it.
const CODES: [(i32, ErrorKind); 15] = [
    (0x000A, ErrorKind::Protocol),
    (0x0100, ErrorKind::BadCredentials),
    (0x1001, ErrorKind::Overloaded),
    (0x1000, ErrorKind::Unavailable),
    (0x1002, ErrorKind::Overloaded), // Bootstrapping
    (0x1200, ErrorKind::Timeout),
    (WRITE_TIMEOUT, ErrorKind::Timeout),
    (0x1300, ErrorKind::Timeout), // A replica gave up a read, as for too many tombstones.
    (0x1400, ErrorKind::FunctionFailure),
    (0x2000, ErrorKind::Syntax),
    (0x2100, ErrorKind::Unauthorized),
    (0x2200, ErrorKind::Invalid),
    (0x2300, ErrorKind::Config),
    (0x2400, ErrorKind::AlreadyExists),
    (UNPREPARED, ErrorKind::Unprepared),
];

/// The protocol's code for a kind of error.
pub fn error_code(kind: ErrorKind) -> i32 {
    CODES.iter().find(|entry| entry.1 == kind).map_or(SERVER_ERROR, |entry| entry.0)
}

pub(super) fn put_error(out: &mut Vec<u8>, error: &Error, version: Version) {
    let kind = match error.kind() {
        ErrorKind::FunctionFailure if version == Version::V3 => ErrorKind::Invalid,
        kind => kind,
    };
    let is_in_doubt = kind == ErrorKind::Timeout && *error::detail(error) == Detail::InDoubt;
    out.put_i32(if is_in_doubt { WRITE_TIMEOUT } else { error_code(kind) });
    put_string(out, &error.to_string());
    // Drivers read these fields whenever they see the code, so they are written even if nothing is known.
    match (kind, error::detail(error)) {
        (ErrorKind::AlreadyExists, Detail::Exists { keyspace, table }) => {
            put_string(out, keyspace);
            put_string(out, table);
        }
        (ErrorKind::AlreadyExists, _) => out.put_bytes(0, 4),
        (ErrorKind::FunctionFailure, Detail::Function { name, argument_types }) => {
            put_string(out, "system");
            put_string(out, name);
            put_string_list(out, argument_types);
        }
        (ErrorKind::FunctionFailure, _) => out.put_bytes(0, 6),
        (ErrorKind::Unprepared, Detail::StatementId(id)) => put_short_bytes(out, id),
        (ErrorKind::Unprepared, _) => out.put_bytes(0, 2),
        (ErrorKind::Unavailable, detail) => {
            let (level, required, alive) = match *detail {
                Detail::Replicas { level, required, alive } => (level, required, alive),
                _ => (Consistency::ONE.code(), 1, 0),
            };
            out.put_u16(level);
            [required, alive].into_iter().for_each(|count| out.put_i32(count.try_into().unwrap_or(i32::MAX)));
        }
        (ErrorKind::Timeout, _) => {
            // These fields say that none of the one required replica answered. Drivers do not retry such a timeout.
            out.put_u16(Consistency::ONE.code());
            out.put_i32(0);
            out.put_i32(1);
            if is_in_doubt { put_string(out, "SIMPLE") } else { out.put_u8(0) }
        }
        _ => {}
    }
}

/// An error as a client gets it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: i32,
    pub message: String,
    /// The statement to prepare again.
    pub unprepared_id: Option<Vec<u8>>,
}

impl Refusal {
    pub(super) fn parse(input: &[u8]) -> Parsed<'_, Self> {
        let (input, (code, message)) = (be_i32, string).parse(input)?;
        let (input, id) = cond(code == UNPREPARED, short_bytes).parse(input)?;
        Ok((input, Self { code, message: message.into(), unprepared_id: id.map(Vec::from) }))
    }
}

/// The error is never of the kind `Io`, because a client takes that kind for a broken connection.
impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let kind =
            CODES.iter().find(|entry| entry.0 == refusal.code).map_or(ErrorKind::Internal, |entry| entry.1);
        error::detailed(
            kind,
            refusal.message,
            refusal.unprepared_id.map_or(Detail::None, Detail::StatementId),
        )
    }
}
