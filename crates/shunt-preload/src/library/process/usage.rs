//! How each descriptor of a plain file has been used: the evidence that buffering would pay, and
//! whether its position is this descriptor's alone. Nothing here takes a lock.
#![allow(unsafe_code)]

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, compiler_fence};

use rustix::io::Errno;
use shunt_log::buffer::{Pattern, widest_stride};
use shunt_log::monotonic_nanos;

use super::course::Course;
use super::description::sharings;
use super::descriptors;
use super::strides::{Step, Strides};
use crate::library::runtime::{thread, wiped};

/// Further entries reach to 65,535. Descriptors with still higher numbers are never buffered.
const LOW_DESCRIPTORS: usize = descriptors::CALM_SLOTS;
/// So many small writes in a row pay for a ring.
const RUN: u32 = 256;
/// Larger writes gain only in strides, and only where they need new blocks.
pub const LARGEST_IN_A_ROW: usize = 32 << 10;
/// Writes that are further apart in time cost too little to matter.
const SLOWEST_NANOS: u64 = 200_000;
/// The same two on a network file system, and what setting a ring up costs there.
const RUN_ON_NETWORK: u32 = 16;
const SLOWEST_ON_NETWORK: u64 = 200_000_000;
const RING_NANOS: u64 = 10_000_000;
/// Writes that are further apart in the file must keep a stride, or be at most so many lengths ahead of the last.
const NEAR: u64 = 4096;
const FAR_AHEAD: u64 = 64;
/// Values of `refusals`: this descriptor is never buffered, and its file is not through any other either.
const NEVER: u32 = 1 << 30;
const SHUNNED: u32 = 1 << 31;

#[repr(C, align(64))]
pub struct Usage {
    /// The file's device and inode, once they have been needed. The inode is 0 until then, and all ones for no regular file.
    device: AtomicU64,
    inode: AtomicU64,
    /// While [`sharings`] has this value, no other process has the description.
    alone_since: AtomicU64,
    /// The calls under way that use the position; above them, how many there have been.
    calls: AtomicU64,
    /// One more than the offset of a seek that no write has followed yet, or 0. It is only a hint.
    sought: AtomicU64,
    run_began: AtomicU64,
    run: AtomicU32,
    /// How often buffering has not paid, or not been possible.
    refusals: AtomicU32,
    /// Not 0 for descriptors that `dup` has made of each other.
    family: AtomicU32,
    /// Its [`Role`], as bits below a leading one, or 0.
    role: AtomicU8,
    /// It is known where the last write went.
    had_offset: AtomicBool,
    /// How many lanes the file had when buffering last did not pay.
    company: AtomicU16,
    pub strides: Strides,
    pub course: Course,
}

/// What decides which rights a descriptor's writes need.
#[derive(Clone, Copy)]
pub struct Role {
    pub is_inside: bool,
    pub appends: bool,
}

#[repr(C)]
struct Table {
    end: AtomicUsize,
    families: AtomicU32,
    /// The process's last buffer saved less than it cost.
    has_wasted: AtomicBool,
    low: [Usage; LOW_DESCRIPTORS],
}

#[inline]
fn table() -> &'static Table {
    // SAFETY: it has only atomics.
    unsafe { wiped::low(wiped::Table::Usage) }
}

#[inline]
fn entry(fd: i32) -> Option<&'static Usage> {
    // SAFETY: it has only atomics.
    let high = || unsafe { wiped::high(wiped::Table::Usage, fd) };
    table().low.get(fd as usize).or_else(high).filter(|_| !thread::is_vfork_child())
}

#[inline]
pub fn of(fd: i32) -> Option<&'static Usage> {
    let usage = entry(fd)?;
    if table().end.load(Relaxed) <= fd as usize {
        table().end.fetch_max(fd as usize + 1, AcqRel);
    }
    Some(usage)
}

/// The same, unless nothing is known of this descriptor or any higher one.
#[inline(always)]
pub fn if_used(fd: i32) -> Option<&'static Usage> {
    ((fd as usize) < table().end.load(Acquire)).then(|| entry(fd))?
}

/// The same for a descriptor that has a [`CalmSlot`](descriptors::CalmSlot).
#[inline(always)]
pub fn if_calm(fd: i32) -> Option<&'static Usage> {
    table().low.get(fd as usize).filter(|_| (fd as usize) < table().end.load(Acquire))
}

#[inline]
pub fn end_run(fd: i32) {
    if_used(fd).inspect(|usage| usage.end_run());
}

#[inline]
fn used(first: u32, last: u32) -> impl Iterator<Item = &'static Usage> {
    (first..last.saturating_add(1).min(table().end.load(Acquire) as u32)).filter_map(|fd| entry(fd as i32))
}

/// For descriptors that are being closed.
#[inline(never)]
pub fn forget(first: u32, last: u32) {
    used(first, last).for_each(Usage::clear);
}

