//! The errors of a shard that cannot be reached, or whose log does not answer.

use std::fmt::Display;

use crate::error::{self, Detail, Error, ErrorKind};

/// Nothing was done, so the request can be tried again.
pub fn no_owner(why: impl Display) -> Error {
    error::detailed(ErrorKind::Unavailable, why, Detail::NoOwner)
}

pub fn is_no_owner(failure: &Error) -> bool {
    *error::detail(failure) == Detail::NoOwner
}

/// What was sent may or may not take effect.
pub fn in_doubt(why: impl Display) -> Error {
    const WARNING: &str = "; the write may still take effect";
    let why = why.to_string();
    error::detailed(
        ErrorKind::Timeout,
        format_args!("{}{WARNING}", why.trim_end_matches(WARNING)),
        Detail::InDoubt,
    )
}

pub fn is_in_doubt(failure: &Error) -> bool {
    *error::detail(failure) == Detail::InDoubt
}

/// Turns the last of many [`no_owner`] errors into one that nobody tries again.
pub fn given_up(failure: Error) -> Error {
    match is_no_owner(&failure) {
        true => error::new(
            ErrorKind::Unavailable,
            format_args!("{failure}; try again, and see system_views.shards"),
        ),
        false => failure,
    }
}
