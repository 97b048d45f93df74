//! A file system in memory for tests, which can fill up, fail and lose power.
//!
//! Killing a process cannot reveal a missing sync, because the page cache survives. This disk tracks which
//! bytes and names are not synced yet, and `after_power_loss` loses a random share of them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{Disk, DiskFile};

/// A power loss keeps or loses each unsynced sector independently. Real sectors are larger, but small ones
/// tear small records too.
const SECTOR_BYTES: usize = 64;

/// A failure to inject. A *step* is a call that changes the disk, and steps are counted from zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    #[default]
    None,
    /// This step and every later call fail.
    PowerLossAt(u64),
    /// This one step fails.
    ErrorAt(u64),
    /// No file can be created or grow.
    Full,
    /// The same from this step on, as if another program took all the room, and also what is freed later.
    FullFrom(u64),
    /// As with `Full`, and the power is lost at this step.
    FullUntilPowerLossAt(u64),
    /// The files may have this many bytes together.
    Capacity(u64),
}

#[derive(Clone, Default)]
pub struct SimDisk(Arc<Mutex<DiskState>>);

#[derive(Default)]
struct DiskState {
    /// The files that exist now.
    names: BTreeMap<PathBuf, Arc<Mutex<Content>>>,
    /// The files that existed when their directories were last synced.
    synced_names: BTreeMap<PathBuf, Arc<Mutex<Content>>>,
    locks: BTreeSet<PathBuf>,
    fault: Fault,
    steps: u64,
    bytes_read: u64,
    bytes_written: u64,
    /// Syncs of files whose path holds this text do nothing.
    skipped_syncs: Option<String>,
    on_create: Option<Box<dyn FnOnce() + Send>>,
    on_write: Option<(String, Box<dyn FnOnce() + Send>)>,
}

#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    /// For each sector that was written since the last sync, what it held at that sync.
    undo: BTreeMap<usize, Vec<u8>>,
    synced_len: usize,
}

struct SimFile {
    disk: SimDisk,
    path: PathBuf,
    content: Arc<Mutex<Content>>,
}

struct SimLock(SimDisk, PathBuf);

impl SimDisk {
    pub fn set_fault(&self, fault: Fault) {
        self.0.lock().fault = fault;
    }

    /// Makes syncs of the files whose path holds `text` do nothing, to show that a test notices.
    pub fn skip_syncs_of(&self, text: &str) {
        self.0.lock().skipped_syncs = Some(text.to_owned());
    }

    /// Runs `interrupt` when the next file is about to be created, as in the middle of a merge.
    pub fn before_next_create(&self, interrupt: impl FnOnce() + Send + 'static) {
        self.0.lock().on_create = Some(Box::new(interrupt));
    }

    /// Runs `interrupt` before the next write to a file whose path holds `text`, as if the device hung there.
    pub fn before_next_write(&self, text: &str, interrupt: impl FnOnce() + Send + 'static) {
        self.0.lock().on_write = Some((text.to_owned(), Box::new(interrupt)));
    }

    pub fn steps(&self) -> u64 {
        self.0.lock().steps
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }

    pub fn bytes_written(&self) -> u64 {
        self.0.lock().bytes_written
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    /// Every file and its size.
    pub fn files(&self) -> Vec<(PathBuf, u64)> {
        self.0
            .lock()
            .names
            .iter()
            .map(|(path, content)| (path.clone(), content.lock().bytes.len() as u64))
            .collect()
    }

    /// Changes a file's bytes directly and durably, to simulate damage.
    pub fn tamper(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let state = self.0.lock();
        let mut content = state.names[path].lock();
        change(&mut content.bytes);
        content.mark_synced();
    }

    /// Returns a new disk with one of the states that a power loss could now leave this one in.
    pub fn after_power_loss(&self, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        // Losing everything and losing nothing are the likeliest real outcomes, but tossing a coin for each
        // sector would hardly ever give them.
        let share_kept = [0.0, 0.5, 0.9, 1.0][random.usize(..4)];
        let mut kept = || random.f64() < share_kept;
        let state = self.0.lock();
        let mut names = BTreeMap::new();
        for path in state.names.keys().chain(state.synced_names.keys()).collect::<BTreeSet<_>>() {
            let Some(content) = (if kept() { &state.names } else { &state.synced_names }).get(path) else {
                continue;
            };
            let content = content.lock();
            let mut bytes = content.bytes.clone();
            for (sector, old) in content.undo.iter().filter(|_| !kept()) {
                let lost = bytes.chunks_mut(SECTOR_BYTES).nth(*sector).unwrap_or_default();
                lost.fill(0);
                lost[..old.len()].copy_from_slice(old);
            }
            if !kept() {
                bytes.truncate(content.synced_len);
            }
            let content = Content { synced_len: bytes.len(), bytes, undo: BTreeMap::new() };
            names.insert(path.clone(), Arc::new(Mutex::new(content)));
        }
        Self(Arc::new(Mutex::new(DiskState { synced_names: names.clone(), names, ..DiskState::default() })))
    }

    /// Locks the disk, or fails if the power is off.
    fn powered(&self) -> io::Result<MutexGuard<'_, DiskState>> {
        let state = self.0.lock();
        match state.fault {
            Fault::PowerLossAt(step) | Fault::FullUntilPowerLossAt(step) if state.steps > step => {
                Err(io::Error::other("the power is off"))
            }
            _ => Ok(state),
        }
    }

