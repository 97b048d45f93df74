//! Moves an immutable file between the local disk and the archive's bucket.
//!
//! `files/location.rs` describes the states that a file goes through.

use std::path::{Path, PathBuf};

use super::StoredFile;
use crate::error::{self, Result};
use crate::storage::Budget;
use crate::storage::files::location::Epoch;
use crate::storage::files::remote::{Object, Remote};

impl StoredFile {
    fn object_of(&self, epoch: Epoch) -> Object {
        let file_name = format!("{}{:08}.{}", epoch.prefix(), self.number, self.kind.extension());
        Object { file_name, serial: self.serial, bytes: self.bytes }
    }

    /// The file's name within the bucket's folder of SSTables, once it is uploaded.
    pub fn object_file_name(&self) -> Option<String> {
        self.location.epoch().map(|epoch| self.object_of(epoch).file_name)
    }

    /// The file's copy in the bucket. It is an error if there is none.
    pub(super) fn archived_object(&self) -> Result<(&Remote, Object)> {
        let object = self.location.epoch().map(|epoch| self.object_of(epoch));
        self.store().remote.as_ref().zip(object).ok_or_else(|| error::corrupt(self.path(), "it is missing"))
    }

    /// The file's copy in the bucket, if there is no local one.
    pub(super) fn remote_only(&self) -> Option<(&Remote, Object)> {
        if self.location.is_local() { None } else { self.archived_object().ok() }
    }

    /// The path or URL of the copy that reads go to, for error messages.
    pub(super) fn display_path(&self) -> PathBuf {
        let remote = self.remote_only().map(|(remote, object)| remote.path(&remote.name(&object.file_name)));
        remote.unwrap_or_else(|| self.path().to_owned())
    }

    /// Uploads the file, unless it has been uploaded already.
    pub fn upload(&self, remote: &Remote, epoch: Epoch) -> Result<()> {
        if self.location.epoch().is_none() {
            remote.upload(&self.object_of(epoch), self.path())?;
            self.location.set_epoch(Some(epoch));
        }
        Ok(())
    }

    /// Removes the local copy, and saves only its footer. It does nothing unless the file is published.
    pub fn evict(&self) -> Result<()> {
        if !self.location.is_local() || !self.location.is_published() {
            return Ok(());
        }
        let (remote, object) = self.archived_object()?;
        remote.save_footer(&object, &self.footer(Budget::UNLIMITED)?.with_checksum());
        self.location.set_local(false);
        self.store().handles.remove(&self.serial);
        let removed = self.store().disk.remove(self.path());
        self.location.set_local(removed.is_err());
        removed.map_err(|cause| error::io("remove", self.path(), cause))
    }

    /// Downloads the file, if it has no local copy.
    pub fn restore(&self) -> Result<()> {
        if let Some((remote, object)) = self.remote_only() {
            remote.restore(&object, self.path())?;
            self.location.set_local(true);
            remote.release(&object);
        }
        Ok(())
    }

    /// Makes a durable copy, from wherever the file is.
    pub fn copy_to(&self, to: &Path) -> Result<()> {
        if self.location.is_local() {
            match self.store().disk.copy(self.path(), to) {
                Err(_) if !self.location.is_local() => {}
                outcome => return outcome.map_err(|cause| error::io("copy to", to, cause)),
            }
        }
        self.archived_object().and_then(|(remote, object)| remote.download(&object, to))
    }

    /// Hands the file's object to the publisher for removal. It cannot go at once, because a follower may
    /// still read it.
    pub(super) fn abandon_object(&self) {
        if let Ok((remote, object)) = self.archived_object() {
            remote.release(&object);
            remote.dropped.lock().push(object.file_name);
        }
    }
}
