//! Moves the bytes of frames over a socket: as they are, or in the segments of version 5.

use std::io::{self, BufRead, BufReader, Read, Write};

use super::transport::Transport;
use crate::protocol::{Compression, Link, SegmentWriter, read_segment, segment_bytes};

pub const BUFFER_BYTES: usize = 64 << 10;

pub struct Wire {
    stream: BufReader<Box<dyn Transport>>,
    segments: Option<Segments>,
}

struct Segments {
    compression: Option<Compression>,
    writer: SegmentWriter,
    /// Holds a segment on its way in or out.
    scratch: Vec<u8>,
    /// The payload of the last segment that was read.
    payload: io::Cursor<Vec<u8>>,
}

impl Wire {
    pub fn new(stream: Box<dyn Transport>) -> Self {
        Self { stream: BufReader::with_capacity(BUFFER_BYTES, stream), segments: None }
    }

    pub fn begin_segments(&mut self, Link { compression, .. }: Link) {
        let (writer, (scratch, payload)) = (SegmentWriter::new(compression), Default::default());
        self.segments = Some(Segments { compression, writer, scratch, payload });
    }

    /// Whether some bytes have arrived that are not yet read.
    pub fn has_buffered(&mut self) -> bool {
        let has_payload =
            |segments: &mut Segments| segments.payload.fill_buf().is_ok_and(|rest| !rest.is_empty());
        !self.stream.buffer().is_empty() || self.segments.as_mut().is_some_and(has_payload)
    }

    /// Sends whole frames.
    pub fn send(&mut self, mut frames: &[u8]) -> io::Result<()> {
        let socket = self.stream.get_mut();
        while let Some(Segments { writer, scratch, .. }) =
            self.segments.as_mut().filter(|_| !frames.is_empty())
        {
            scratch.clear();
            frames = &frames[writer.write(frames, scratch)..];
            socket.write_all(scratch)?;
        }
        socket.write_all(frames).and_then(|()| socket.flush())
    }

    pub fn read_exact(&mut self, mut into: &mut [u8]) -> io::Result<()> {
        let Some(Segments { compression, scratch, payload, .. }) = &mut self.segments else {
            return self.stream.read_exact(into);
        };
        loop {
            let count = payload.read(into)?;
            into = &mut into[count..];
            if into.is_empty() {
                return Ok(());
            }
            scratch.clear();
            // The first read takes the header, which tells how much the second takes.
            for _ in 0..2 {
                let start = scratch.len();
                scratch.resize(segment_bytes(scratch, *compression).map_err(io::Error::other)?, 0);
                self.stream.read_exact(&mut scratch[start..])?;
            }
            payload.set_position(0);
            read_segment(scratch, *compression, |plain| plain.clone_into(payload.get_mut()))
                .map_err(io::Error::other)?;
        }
    }
}
