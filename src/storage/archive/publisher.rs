//! The writer's side of the archive: it confirms that it still is the writer, publishes, and removes old
//! objects.
//!
//! The engine calls these in each round:
//!
//! 1. `confirm` checks that the bucket's latest publication is ours.
//! 2. `draft` works out the next publication, whose files the engine then uploads.
//! 3. `claim` gives the record that the local manifest must hold before the publication is sent.
//! 4. `send` creates the publication.
//! 5. `remove_unneeded` removes the objects that no publication has needed for a while.
//!
//! Removal is safe even if another writer takes over meanwhile. An object is removed only if it was seen to
//! be unneeded *before* a check that the latest publication is ours. Any successor starts from that
//! publication or a later one, so none can need the object.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::publication::{self, Publication, PublicationHeader};
use crate::error::{self, ErrorKind, Result};
use crate::schema::{Schema, TableId};
use crate::storage::files::{Epoch, FileStore, Remote};
use crate::storage::manifest::{Claim, Contents, Edit, RollupProgress};
use crate::storage::replicated_log::{Checkpoint, ReplicatedLog};
use crate::storage::sstable::SstableId;

/// How long an object outlives the last publication that needs it, so that followers can move on and queries
/// can end.
const GRACE: Duration = Duration::from_secs(600);
/// After this many publications the next is a snapshot. That bounds the requests of a follower that starts.
const MAX_CHAIN_LENGTH: u64 = 64;
/// A shard takes no writes while its next owner reads the chain, and it publishes seldom.
const MAX_SHARD_CHAIN_LENGTH: u64 = 2;
/// Limits the removals in a round, so that a large expiry does not hold up the next publication. A 64th of
/// the queue is allowed on top, so that a long queue shrinks.
const REMOVALS_PER_ROUND: usize = 64;
const TAKEOVER_TRIES: usize = 10;

pub struct Publisher {
    epoch: Epoch,
    is_fencing_checked: bool,
    /// The bucket's latest publication at the last check, which found it to be ours.
    latest: Option<PublicationHeader>,
    /// What that publication lists, if this process made it. Otherwise the next one must be a snapshot.
    published: Option<PublishedState>,
    /// The names of objects that the next publication does not need.
    unneeded: Vec<String>,
    /// The objects that the latest publication does not need, each with the time of the boot clock at which
    /// it may go.
    removal_queue: VecDeque<(Duration, String)>,
}

/// Enough of the published contents to tell what has changed since. `Contents` itself would keep the files on
/// disk.
#[derive(Default)]
struct PublishedState {
    schema: Option<Arc<Schema>>,
    checkpoint: Option<Checkpoint>,
    cuts_made: BTreeMap<TableId, u64>,
    rollups: BTreeMap<TableId, RollupProgress>,
    /// Each SSTable, with the file numbers of its value filters.
    sstables: BTreeMap<(TableId, SstableId), Vec<u64>>,
}

/// The next publication, before it is sent.
pub struct PendingPublication {
    header: PublicationHeader,
    pub edits: Vec<Edit>,
    published: PublishedState,
}

impl PublishedState {
    /// Returns the edits that lead from this state to `contents`, and the state after them.
    fn changes_to(&self, contents: &Contents) -> (Vec<Edit>, Self) {
        let (mut edits, mut next) =
            (Vec::new(), Self { schema: Some(contents.schema.clone()), ..Self::default() });
        edits.extend((self.schema != next.schema).then(|| Edit::Schema(contents.schema.clone())));
        for (&table, files) in &contents.tables {
            next.cuts_made.insert(table, files.cuts.made);
            if self.cuts_made.get(&table) != Some(&files.cuts.made) {
                edits.push(Edit::Cuts(table, files.cuts.clone()));
            }
            for (&id, sstable) in &files.sstables {
                let filters: Vec<_> = sstable.value_filters.iter().map(|filter| filter.file.number).collect();
                if self.sstables.get(&(table, id)) != Some(&filters) {
                    edits.push(Edit::Add(table, sstable.clone()));
                }
                next.sstables.insert((table, id), filters);
            }
        }
        let gone = self.sstables.keys().filter(|key| !next.sstables.contains_key(key));
        edits.extend(gone.map(|(table, id)| Edit::Remove(*table, *id)));
        next.checkpoint.clone_from(&contents.checkpoint);
        edits.extend(
            next.checkpoint.clone().filter(|_| self.checkpoint != next.checkpoint).map(Edit::Checkpoint),
        );
        // Watermarks move as time passes, and matter only once data is removed. So they alone are no news, and an
        // idle store publishes nothing.
        let stale = |id| self.rollups.get(id).map(|progress| &progress.stale);
        if !edits.is_empty() || contents.rollups.iter().any(|(id, now)| stale(id) != Some(&now.stale)) {
            edits.extend(contents.rollups.iter().map(|(id, now)| Edit::Rollup(*id, now.clone())));
        }
        next.rollups = contents.rollups.clone();
        (edits, next)
    }
}

