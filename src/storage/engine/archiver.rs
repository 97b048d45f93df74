//! Keeps the engine and its [`archive`](crate::storage::archive) in step.
//!
//! A writer publishes its tables to the bucket, and removes or fetches the local copies of SSTables. A follower
//! moves from one publication to the next. Without an archive, every method here does nothing.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::resources::Resources;
use super::scheduler::Scheduler;
use super::table_set::TableSet;
use super::write::WritePath;
use crate::error::{self, ErrorKind, Result};
use crate::storage::archive::publication::{self, PublicationHeader};
use crate::storage::archive::publisher::Publisher;
use crate::storage::archive::{ArchiveOptions, ArchiveRole, placement};
use crate::storage::files::{Epoch, Remote};
use crate::storage::manifest::{Claim, Edit};
use crate::storage::sstable::Sstable;

pub struct Archiver {
    /// Names this run of the writer in the bucket.
    epoch: Epoch,
    /// Held for the whole of a round of publishing, and taken before any other lock.
    publisher: Mutex<Publisher>,
    /// The publication that a follower shows.
    followed: Mutex<Option<PublicationHeader>>,
    /// Whether the last round of publishing succeeded.
    is_reachable: AtomicBool,
    /// When the last round that succeeded began, by the boot clock.
    in_step_at: Mutex<Duration>,
    writes: Arc<WritePath>,
    tables: Arc<TableSet>,
    scheduler: Arc<Scheduler>,
    resources: Arc<Resources>,
}

impl Archiver {
    pub fn new(
        resources: Arc<Resources>,
        scheduler: Arc<Scheduler>,
        tables: Arc<TableSet>,
        writes: Arc<WritePath>,
        epoch: Epoch,
    ) -> Self {
        Self {
            epoch,
            publisher: Mutex::new(Publisher::new(epoch)),
            followed: Mutex::default(),
            is_reachable: AtomicBool::new(false),
            in_step_at: Mutex::new(resources.env.clock.since_boot()),
            writes,
            tables,
            scheduler,
            resources,
        }
    }

    pub fn is_follower(&self) -> bool {
        self.in_role(ArchiveRole::Follower).is_some()
    }

    /// The archive, if the engine has one and has this role in it.
    fn in_role(&self, role: ArchiveRole) -> Option<(&ArchiveOptions, &Remote)> {
        let options = self.resources.options.archive.as_ref().filter(|options| options.role == role);
        options.zip(self.resources.store.remote.as_ref())
    }

    fn since_boot(&self) -> Duration {
        self.resources.env.clock.since_boot()
    }

    /// How long ago the bucket and this engine were last known to agree.
    pub fn lag(&self) -> Duration {
        self.since_boot().saturating_sub(*self.in_step_at.lock())
    }

    /// Makes the first contact with the bucket.
    ///
    /// A follower cannot start without the latest publication. A writer starts even if the bucket is out of reach.
    /// A writer that has been fenced starts read-only, since it may hold writes that were never published.
    pub fn join(&self) -> Result<()> {
        if let Some((_, remote)) = self.in_role(ArchiveRole::Follower) {
            let url = remote.bucket.url();
            self.follow()?;
            self.followed.lock().ok_or_else(|| {
                error::config(format_args!("nothing is published at {url}: start its writer with --archive"))
            })?;
            self.resources.make_read_only(error::invalid(format_args!(
                "this server follows {url}, and only reads: send changes to its writer"
            )));
        } else if let Some((_, remote)) = self.in_role(ArchiveRole::Writer) {
            match self.check_not_fenced(&mut self.publisher.lock(), remote) {
                Err(fenced) if self.resources.check_writable().is_err() => tracing::error!("{fenced}"),
                Err(failure) if matches!(failure.kind(), ErrorKind::Io | ErrorKind::Timeout) => {
                    tracing::warn!("starting without the archive: {failure}");
                }
                outcome => outcome?,
            }
        }
        let Some(remote) = &self.resources.store.remote else { return Ok(()) };
        let manifest = self.tables.lock_manifest();
        let archived = manifest.contents().files().filter(|file| !file.location.is_local());
        remote.remove_other_footers(&archived.filter_map(|file| file.object_file_name()).collect())
    }

    /// Makes the engine read-only if another writer has taken the bucket over.
    fn check_not_fenced(&self, publisher: &mut Publisher, remote: &Remote) -> Result<()> {
        let contents = self.tables.lock_manifest().contents().clone();
        let was_fenced = contents.claim.as_ref().is_some_and(|claim| claim.epochs.is_empty());
        if was_fenced || !publisher.confirm(remote, &contents)? {
            self.resources.make_read_only(error::invalid(format_args!(
                "another writer has taken over {}: send changes there. To take it back, start with an empty \
                 data directory and --take-over",
                remote.bucket.url()
            )));
            // The manifest records it, so that a restart during an outage knows it too. A store that never wrote
            // to this bucket keeps its claim to its own.
            if let Some(claim) =
                contents.claim.filter(|claim| !was_fenced && claim.url == remote.bucket.url())
            {
                let fenced = Claim { epochs: Vec::new(), ..claim };
                self.tables.lock_manifest().commit(vec![Edit::Claim(fenced)])?;
            }
        }
        self.resources.check_writable()
    }

    /// What a shard's log holds that the bucket lacks.
    pub fn unpublished_bytes(&self) -> u64 {
        self.writes.log().replicated().map_or(0, |log| log.end().saturating_sub(log.published_through()))
    }