    /// Counts a step, and fails it if the fault says so. The step needs `growth` more bytes of the disk.
    fn step(&self, growth: u64) -> io::Result<MutexGuard<'_, DiskState>> {
        let mut state = self.powered()?;
        state.steps += 1;
        match state.fault {
            Fault::PowerLossAt(step) | Fault::FullUntilPowerLossAt(step) | Fault::ErrorAt(step)
                if state.steps == step + 1 =>
            {
                Err(io::Error::other("simulated failure"))
            }
            Fault::Full | Fault::FullUntilPowerLossAt(_) if growth > 0 => Err(ErrorKind::StorageFull.into()),
            Fault::FullFrom(step) if growth > 0 && state.steps > step => Err(ErrorKind::StorageFull.into()),
            Fault::Capacity(bytes) if growth > 0 && state.used_bytes() + growth > bytes => {
                Err(ErrorKind::StorageFull.into())
            }
            _ => Ok(state),
        }
    }

    fn handle(&self, path: &Path, content: Arc<Mutex<Content>>) -> Arc<dyn DiskFile> {
        Arc::new(SimFile { disk: self.clone(), path: path.to_owned(), content })
    }
}

impl DiskState {
    fn used_bytes(&self) -> u64 {
        self.names.values().map(|content| content.lock().bytes.len() as u64).sum()
    }
}

impl Content {
    fn mark_synced(&mut self) {
        self.undo.clear();
        self.synced_len = self.bytes.len();
    }
}

impl Disk for SimDisk {
    fn create_directory(&self, _: &Path) -> io::Result<()> {
        self.powered().map(drop)
    }

    fn sync_directory(&self, directory: &Path) -> io::Result<()> {
        let state = &mut *self.step(0)?;
        state.synced_names.retain(|path, _| path.parent() != Some(directory));
        let inside = state.names.iter().filter(|(path, _)| path.parent() == Some(directory));
        state.synced_names.extend(inside.map(|(path, content)| (path.clone(), content.clone())));
        Ok(())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let state = self.powered()?;
        let inside = state.names.keys().filter_map(|path| path.strip_prefix(directory).ok()?.iter().next());
        let names: BTreeSet<_> = inside.map(|name| name.to_string_lossy().into_owned()).collect();
        Ok(names.into_iter().collect())
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let interrupt = self.0.lock().on_create.take();
        interrupt.into_iter().for_each(|interrupt| interrupt());
        let content = Arc::new(Mutex::new(Content::default()));
        self.step(1)?.names.insert(path.to_owned(), content.clone());
        Ok(self.handle(path, content))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let content = self.powered()?.names.get(path).cloned().ok_or(ErrorKind::NotFound)?;
        Ok(self.handle(path, content))
    }

    fn open_for_writing(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.step(0)?;
        let content = state.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.to_owned(), content);
        Ok(())
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.step(1)?;
        if state.names.contains_key(to) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        let content = state.names.get(from).cloned().ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.to_owned(), content);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.step(0)?.names.remove(path).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    fn remove_directory(&self, path: &Path) -> io::Result<()> {
        self.step(0)?.names.retain(|name, _| !name.starts_with(path));
        Ok(())
    }

    fn copy(&self, from: &Path, to: &Path) -> io::Result<()> {
        let bytes = self.read(from)?;
        let copy = self.create(to)?;
        copy.write_at(0, &bytes)?;
        copy.sync()
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Send + Sync>> {
        if !self.powered()?.locks.insert(path.to_owned()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(Box::new(SimLock(self.clone(), path.to_owned())))
    }
}

impl Drop for SimLock {
    fn drop(&mut self) {
        self.0.0.lock().locks.remove(&self.1);
    }
}

impl DiskFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.content.lock().bytes.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.disk.powered()?.bytes_read += buffer.len() as u64;
        let content = self.content.lock();
        let stored = content.bytes.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(stored.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn try_read_at(&self, _: u64, _: &mut [u8]) -> bool {
        false
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let interrupt =
            self.disk.0.lock().on_write.take_if(|(text, _)| self.path.to_string_lossy().contains(&**text));
        interrupt.into_iter().for_each(|(_, interrupt)| interrupt());
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        let mut disk = self.disk.step((end as u64).saturating_sub(self.size()?))?;
        disk.bytes_written += bytes.len() as u64;
        let content = &mut *self.content.lock();
        for sector in start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES) {
            let synced = &content.bytes[..content.synced_len];
            let old = || synced.chunks(SECTOR_BYTES).nth(sector).unwrap_or_default().to_vec();
            content.undo.entry(sector).or_insert_with(old);
        }
        content.bytes.resize(end.max(content.bytes.len()), 0);
        content.bytes[start..end].copy_from_slice(bytes);
        Ok(())
    }

    fn allocate(&self, bytes: u64) -> io::Result<()> {
        let _disk = self.disk.step(bytes)?;
        self.content.lock().bytes = vec![0; bytes as usize];
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = self.disk.step(0)?;
        if !state.skipped_syncs.as_ref().is_some_and(|text| self.path.to_string_lossy().contains(text)) {
            self.content.lock().mark_synced();
        }
        Ok(())
    }
}
