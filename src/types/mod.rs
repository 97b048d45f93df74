//! CQL's types, and the forms that their values take.
//!
//! | form | used for | files |
//! |---|---|---|
//! | wire form | the protocol, storage and everything between them | `wire`, `validate` |
//! | key form | bytes that compare in the order of the values | `key` |
//! | text | CQL literals, files and the shell | `parse`, `format` |
//! | JSON | `to_json`, `from_json` and JSON statements | `json` |
//! | [`Value`] | the API of the embedded library | `value`, `convert` |
//!
//! Inside lastn a value is just the bytes of its wire form, and a [`DataType`] says how to read them.

mod class_name;
mod convert;
mod data_type;
mod duration;
mod format;
mod json;
mod key;
pub mod number;
mod parse;
mod parse_error;
mod quote;
#[cfg(test)]
mod tests;
pub mod time;
pub mod timeuuid;
mod token;
mod validate;
mod value;
mod vector;
mod vint;
mod wire;
pub mod words;

pub use data_type::{DataType, UserType};
pub use duration::Duration;
pub use format::hex;
pub use json::{inet_text, json_members, json_name, visit_json_members, write_json_name, write_json_string};
pub use key::{INLINE_KEY_BYTES, Key, timestamp_key};
pub use parse::{inet_from_wire, inet_to_wire};
pub use quote::{is_reserved, quote_name, quote_string};
pub use token::token;
pub use validate::MAX_NUMBER_BYTES;
pub use value::{FromValue, Value};
pub use wire::*;