    /// Each publication of a shard makes small SSTables, and its writes are safe in its log. So it publishes only as
    /// often as keeps the replay by its next owner short.
    pub fn is_due(&self) -> bool {
        let Some((options, _)) = self.in_role(ArchiveRole::Writer).filter(|_| self.resources.is_shard())
        else {
            return true;
        };
        let most_bytes = self.resources.options.memtable_bytes / 4 / self.scheduler.engines();
        !self.publisher.is_locked()
            && (self.lag() >= options.publish_interval || self.unpublished_bytes() >= most_bytes as u64)
    }

    /// Brings the bucket up to this moment.
    pub fn publish(&self) -> Result<()> {
        let Some((_, remote)) = self.in_role(ArchiveRole::Writer) else { return Ok(()) };
        self.resources.check_writable()?;
        let (publisher, began) = (&mut *self.publisher.lock(), self.since_boot());
        let mut round = || {
            // If the publication's number is taken, the second try finds out by whom.
            if !self.try_publishing(publisher, remote)? && !self.try_publishing(publisher, remote)? {
                let url = remote.bucket.url();
                return Err(error::new(ErrorKind::Io, format_args!("{url} does not list all that it holds")));
            }
            *self.in_step_at.lock() = began;
            if self.writes.log().replicated().is_some_and(|log| log.is_held()) {
                return Ok(());
            }
            publisher.remove_unneeded(remote, self.since_boot())
        };
        let outcome = round();
        self.is_reachable.store(outcome.is_ok(), Ordering::Relaxed);
        outcome
    }

    /// Returns false if the bucket already has a publication of the next number.
    fn try_publishing(&self, publisher: &mut Publisher, remote: &Remote) -> Result<bool> {
        self.check_not_fenced(publisher, remote)?;
        let (mut contents, log) = (self.writes.flushed_contents()?, self.writes.log().replicated());
        contents.checkpoint = log.map(|log| {
            log.checkpoint(contents.log_floor, self.writes.needed_from(), self.writes.history.last_tailed())
        });
        let Some(draft) = publisher.draft(&contents) else { return Ok(true) };
        for file in contents.files() {
            self.scheduler.check_running()?;
            file.upload(remote, self.epoch)?;
        }

        // Adding an SSTable to the manifest again records that the bucket has a copy of it.
        let mut manifest = self.tables.lock_manifest();
        let current = manifest.contents();
        let again = draft.edits.iter().filter_map(|edit| {
            let Edit::Add(table, added) = edit else { return None };
            Some(Edit::Add(*table, current.tables.get(table)?.sstables.get(&added.id())?.clone()))
        });
        let claim = publisher.claim(remote, &draft, current.claim.as_ref());
        let edits = again.chain([Edit::Claim(claim)]).collect();
        manifest.commit(edits)?;
        drop(manifest);

        let is_sent = publisher.send(&self.resources.store, remote, draft)?;
        contents.files().filter(|_| is_sent).for_each(|file| file.location.mark_published());
        log.zip(contents.checkpoint.filter(|_| is_sent))
            .inspect(|(log, checkpoint)| log.published(checkpoint));
        Ok(is_sent)
    }

    /// Uploads the output of a merge before the manifest lists it, so that no publication waits for a large file.
    pub fn upload_early(&self, sstables: &[Sstable]) {
        if let Some((_, remote)) = self.in_role(ArchiveRole::Writer) {
            let is_worth_trying = || self.is_reachable.load(Ordering::Relaxed) && self.scheduler.is_running();
            let mut files = sstables.iter().flat_map(Sstable::files).take_while(|_| is_worth_trying());
            // The next publication tries again, and reports a failure.
            let _ = files.try_for_each(|file| file.upload(remote, self.epoch));
        }
    }

    /// Removes the local copies that are due, and fetches one that is missing. Returns whether it fetched one.
    pub fn place_copies(&self) -> Result<bool> {
        let archive = self.in_role(ArchiveRole::Writer).filter(|_| self.resources.check_writable().is_ok());
        let Some((options, _)) = archive else { return Ok(false) };
        let mut all = Vec::new();
        for view in self.tables.snapshot().tables.values() {
            // An SSTable that is about to be read whole, to build its value filters, stays where it is.
            let sstables = view.version.sstables.iter();
            all.extend(sstables.filter(|sstable| view.has_value_filters(sstable)).cloned());
        }
        let now = self.resources.horizon.read().horizon;
        let share = options.local_bytes.map(|bytes| bytes / self.scheduler.engines() as u64);
        let placement::Moves { evict, restore } = placement::moves(all, options.local_age, share, now);
        // One damaged file must not keep all the others on the disk.
        let evicted = evict.into_iter().map(|sstable| sstable.files().try_for_each(|file| file.evict()));
        evicted.collect::<Vec<_>>().into_iter().collect::<Result<()>>()?;
        restore.iter().flat_map(|sstable| sstable.files()).try_for_each(|file| file.restore())?;
        Ok(restore.is_some())
    }

    /// Moves a follower on to the latest publication.
    pub fn follow(&self) -> Result<()> {
        let Some((_, remote)) = self.in_role(ArchiveRole::Follower) else { return Ok(()) };
        let (followed, began) = (&mut *self.followed.lock(), self.since_boot());
        let held = self.tables.lock_manifest().contents().clone();
        let latest = publication::catch_up(&self.resources.store, remote, *followed, &held)?;
        if let Some((header, contents)) = latest {
            if !self.resources.is_shard() {
                publication::check_not_shard(remote, &contents)?;
            }
            let listed: HashSet<_> = contents.files().map(|file| file.number).collect();
            held.files().for_each(|file| file.keep(listed.contains(&file.number)));
            self.tables.lock_manifest().replace_contents(contents);
            *followed = Some(header);
        }
        // Removing objects is the writer's job.
        remote.dropped.lock().clear();
        *self.in_step_at.lock() = began;
        Ok(())
    }
}