#[inline(always)]
pub fn forget_one(fd: i32) {
    if (fd as usize) < table().end.load(Acquire) {
        forget(fd as u32, fd as u32);
    }
}

#[inline]
pub fn note_open(fd: i32, is_for_writing: bool) {
    forget_one(fd);
    if is_for_writing && let Some(usage) = of(fd) {
        usage.alone_since.store(sharings(), Release);
    }
}

/// A program's next file is likely to be like its last, so after a buffer that `was_wasted` it needs a longer run.
pub fn note_outcome(was_wasted: bool) {
    table().has_wasted.store(was_wasted, Relaxed);
}

#[inline]
pub fn note_duplicate(from: i32, to: i32) {
    if from == to {
        return;
    }
    forget_one(to);
    let Some(from) = if_used(from).filter(|from| from.is_alone()) else { return };
    match of(to) {
        Some(to) => {
            let _ = from.family.compare_exchange(0, table().families.fetch_add(1, AcqRel) + 1, SeqCst, SeqCst);
            to.family.store(from.family.load(SeqCst), SeqCst);
            to.alone_since.store(from.alone_since.load(Acquire), Release);
        }
        None => from.set_shared(),
    }
}

/// A call that uses the kernel's position is under way while this lives.
pub struct InKernel(&'static Usage);

impl Drop for InKernel {
    #[inline(always)]
    fn drop(&mut self) {
        // The descriptor may have been closed meanwhile.
        self.0.count_calls(|calls| calls - u64::from(calls as u32 > 0));
    }
}

impl Usage {
    #[inline]
    fn clear(&self) {
        [&self.inode, &self.alone_since, &self.calls, &self.sought].iter().for_each(|word| word.store(0, Relaxed));
        [&self.run, &self.refusals, &self.family].iter().for_each(|word| word.store(0, Relaxed));
        self.role.store(0, Relaxed);
        self.company.store(0, Relaxed);
        self.course.clear();
    }

    /// The device and inode. `look` is asked once; its `None` is no regular file.
    #[inline]
    pub fn file(&self, look: impl FnOnce() -> Result<Option<(u64, u64)>, Errno>) -> Option<(u64, u64)> {
        if self.inode.load(Acquire) == 0 {
            let (device, inode) = look().ok()?.unwrap_or((0, u64::MAX));
            self.device.store(device, Relaxed);
            self.inode.store(inode, Release);
        }
        Some((self.device.load(Relaxed), self.inode.load(Relaxed))).filter(|&(_, inode)| inode != u64::MAX)
    }

    /// As a pipe, a socket or a device is, once [`file`](Self::file) has been asked.
    #[inline]
    pub fn is_known_to_be_no_file(&self) -> bool {
        self.inode.load(Relaxed) == u64::MAX
    }

    /// `examine` is asked once, and again after [`forget_role`](Self::forget_role).
    #[inline]
    pub fn role(&self, examine: impl FnOnce() -> Role) -> Role {
        if self.role.load(Relaxed) == 0 {
            let Role { is_inside, appends } = examine();
            self.role.store(4 | u8::from(is_inside) << 1 | u8::from(appends), Relaxed);
        }
        let bits = self.role.load(Relaxed);
        Role { is_inside: bits & 2 != 0, appends: bits & 1 != 0 }
    }

    pub fn forget_role(&self) {
        self.role.store(0, Relaxed);
    }

    #[inline]
    pub fn is_alone(&self) -> bool {
        self.alone_since.load(Acquire) == sharings()
    }

    pub fn set_shared(&self) {
        self.alone_since.store(0, SeqCst);
    }

    /// Whether no other descriptor, in this process or another, has the same position.
    pub fn has_own_position(&self) -> bool {
        let family = self.family.load(SeqCst);
        self.is_alone()
            && (family == 0 || used(0, u32::MAX).filter(|each| each.family.load(SeqCst) == family).count() == 1)
    }

    #[inline(always)]
    pub fn enter_kernel(&'static self) -> InKernel {
        self.count_calls(|calls| calls.wrapping_add(1 << 32 | 1));
        InKernel(self)
    }

    #[inline(always)]
    fn count_calls(&self, change: impl Fn(u64) -> u64) {
        if descriptors::has_threads() {
            let _ = self.calls.fetch_update(SeqCst, Relaxed, |calls| Some(change(calls)));
        } else {
            // A signal handler that comes between the two steps has ended its calls before the second.
            self.calls.store(change(self.calls.load(Relaxed)), Relaxed);
            compiler_fence(SeqCst);
        }
    }

    /// `None` while a call is using the position. Otherwise it changes with each such call.
    pub fn quiet_since(&self) -> Option<u64> {
        Some(self.calls.load(SeqCst)).filter(|&calls| calls as u32 == 0)
    }

    #[inline]
    pub fn note_seek(&self, offset: u64) {
        self.sought.store(offset.wrapping_add(1), Relaxed);
    }

    /// Where a write at the position goes, if it is the first after a seek.
    #[inline]
    pub fn take_sought(&self) -> Option<u64> {
        self.sought.load(Relaxed).checked_sub(1).inspect(|_| self.sought.store(0, Relaxed))
    }

    /// Any call but a write or a seek does this.
    #[inline(always)]
    pub fn end_run(&self) {
        self.run.store(0, Relaxed);
    }

    #[inline(always)]
    fn needed_run(&self) -> u32 {
        RUN << (3 * self.refusals.load(Relaxed).clamp(table().has_wasted.load(Relaxed).into(), 6))
    }

    /// Whether the next small write to a local file may be enough to buffer it.
    #[inline(always)]
    pub fn has_long_run(&self) -> bool {
        self.run.load(Relaxed) >= self.needed_run()
    }

    /// Counts a small write. Returns whether the run is now long and quick enough. Any is if it `is_urged`, given its last `company`.
    #[inline(always)]
    pub fn count_write(
        &self,
        offset: Option<u64>,
        len: usize,
        is_on_network: bool,
        is_urged: impl FnOnce(usize) -> bool,
    ) -> bool {
        let mut run = self.run.load(Relaxed);
        if self.refusals.load(Relaxed) >= NEVER {
            return false;
        }
        let (mut weight, mut is_strided) = (u32::from(len <= LARGEST_IN_A_ROW || is_on_network), false);
        // Writes that had no seek may lie between two that had one.
        let follows_known_offset = self.had_offset.load(Relaxed);
        self.had_offset.store(offset.is_some(), Relaxed);
        match offset.map(|offset| self.strides.follow(offset, len)) {
            None | Some(Step::Leap) => {}
            Some(Step::Same(step)) if step <= widest_stride(len) || is_on_network && step < 1 << 32 => {
                is_strided = step > len as u64;
                // Plain writes in strides leave small pages in the cache, which slow every later landing there.
                weight += if is_strided { 3 + (step / NEAR).min(RUN.into()) as u32 * 2 } else { 0 };
            }
            // No right is foreseen for strides that go down, so hosts would take turns and still land write by write.
            Some(Step::Same(step)) if is_on_network && step.wrapping_neg() > len as u64 => run = 0,
            Some(Step::Same(step) | Step::Other(step)) => {
                // A database writes whole pages here and there, also in rising order.
                let is_rising = !is_on_network && (len as u64) < NEAR && step <= FAR_AHEAD * len as u64;
                if step.wrapping_add(NEAR) > 2 * NEAR && !is_rising && follows_known_offset {
                    run = 0;
                }
            }
        }
        // Most files get no more than a few writes, and need no look at the clock.
        if run < 8 && run + weight >= 8 {
            self.run_began.store(monotonic_nanos(), Relaxed);
        }
        let needed = self.needed_run();
        let elapsed = || monotonic_nanos() - self.run_began.load(Relaxed);
        // There a few writes can cost more than a ring, and strides that hosts share always do.
        let is_costly = is_on_network
            && run >= needed / (RUN / RUN_ON_NETWORK)
            && (if is_strided { 0 } else { RING_NANOS }..u64::from(run) * SLOWEST_ON_NETWORK).contains(&elapsed());
        self.run.store(if run < needed && !is_costly { run + weight } else { 0 }, Relaxed);
        is_costly
            || run >= needed && elapsed() < u64::from(needed) * SLOWEST_NANOS
            || is_urged(self.company.load(Relaxed).into())
    }

    /// For the write that has just been counted.
    pub fn pattern(&self, offset: u64, len: usize) -> Pattern {
        Pattern { offset, len: len as u64, stride: self.strides.stride() }
    }

    /// Makes the next small write end a run.
    pub fn resume_run(&self) {
        self.run.store(RUN, Relaxed);
        self.run_began.store(monotonic_nanos(), Relaxed);
    }

    /// The next run must be longer.
    pub fn refuse(&self) {
        self.refuse_among(u16::MAX);
    }

    /// The same, unless the file gets more `lanes` than it has had with this one's: those that fill its gaps may only be late.
    pub fn refuse_among(&self, lanes: u16) {
        self.refusals.fetch_add(1, Relaxed);
        self.company.store(lanes, Relaxed);
    }

    /// Else a file's checkpoints, each with another writer first, would add up to keep all plain.
    pub fn forget_refusals(&self) {
        self.refusals.fetch_and(NEVER | SHUNNED, Relaxed);
        self.company.store(0, Relaxed);
    }

    pub fn refuse_for_good(&self) {
        self.refusals.fetch_or(NEVER, Relaxed);
    }

    pub fn note_shunned(&self) {
        self.refusals.fetch_or(SHUNNED, Release);
    }

    pub fn is_shunned(&self) -> bool {
        self.refusals.load(Acquire) & SHUNNED != 0
    }
}
