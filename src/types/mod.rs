//! CQL types and values: wire form, key form, text and JSON forms, token.

mod data_type;

pub use data_type::{DataType, UserType};