impl Publisher {
    pub fn new(epoch: Epoch) -> Self {
        Self {
            epoch,
            is_fencing_checked: false,
            latest: None,
            published: None,
            unneeded: Vec::new(),
            removal_queue: VecDeque::new(),
        }
    }

    /// Makes an empty data directory the archive's writer, by creating the next publication. Returns the
    /// contents of the archive, with this directory's claim to it. A shard's `log` decides whether it may.
    pub fn claim_bucket(
        epoch: Epoch,
        store: &Arc<FileStore>,
        remote: &Remote,
        may_take_over: bool,
        log: Option<&dyn ReplicatedLog>,
    ) -> Result<Contents> {
        for _ in 0..TAKEOVER_TRIES {
            let found = publication::catch_up(store, remote, None, &Contents::default())?;
            if log.is_none() {
                found.iter().try_for_each(|(_, contents)| publication::check_not_shard(remote, contents))?;
            }
            if found.is_some() && !may_take_over {
                return Err(error::config(format_args!(
                    "{} has a writer, and this data directory is empty. To read from it, use --follow. To replace \
                     that writer, pass --take-over: the writes that it has acknowledged and not published will be lost",
                    remote.bucket.url()
                )));
            }
            // A shard that has publications was checked when it got its first.
            if log.is_none() || found.is_none() {
                publication::check_fencing(remote)?;
            }
            let publisher = Self { latest: found.as_ref().map(|(header, _)| *header), ..Self::new(epoch) };
            let mut contents = found.map(|(_, contents)| contents).unwrap_or_default();
            contents.checkpoint = log.map(|log| log.adopt(contents.checkpoint.as_ref())).transpose()?;
            let PendingPublication { header, edits, .. } = publisher.snapshot(&contents);
            if (Publication { header, edits: Edit::encode_all(&edits, store) }).create(remote)? {
                let url = remote.bucket.url().to_owned();
                if header.number > 1 && log.is_none() {
                    tracing::warn!("this server has taken over {url}, and any earlier writer is fenced");
                }
                contents.claim = Some(Claim { url, epochs: vec![epoch], number: header.number });
                return Ok(contents);
            }
        }
        let url = remote.bucket.url();
        Err(error::new(
            ErrorKind::Overloaded,
            format_args!("another writer keeps publishing to {url}: stop it"),
        ))
    }

    /// Checks that this data directory still is the writer: the bucket's latest publication, if there is one,
    /// came from it. At the start and after a failed `send`, this also compares the bucket's objects with
    /// `contents`.
    pub fn confirm(&mut self, remote: &Remote, contents: &Contents) -> Result<bool> {
        let dropped = std::mem::take(&mut *remote.dropped.lock());
        self.unneeded.extend(dropped.iter().map(|file_name| remote.name(file_name)));
        let is_latest =
            |numbers: Vec<u64>| numbers.into_iter().max() == self.latest.map(|latest| latest.number);
        if self.published.is_some() && is_latest(publication::numbers(remote)?) {
            return Ok(true);
        }
        self.published = None;

        let folder = remote.folder();
        let file_names =
            remote.bucket.list(&folder).map_err(|cause| remote.failure("list", &folder, cause))?;
        let numbers = publication::numbers(remote)?;
        let latest = numbers.iter().max().map(|number| Publication::read(remote, *number)).transpose()?;
        let latest = latest.map(|latest| latest.header);
        let is_claimed = |latest: PublicationHeader| {
            let covers =
                |claim: &Claim| claim.epochs.contains(&latest.epoch) && latest.number <= claim.number;
            contents.claim.as_ref().is_some_and(covers)
        };
        if !latest.is_none_or(is_claimed) {
            return Ok(false);
        }
        // An empty bucket is an error if we have published before. It may only be unmounted, and starting a
        // new archive would lose the claim to the real one. A claim to number 1 proves nothing, because it is
        // recorded before that publication is sent.
        let has_published = |claim: &&Claim| claim.number > 1 || self.latest.is_some();
        if let (None, Some(claim)) = (latest, contents.claim.as_ref().filter(has_published)) {
            let url = remote.bucket.url();
            return Err(error::new(
                if claim.url == url { ErrorKind::Io } else { ErrorKind::Config },
                format_args!(
                    "{url} is empty; is this the store's archive? It last published to {}. To begin a new archive, \
                     restore a backup",
                    claim.url
                ),
            ));
        }
        if !self.is_fencing_checked {
            publication::check_fencing(remote)?;
            self.is_fencing_checked = true;
        }
        self.latest = latest;
        self.compare_objects(remote, contents, file_names.into_iter().collect())?;
        // The next publication is a snapshot, so it needs none of the earlier ones.
        self.unneeded.extend(numbers.into_iter().map(|number| publication::name(remote, number)));
        self.unneeded.sort_unstable();
        self.unneeded.dedup();
        Ok(true)
    }

