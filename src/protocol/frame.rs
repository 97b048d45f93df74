//! Frames and their compression.
//!
//! `version: u8 | flags: u8 | stream: i16 | opcode: u8 | length: u32 | body`. The top bit of the version marks
//! a frame from the server. In version 5, frames travel in [segments](super::segment), which are compressed in their place.

use std::borrow::Cow;

use bytes::{Buf, BufMut};

use crate::error::{self, Result};

pub const HEADER_BYTES: usize = 9;
/// Clients number their requests from 0 to this. Events come on stream -1.
pub const MAX_STREAM: i16 = i16::MAX;

const FROM_SERVER: u8 = 0x80;
/// Neither LZ4 nor Snappy can turn one byte into more than this many.
const MAX_EXPANSION: usize = 256;

pub(super) mod flag {
    pub const COMPRESSED: u8 = 0x01;
    pub const TRACING: u8 = 0x02;
    pub const CUSTOM_PAYLOAD: u8 = 0x04;
    pub const WARNINGS: u8 = 0x08;
}

pub(super) mod opcode {
    pub const ERROR: u8 = 0x00;
    pub const STARTUP: u8 = 0x01;
    pub const READY: u8 = 0x02;
    pub const AUTHENTICATE: u8 = 0x03;
    pub const OPTIONS: u8 = 0x05;
    pub const SUPPORTED: u8 = 0x06;
    pub const QUERY: u8 = 0x07;
    pub const RESULT: u8 = 0x08;
    pub const PREPARE: u8 = 0x09;
    pub const EXECUTE: u8 = 0x0A;
    pub const REGISTER: u8 = 0x0B;
    pub const EVENT: u8 = 0x0C;
    pub const BATCH: u8 = 0x0D;
    pub const AUTH_RESPONSE: u8 = 0x0F;
    pub const AUTH_SUCCESS: u8 = 0x10;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V3 = 3,
    #[default]
    V4 = 4,
    V5 = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub version: Version,
    pub from_server: bool,
    pub flags: u8,
    pub stream: i16,
    pub opcode: u8,
    pub body_bytes: usize,
}

impl Header {
    /// The header at the start of `input`, or `None` if more bytes are needed. An unknown version is refused
    /// on its first byte, because its header may be shorter.
    pub fn peek(mut input: &[u8]) -> Result<Option<Self>> {
        let Ok(first) = input.try_get_u8() else { return Ok(None) };
        let version = match first & !FROM_SERVER {
            3 => Version::V3,
            4 => Version::V4,
            5 => Version::V5,
            // Drivers match this text before they try a lower version.
            other => {
                return Err(error::protocol(format_args!(
                    "Invalid or unsupported protocol version ({other}); \
                     the lowest supported version is 3 and the greatest is 5"
                )));
            }
        };
        Ok((input.len() >= HEADER_BYTES - 1).then(|| Self {
            version,
            from_server: first & FROM_SERVER != 0,
            flags: input.get_u8(),
            stream: input.get_i16(),
            opcode: input.get_u8(),
            body_bytes: input.get_u32() as usize,
        }))
    }

    pub fn frame_bytes(&self) -> usize {
        HEADER_BYTES.saturating_add(self.body_bytes)
    }

    pub fn wants_trace(&self) -> bool {
        self.flags & flag::TRACING != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// A big-endian `u32` of the plain length, then one LZ4 block.
    Lz4,
    Snappy,
}

impl Compression {
    /// Fewer bytes are sent as they are: compression would cost more than it saves.
    pub(super) const MIN_BYTES: usize = 512;
    pub const ALL: [Self; 2] = [Self::Lz4, Self::Snappy];

    pub fn name(self) -> &'static str {
        match self {
            Self::Lz4 => "lz4",
            Self::Snappy => "snappy",
        }
    }

    fn compress(self, plain: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Lz4 => {
                let mut packed = lz4_flex::block::compress_prepend_size(plain);
                packed[..4].reverse();
                Some(packed)
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).ok(),
        }
    }

    fn stated_length(self, packed: &[u8]) -> Option<usize> {
        match self {
            Self::Lz4 => packed.first_chunk().map(|length| u32::from_be_bytes(*length) as usize),
            Self::Snappy => snap::raw::decompress_len(packed).ok(),
        }
    }

    fn decompress(self, packed: &[u8], max_bytes: usize) -> Result<Vec<u8>> {
        let damaged = || error::protocol(format_args!("the frame's body is not valid {}", self.name()));
        let length = self
            .stated_length(packed)
            .filter(|length| length / MAX_EXPANSION <= packed.len())
            .ok_or_else(damaged)?;
        if length > max_bytes {
            return Err(error::invalid(format_args!(
                "the frame holds {length} bytes once decompressed, and the limit is {max_bytes}; log in first, send less \
                 at a time, or raise max_frame_size"
            )));
        }
        let mut plain = vec![0; length];
        let written = match self {
            Self::Lz4 => lz4_flex::block::decompress_into(&packed[4..], &mut plain).ok(),
            Self::Snappy => snap::raw::Decoder::new().decompress(packed, &mut plain).ok(),
        };
        (written == Some(length)).then_some(plain).ok_or_else(damaged)
    }
}

/// What the two ends of a connection have agreed on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Link {
    pub version: Version,
    pub compression: Option<Compression>,
}

impl Link {
    pub fn has_segments(self) -> bool {
        self.version >= Version::V5
    }

    fn frame_compression(self) -> Option<Compression> {
        self.compression.filter(|_| !self.has_segments())
    }

    /// How large a compressed body says that it is once decompressed. It is zero for any other body.
    pub fn inflated_bytes(self, header: &Header, body: &[u8]) -> usize {
        let compression = self.frame_compression().filter(|_| header.flags & flag::COMPRESSED != 0);
        compression.and_then(|it| it.stated_length(body)).unwrap_or(0)
    }

    /// A frame's body, decompressed if need be to at most `max_bytes`.
    pub fn plain_body<'a>(self, header: &Header, body: &'a [u8], max_bytes: usize) -> Result<Cow<'a, [u8]>> {
        match self.compression {
            _ if header.flags & flag::COMPRESSED == 0 || body.is_empty() || self.has_segments() => {
                Ok(body.into())
            }
            Some(compression) => compression.decompress(body, max_bytes).map(Cow::Owned),
            None => Err(error::protocol("the frame is compressed, but STARTUP chose no compression")),
        }
    }

    /// Appends a frame. `write_body` appends the body, and returns the opcode.
    pub(super) fn write_frame(
        self,
        out: &mut Vec<u8>,
        from_server: bool,
        mut flags: u8,
        stream: i16,
        write_body: impl FnOnce(&mut Vec<u8>) -> u8,
    ) {
        let start = out.len();
        let body = start + HEADER_BYTES;
        out.extend_from_slice(&[0; HEADER_BYTES]);
        let opcode = write_body(out);
        if let Some(compression) = self.frame_compression()
            && out.len() - body >= Compression::MIN_BYTES
            && let Some(packed) = compression.compress(&out[body..])
        {
            out.truncate(body);
            out.extend_from_slice(&packed);
            flags |= flag::COMPRESSED;
        }
        let length = (out.len() - body) as u32;
        let mut header = &mut out[start..body];
        header.put_u8(self.version as u8 | if from_server { FROM_SERVER } else { 0 });
        header.put_u8(flags);
        header.put_i16(stream);
        header.put_u8(opcode);
        header.put_u32(length);
    }
}
