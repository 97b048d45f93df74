//! CQL types and values: wire form, key form, text and JSON forms, token.

mod data_type;
mod duration;
mod key;
mod parse;
mod quote;
mod token;
mod validate;
mod wire;

pub use data_type::{DataType, UserType};
pub use duration::Duration;
pub use key::Key;
pub use quote::{is_reserved, quote_name, quote_string};
pub use token::token;
pub use validate::MAX_NUMBER_BYTES;
pub use wire::*;
