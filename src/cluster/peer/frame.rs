//! `frame = length of the message: u32 | call: u64 | kind: u8 | message`

use std::io;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter};
use tokio::sync::mpsc::UnboundedReceiver;

/// Somewhat more than the largest batch.
pub const MESSAGE_BYTES_MAX: usize = 300 << 20;
pub const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    First,
    Further,
    /// It ends the call. From the dialer, it has no message.
    Last,
}

pub struct Frame {
    pub call: u64,
    pub kind: Kind,
    pub message: Bytes,
}

pub async fn read(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let (length, call) = (reader.read_u32_le().await? as usize, reader.read_u64_le().await?);
    let kind = [Kind::First, Kind::Further, Kind::Last].get(usize::from(reader.read_u8().await?)).copied();
    let kind = kind.filter(|_| length <= MESSAGE_BYTES_MAX).ok_or(io::ErrorKind::InvalidData)?;
    let mut message = vec![0; length];
    reader.read_exact(&mut message).await?;
    Ok(Frame { call, kind, message: message.into() })
}

/// Writes frames until their senders are gone. Those that are ready together share a write.
pub async fn write_all(
    writer: impl AsyncWrite + Unpin,
    frames: &mut UnboundedReceiver<Frame>,
) -> io::Result<()> {
    let (mut writer, mut ready) = (BufWriter::with_capacity(BUFFER_BYTES, writer), Vec::new());
    while frames.recv_many(&mut ready, 1024).await > 0 {
        for Frame { call, kind, message } in ready.drain(..) {
            writer.write_u32_le(message.len() as u32).await?;
            writer.write_u64_le(call).await?;
            writer.write_u8(kind as u8).await?;
            writer.write_all(&message).await?;
        }
        writer.flush().await?;
    }
    Ok(())
}
