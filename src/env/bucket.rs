//! What the engine asks of an object store.

use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::time::Duration;

use super::DiskFile;

/// Objects appear whole or not at all, and are durable once a call returns. A name is `folder/leaf`.
pub trait Bucket: Debug + Send + Sync {
    /// For messages. It holds no secret.
    fn url(&self) -> &str;
    /// The leaves in a folder, which need not exist.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;
    /// Gives exactly these bytes, or fails.
    fn read_range(&self, name: &str, range: Range<u64>, patience: Duration) -> io::Result<Vec<u8>>;
    /// Fails with `AlreadyExists` if the name is taken. Of several who try, at most one succeeds.
    fn create(&self, name: &str, bytes: Vec<u8>) -> io::Result<()>;
    /// Streams a file of any size, over whatever has the name.
    fn upload(&self, name: &str, file: &dyn DiskFile) -> io::Result<()>;
    /// An object that is gone already is no failure.
    fn remove(&self, name: &str) -> io::Result<()>;
}

/// A file's bytes, in pieces of `piece_bytes`.
pub(super) fn pieces(
    file: &dyn DiskFile,
    piece_bytes: u64,
) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
    let size = file.size()?;
    Ok((0..size).step_by(piece_bytes as usize).map(move |offset| {
        let mut piece = vec![0; piece_bytes.min(size - offset) as usize];
        file.read_at(offset, &mut piece).map(|()| piece)
    }))
}
