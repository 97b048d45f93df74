//! Text to values.

use crate::error::{Error, invalid};

pub(super) fn unreadable(text: &str, type_name: impl std::fmt::Display, advice: &str) -> Error {
    invalid(format_args!("cannot read {text:?} as a {type_name}: {advice}"))
}
