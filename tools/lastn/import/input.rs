//! The file to import, or standard input.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use indicatif::ProgressBar;
use lastn::unstable::error;
use lastn::unstable::ingest::{Reader, Shape};
use lastn::{Error, Result};

use crate::connect::explained;
use crate::display;

pub struct Input {
    name: String,
    file: File,
    /// Where it starts and ends, if it is a regular file and so can be read again.
    extent: Option<(u64, u64)>,
}

impl Input {
    /// A stream that must be read `twice` is first copied to a temporary file.
    pub fn open(path: &Path, twice: bool) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { Path::new("standard input") } else { path };
        let open = || {
            let mut file =
                if is_stdin { io::stdin().as_fd().try_clone_to_owned()?.into() } else { File::open(path)? };
            if twice && !file.metadata()?.is_file() {
                let mut copy = tempfile::tempfile()?;
                io::copy(&mut file, &mut copy)?;
                copy.rewind()?;
                file = copy;
            }
            let metadata = file.metadata()?;
            let extent =
                if metadata.is_file() { Some((file.stream_position()?, metadata.len())) } else { None };
            Ok(Self { name: name.display().to_string(), file, extent })
        };
        open().map_err(|cause| error::io("read", name, cause))
    }

    /// Reads from the start, and moves the bar.
    pub fn read(&self, shape: &Shape, expected: &[String]) -> Result<(Reader<'_>, ProgressBar)> {
        if let Some((start, _)) = self.extent {
            (&self.file)
                .seek(io::SeekFrom::Start(start))
                .map_err(|cause| error::io("read", self.name.as_ref(), cause))?;
        }
        let bar = display::progress(self.extent.map(|(start, end)| end.saturating_sub(start)));
        let reader =
            Reader::open(bar.wrap_read(&self.file), shape, expected).map_err(|error| self.blame(&error))?;
        Ok((reader, bar))
    }

    pub fn check_is_not(&self, rejects: Option<&Path>) -> Result<()> {
        let identity =
            |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|found| (found.dev(), found.ino()));
        match rejects.and_then(|path| identity(path.metadata())) {
            Some(other) if Some(other) == identity(self.file.metadata()) => {
                Err(error::config("--rejects names the file that is being imported; choose another"))
            }
            _ => Ok(()),
        }
    }

    pub fn blame(&self, error: &Error) -> Error {
        explained(error, format_args!("{}: {error}", self.name))
    }
}
