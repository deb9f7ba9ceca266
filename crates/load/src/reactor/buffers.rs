//! The ring of buffers that io_uring receives into.
#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;

pub(super) const GROUP: u16 = 0;
const COUNT: usize = 256;
pub(super) const SIZE: usize = 16 * 1024;
/// Not a power of two, or the start of every buffer would compete for the same cache sets.
const STRIDE: usize = SIZE + 256;
const ENTRIES_SIZE: usize = COUNT * size_of::<BufRingEntry>();
const MAPPED: usize = ENTRIES_SIZE + COUNT * STRIDE;

/// One mapping: the ring's entries, then the buffers.
pub(super) struct Buffers {
    base: NonNull<u8>,
    tail: u16,
}

impl Buffers {
    /// The caller drops the result only once it is unregistered, with no receive in progress.
    pub fn register(ring: &IoUring) -> io::Result<ManuallyDrop<Self>> {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: a new anonymous mapping overlaps nothing.
        let base = unsafe { libc::mmap(ptr::null_mut(), MAPPED, access, kind, -1, 0) };
        let base = NonNull::new(base.cast()).filter(|_| base != libc::MAP_FAILED);
        let mut buffers = Self { base: base.ok_or_else(io::Error::last_os_error)?, tail: 0 };
        let address = buffers.base.as_ptr() as u64;
        // SAFETY: the range is our own mapping, and its contents don't change. After a fork, a
        // write of ours must not move the entries away from the page that the kernel has pinned.
        unsafe { libc::madvise(buffers.base.as_ptr().cast(), MAPPED, libc::MADV_DONTFORK) };
        // SAFETY: the mapping is page-aligned, starts with `COUNT` entries, and lasts while it is registered.
        unsafe { ring.submitter().register_buf_ring_with_flags(address, COUNT as u16, GROUP, 0)? };
        (0..COUNT as u16).for_each(|id| buffers.give_back(id));
        Ok(ManuallyDrop::new(buffers))
    }

    /// Copies out what a completion put in buffer `id`, and returns the buffer to the kernel.
    pub fn take(&mut self, id: u16, into: &mut [u8]) {
        assert!(usize::from(id) < COUNT && into.len() <= SIZE);
        // SAFETY: the range is inside the mapping, and the kernel leaves a buffer alone between
        // its completion and `give_back`.
        unsafe { ptr::copy_nonoverlapping(self.buffer(id), into.as_mut_ptr(), into.len()) };
        self.give_back(id);
    }

    fn buffer(&self, id: u16) -> *mut u8 {
        self.base.as_ptr().wrapping_add(ENTRIES_SIZE + usize::from(id) * STRIDE)
    }

    fn give_back(&mut self, id: u16) {
        let entries = self.base.as_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is below `COUNT`, and the kernel looks at the ring only during this
        // thread's own system calls, because of `SINGLE_ISSUER` and `DEFER_TASKRUN`.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail) % COUNT) };
        entry.set_addr(self.buffer(id) as u64);
        entry.set_len(SIZE as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the tail is an aligned field of the first entry, and only we write it.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) };
        tail.store(self.tail, Ordering::Release);
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `register` made, and no reference into it is left.
        unsafe { libc::munmap(self.base.as_ptr().cast(), MAPPED) };
    }
}
