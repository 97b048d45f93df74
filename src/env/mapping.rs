//! Writes to a file through a memory mapping, and reports a failing device as an error.
//!
//! The kernel tells a mapping that its device has failed by the signal SIGBUS, which would end the process. So a handler
//! looks whether the thread was in the middle of such a write. If so, it puts anonymous memory in place of the page, the
//! copy runs to its end, and the write returns an error. Any other SIGBUS goes to the handler that was there before.

#![allow(unsafe_code, reason = "a mapping spares each write a system call: see docs/performance.md")]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};
use std::sync::{Once, OnceLock};
use std::{io, ptr};

use super::Mapping;

thread_local! {
    /// The address and the length of what this thread is writing to. Neither variable needs to be set up or dropped, so
    /// a signal's handler may use them.
    static WRITING: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    static HAS_FAILED: Cell<bool> = const { Cell::new(false) };
}

/// The earlier action for SIGBUS, and the size of a page.
static EARLIER: OnceLock<(libc::sigaction, usize)> = OnceLock::new();

pub struct FileMapping {
    memory: memmap2::MmapMut,
    start: u64,
}

impl FileMapping {
    /// Maps a range only on ext4 and XFS, which overwrite in place. A file system that copies on write needs space for
    /// each page, so a full disk would look like a failing one.
    pub fn new(file: &File, range: Range<u64>) -> Option<Self> {
        const EXT4_AND_XFS: [rustix::fs::FsWord; 2] = [0xEF53, 0x5846_5342];
        rustix::fs::fstatfs(file).ok().filter(|system| EXT4_AND_XFS.contains(&system.f_type))?;
        Self::on_any_file_system(file, range)
    }

    fn on_any_file_system(file: &File, range: Range<u64>) -> Option<Self> {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(install_handler);
        let mut options = memmap2::MmapOptions::new();
        options.offset(range.start).len((range.end - range.start) as usize);
        // SAFETY: These bytes must not change in another way while they are mapped. The directory's lock keeps other
        // processes out, and the log, which alone maps a file, writes through one mapping at a time.
        let memory = unsafe { options.map_mut(file) }.ok()?;
        memory.advise(memmap2::Advice::PopulateWrite).ok()?;
        Some(Self { memory, start: range.start })
    }
}

impl Mapping for FileMapping {
    fn write_at(&mut self, offset: u64, [first, second]: [&[u8]; 2]) -> io::Result<()> {
        let place = &mut self.memory[(offset - self.start) as usize..][..first.len() + second.len()];
        WRITING.set((place.as_ptr().addr(), place.len()));
        // The fences keep the copy between the two changes of `WRITING`, as the handler sees them.
        compiler_fence(Ordering::SeqCst);
        place[..first.len()].copy_from_slice(first);
        place[first.len()..].copy_from_slice(second);
        compiler_fence(Ordering::SeqCst);
        WRITING.set((0, 0));
        match HAS_FAILED.take() {
            true => Err(io::Error::other("the device failed, or the file was cut short")),
            false => Ok(()),
        }
    }
}

fn install_handler() {
    // SAFETY: All zeros are a valid `sigaction`, the pointers are valid for the calls, and `on_bus_error` has the
    // signature that SA_SIGINFO asks for. `EARLIER` is set before the handler can run.
    unsafe {
        let (mut earlier, mut ours): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        libc::sigaction(libc::SIGBUS, ptr::null(), &mut earlier);
        EARLIER.get_or_init(|| (earlier, libc::sysconf(libc::_SC_PAGESIZE) as usize));
        ours.sa_sigaction = on_bus_error as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &ours, ptr::null_mut());
    }
}

type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let (Some((earlier, page_bytes)), (start, length)) = (EARLIER.get(), WRITING.get()) else { return };
    // SAFETY: The kernel passes a valid `info`. The page that is replaced lies within a mapping that this thread has
    // borrowed for writing, and whose bytes nothing reads. An earlier handler is called as its own flags say.
    unsafe {
        let address = (*info).si_addr();
        if address.addr().wrapping_sub(start) < length {
            let page = address.map_addr(|address| address & !(page_bytes - 1));
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            if libc::mmap(page, *page_bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) == page {
                return HAS_FAILED.set(true);
            }
        }
        match earlier.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, earlier, ptr::null_mut());
                libc::raise(signal);
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                std::mem::transmute::<usize, Handler>(handler)(signal, info, context)
            }
            handler => std::mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_page_that_the_kernel_cannot_give_is_an_error() {
        let (file, mut read) = (tempfile::tempfile().unwrap(), [0; 4]);
        file.write_all_at(&vec![0; 1 << 18], 0).unwrap();
        let mut mapping = FileMapping::on_any_file_system(&file, 100..1 << 18).unwrap();
        mapping.write_at(200, [b"ab", b"cd"]).unwrap();
        file.read_exact_at(&mut read, 200).unwrap();
        assert_eq!(&read, b"abcd");
        // A page beyond the end of the file raises the same signal as one of a failed device.
        file.set_len(0).unwrap();
        assert!(mapping.write_at(300, [b"ab", &vec![1; 1 << 17]]).is_err());
    }
}
