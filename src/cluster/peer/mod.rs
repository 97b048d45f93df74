//! Connections between nodes. They use the port and the TLS of clients, and are told apart by their first byte.
//!
//! After the [`handshake`], a connection carries any number of *calls* at once. The [`dialer`] begins a call with one
//! message, and may send more. The [`listener`] answers with one or more, and either side can end the call.

mod dialer;
mod frame;
mod handshake;
mod listener;
mod tls;

pub use dialer::{Call, Dialer};
pub use handshake::{Credentials, FIRST_BYTE, channel_binding};
pub use listener::{Incoming, serve};

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{self, ErrorKind, Result, SentError};

/// Messages are never stored, so their form may change with the version in the handshake.
pub fn encode(message: &impl Serialize) -> Bytes {
    postcard::to_stdvec(message).expect("a message has an encoded form").into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|_| error::new(ErrorKind::Internal, "another node's message cannot be decoded"))
}

pub fn encode_outcome<T: Serialize>(outcome: Result<T>) -> Bytes {
    encode(&outcome.map_err(SentError::new))
}

pub fn decode_outcome<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    decode::<Result<T, SentError>>(bytes)?.map_err(SentError::into_error)
}
