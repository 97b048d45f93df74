//! A *publication*: the schema, the roles and the SSTables of all tables, as of one position in the writer's
//! log.
//!
//! ```text
//! publication = file header | lineage: varint | epoch: varint | base: varint | manifest edits | crc32: u32
//! ```
//!
//! Publications are numbered from one, and the number is the object's name. They form chains: the one whose
//! number is `base` is a snapshot, and each later one holds the changes to the one before it.

use std::io::ErrorKind as IoErrorKind;
use std::sync::Arc;

use crate::error::{self, Result};
use crate::storage::codec::{Decoded, Decoder, Encoder, ensure};
use crate::storage::files::{Epoch, FileStore, Format, Remote};
use crate::storage::manifest::{Contents, Edit};

const FORMAT: Format = Format { magic: b"lastnPUB", version: 2 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicationHeader {
    pub number: u64,
    /// Identifies the store, by the epoch of its first publication. File numbers are unique only within one
    /// lineage.
    pub lineage: Epoch,
    /// The run of the writer that made this publication.
    pub epoch: Epoch,
    /// The number of the snapshot that this publication's chain starts with.
    pub base: u64,
}

pub struct Publication {
    pub header: PublicationHeader,
    /// The edits, as `Edit::encode_all` encodes them.
    pub edits: Vec<u8>,
}

fn folder(remote: &Remote) -> String {
    format!("{}/publications", remote.prefix)
}

pub fn name(remote: &Remote, number: u64) -> String {
    format!("{}/{number:020}", folder(remote))
}

/// Lists the numbers of the publications in the bucket, in no particular order.
pub fn numbers(remote: &Remote) -> Result<Vec<u64>> {
    let file_names = remote
        .bucket
        .list(&folder(remote))
        .map_err(|cause| remote.failure("list", &folder(remote), cause))?;
    Ok(file_names.iter().filter_map(|file_name| file_name.parse().ok()).collect())
}

impl Publication {
    pub fn read(remote: &Remote, number: u64) -> Result<Self> {
        let (name, path) = (name(remote, number), remote.path(&name(remote, number)));
        let bytes = remote.bucket.read(&name).map_err(|cause| remote.failure("read", &name, cause))?;
        let body = FORMAT.unseal(&path, &bytes)?;
        let decode = || -> Decoded<Self> {
            let mut input = Decoder(body);
            let (lineage, epoch, base) = (Epoch(input.varint()?), Epoch(input.varint()?), input.varint()?);
            ensure(base <= number)?;
            Ok(Self { header: PublicationHeader { number, lineage, epoch, base }, edits: input.0.to_vec() })
        };
        decode().map_err(|_| error::corrupt(&path, "it cannot be decoded"))
    }

    /// Creates the publication in the bucket. Returns false if its number is taken.
    pub fn create(&self, remote: &Remote) -> Result<bool> {
        let PublicationHeader { number, lineage, epoch, base } = self.header;
        let mut body = Vec::new();
        [lineage.0, epoch.0, base].into_iter().for_each(|field| body.put_varint(field));
        body.extend_from_slice(&self.edits);
        create(remote, &name(remote, number), FORMAT.seal(&body))
    }
}

fn create(remote: &Remote, name: &str, bytes: Vec<u8>) -> Result<bool> {
    match remote.bucket.create(name, bytes) {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == IoErrorKind::AlreadyExists => Ok(false),
        Err(cause) => Err(remote.failure("write", name, cause)),
    }
}

/// Checks that the bucket refuses to create an object twice, on which fencing depends. An upgrade or a proxy
/// can change that, so each run of a writer checks it.
pub fn check_fencing(remote: &Remote) -> Result<()> {
    let create_probe = || create(remote, &format!("{}/probe", remote.prefix), b"lastn".into());
    if create_probe()? && create_probe()? {
        let url = remote.bucket.url();
        return Err(error::config(format_args!(
            "{url} ignores If-None-Match, so it cannot fence an old writer"
        )));
    }
    Ok(())
}

/// A shard has only a part of each table, and none of the writes that are still in its log.
pub fn check_not_shard(remote: &Remote, contents: &Contents) -> Result<()> {
    match contents.checkpoint {
        None => Ok(()),
        Some(_) => Err(error::config(format_args!(
            "{} holds a cluster: serve it with --cluster",
            remote.bucket.url()
        ))),
    }
}

/// Reads up to the latest publication, and returns its header and the contents as of it. Returns `None` if
/// the latest is the `known` one, or if nothing has been published yet.
///
/// `known_contents` are the contents as of `known`. The result shares the SSTables that stay with them, so
/// that what is cached of those stays valid.
pub fn catch_up(
    store: &Arc<FileStore>,
    remote: &Remote,
    known: Option<PublicationHeader>,
    known_contents: &Contents,
) -> Result<Option<(PublicationHeader, Contents)>> {
    let latest = numbers(remote)?.into_iter().max();
    if latest.is_none() && known.is_some() {
        return Err(error::new(
            error::ErrorKind::Io,
            format_args!("{} has become empty", remote.bucket.url()),
        ));
    }
    let Some(latest) = latest.filter(|latest| known.is_none_or(|known| known.number != *latest)) else {
        return Ok(None);
    };
    let latest = Publication::read(remote, latest)?;
    let header = latest.header;
    if known.is_some_and(|known| known.lineage != header.lineage || known.number > header.number) {
        let url = remote.bucket.url();
        return Err(error::config(format_args!("{url} now holds another store: restart this follower")));
    }
    let (first, mut contents) = match known {
        Some(known) if known.number >= header.base => (known.number + 1, known_contents.clone()),
        _ => (header.base, Contents::default()),
    };
    for publication in
        (first..header.number).map(|number| Publication::read(remote, number)).chain([Ok(latest)])
    {
        let Publication { header, edits } = publication?;
        let undecodable =
            |_| error::corrupt(&remote.path(&name(remote, header.number)), "it cannot be decoded");
        for edit in Edit::decode_all(&edits, store).map_err(undecodable)? {
            contents.apply(shared_with(edit, known_contents));
        }
    }
    Ok(Some((header, contents)))
}

/// Makes an edit reuse the schema or SSTable in `known_contents` where that is the same. The files of a new
/// SSTable are marked as not local.
fn shared_with(edit: Edit, known_contents: &Contents) -> Edit {
    match edit {
        Edit::Schema(schema) if schema == known_contents.schema => {
            Edit::Schema(known_contents.schema.clone())
        }
        Edit::Add(table, listed) => {
            listed.files().for_each(|file| file.location.set_local(false));
            let same = known_contents.tables.get(&table).and_then(|files| files.sstables.get(&listed.id()));
            let same = same.filter(|same| same.file.location.epoch() == listed.file.location.epoch());
            let sharing = same.map(|same| Arc::new(same.with_value_filters(listed.value_filters.clone())));
            Edit::Add(table, sharing.unwrap_or(listed))
        }
        other => other,
    }
}
