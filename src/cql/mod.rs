//! Turns CQL text into a syntax tree.
//!
//! `lexer` cuts the text into tokens, and `parser` builds the tree that `ast` defines. Neither knows the
//! schema: names and types are checked later, by the query layer. `script` has helpers that need only the
//! tokens.

pub mod ast;
mod lexer;
mod parser;
mod script;

pub use crate::types::{quote_name, quote_string};
pub use ast::BatchKind;
pub use lexer::{Token, TokenKind, tokens};
pub use parser::{STATEMENT_BYTES_MAX, parse, parse_table_name, parse_type, parse_within, planning_bytes};
pub use script::{KEYWORDS, has_password, split, without_literals};