    /// Compares the objects in the bucket with `contents`. A local file that the bucket lacks is marked to be
    /// uploaded again. An object that an earlier process left behind is marked as unneeded.
    fn compare_objects(
        &mut self,
        remote: &Remote,
        contents: &Contents,
        mut file_names: HashSet<String>,
    ) -> Result<()> {
        for file in contents.files() {
            let Some(file_name) = file.object_file_name().filter(|file_name| !file_names.remove(file_name))
            else {
                continue;
            };
            if file.location.is_local() {
                file.location.set_epoch(None);
                continue;
            }
            let missing = error::corrupt(&remote.path(&remote.name(&file_name)), "it is missing");
            // One lost object should not stop all publishing. But if there is no publication either, the
            // address is probably wrong.
            self.latest
                .ok_or_else(|| error::config(format_args!("{missing}; is this the store's archive?")))?;
            tracing::error!("{missing}");
        }
        // An unlisted object of our own epoch may be the output of a merge that is not committed yet.
        let others = file_names.iter().filter(|file_name| !file_name.starts_with(&self.epoch.prefix()));
        self.unneeded.extend(others.map(|file_name| remote.name(file_name)));
        Ok(())
    }

    fn snapshot(&self, contents: &Contents) -> PendingPublication {
        let (edits, published) = PublishedState::default().changes_to(contents);
        let number = self.latest.map_or(1, |latest| latest.number + 1);
        let lineage = self.latest.map_or(self.epoch, |latest| latest.lineage);
        PendingPublication {
            header: PublicationHeader { number, lineage, epoch: self.epoch, base: number },
            edits,
            published,
        }
    }

    /// Works out the next publication, or returns `None` if nothing has changed.
    pub fn draft(&self, contents: &Contents) -> Option<PendingPublication> {
        let Some((latest, published)) = self.latest.zip(self.published.as_ref()) else {
            return Some(self.snapshot(contents));
        };
        let longest = if contents.checkpoint.is_some() { MAX_SHARD_CHAIN_LENGTH } else { MAX_CHAIN_LENGTH };
        match published.changes_to(contents) {
            (edits, _) if edits.is_empty() => None,
            _ if latest.number - latest.base + 1 >= longest => Some(self.snapshot(contents)),
            (edits, published) => Some(PendingPublication {
                header: PublicationHeader { number: latest.number + 1, ..latest },
                edits,
                published,
            }),
        }
    }

    /// The claim that the manifest must hold before `pending` is sent, so that after a restart the
    /// publication is recognized as ours.
    pub fn claim(&self, remote: &Remote, pending: &PendingPublication, earlier: Option<&Claim>) -> Claim {
        // Until this process has published, a delayed request of an earlier one may still succeed. So the
        // earlier epochs stay in the claim.
        let has_own_publication = self.latest.is_some_and(|latest| latest.epoch == self.epoch);
        let earlier = earlier.iter().filter(|_| !has_own_publication).flat_map(|claim| &claim.epochs);
        let epochs = earlier.filter(|epoch| **epoch != self.epoch).chain([&self.epoch]).copied().collect();
        Claim { url: remote.bucket.url().to_owned(), epochs, number: pending.header.number }
    }

    /// Creates the publication. Returns false if its number was taken, by a successor or by an earlier
    /// request of our own.
    pub fn send(&mut self, store: &FileStore, remote: &Remote, pending: PendingPublication) -> Result<bool> {
        let PendingPublication { header, edits, published } = pending;
        debug_assert_eq!(header.number, self.latest.map_or(1, |latest| latest.number + 1));
        let had_published = self.published.take().is_some();
        if !(Publication { header, edits: Edit::encode_all(&edits, store) }).create(remote)? {
            return Ok(false);
        }
        let replaced = self.latest.replace(header).filter(|_| had_published);
        self.unneeded.extend(
            replaced
                .into_iter()
                .flat_map(|old| old.base..header.base)
                .map(|number| publication::name(remote, number)),
        );
        self.published = Some(published);
        Ok(true)
    }

    /// Queues the unneeded objects, and removes those whose grace has passed. Call this only once the state
    /// as of the last [`confirm`](Self::confirm) is published, or the latest publication could still list
    /// them.
    pub fn remove_unneeded(&mut self, remote: &Remote, since_boot: Duration) -> Result<()> {
        self.removal_queue.extend(self.unneeded.drain(..).map(|name| (since_boot + GRACE, name)));
        for _ in 0..REMOVALS_PER_ROUND + self.removal_queue.len() / 64 {
            let Some((_, name)) = self.removal_queue.front().filter(|(due, _)| *due <= since_boot) else {
                break;
            };
            remote.bucket.remove(name).map_err(|cause| remote.failure("remove", name, cause))?;
            self.removal_queue.pop_front();
        }
        Ok(())
    }
}
