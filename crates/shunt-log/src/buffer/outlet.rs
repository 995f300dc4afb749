//! Putting writes in their file, in as few calls as their pattern allows.

use alloc::vec;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Release;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{FallocateFlags, OFlags};
use rustix::io::{Errno, IoSlice, ReadWriteFlags, retry_on_intr};
use rustix_futex_sync::OnceLock;

use super::remains::resume_at;
use super::runs::{Run, join};
use crate::format::board::BLOCK;
use crate::format::record::Record;
use crate::rights::{Answer, Parcel, Rights};
use crate::sys::{
    Call, Fd, HUGE_PAGE, Stat, Time, Window, below, environment, path_of, read_full, reopen, reopen_as_owner,
    write_full,
};
use crate::{Error, Result};

/// A mapping pays from this many writes on, and huge pages from this span on.
const FEWEST_TO_MAP: usize = 8;
/// Among small pages, a call takes a run this long sooner than a mapping does.
pub const LARGE_RUN: usize = 4 << 10;
const SMALLEST_SPAN: u64 = 64 << 10;
const HUGE_SPAN: u64 = 512 << 10;
/// A mapping counts as the writer's memory.
const LARGEST_SPAN: u64 = 4 << 20;
/// Fewer writers land sooner side by side. For more, their rounds judge whether buffering pays: some laps
/// always land in parts, and a writer that went plain for that would slow all the others down.
pub const SMALLEST_CROWD: u64 = 12;
/// Until a file takes this much disk, so many times its writers are expected. After that, a wrong guess would cost too much.
const YOUNG_FILE: u64 = 16 << 20;
const LATECOMERS: u64 = 3;
const LARGEST_TO_GATHER: usize = 256 << 10;
/// How much others may have appended while a killed lander was about to.
const SEARCH_LEN: usize = 1 << 20;

/// The file that writes land in. `base` may be any descriptor on it.
pub struct Outlet<'a> {
    pub base: BorrowedFd<'a>,
    flags: OFlags,
    reopened: &'a Reopened,
    hosts: Option<Hosts<'a>>,
    /// The writers that fill the gaps may still be at work.
    is_patient: bool,
    is_in_step: bool,
    /// The file is not opened again merely for speed.
    is_discreet: bool,
    /// What other hosts have written since, in the order of its starts. It must stay as it is.
    spared: &'a [Range<u64>],
    /// Work for the time in which other hosts land the writes.
    meanwhile: Option<&'a dyn Fn()>,
}

/// For a store that hosts share.
#[derive(Clone, Copy)]
pub struct Hosts<'a> {
    pub root: &'a [u8],
    pub rights: Option<&'a Rights>,
}

/// Other hosts have gone on without this one, so nothing lands until its envoy has seen what they did.
pub const ABSENT: Error = Error::Os(Errno::HOSTDOWN);

/// A descriptor to read and write, for when the base will not do.
#[derive(Default)]
pub struct Reopened(OnceLock<Fd>);

impl Reopened {
    pub fn is_open(&self) -> bool {
        self.0.get().is_some()
    }

    pub fn is_on(&self, file: &Stat) -> bool {
        self.0.get().is_some_and(|fd| Stat::of(fd).is_ok_and(|stat| stat.is_same_file(file)))
    }

    /// If it `is_needed`, and not merely faster, the file's owner may change its mode for the moment.
    fn get(&self, base: BorrowedFd<'_>, is_needed: bool) -> Result<BorrowedFd<'_>> {
        if self.0.get().is_none() {
            let opened = if is_needed { reopen_as_owner(base, OFlags::RDWR) } else { reopen(base, OFlags::RDWR) }?;
            self.0.set(Fd::new(opened).keep()).unwrap_or_else(|second| environment().close(second.into_owned()));
        }
        Ok(self.0.get().expect("it has just been set").as_fd())
    }
}

impl Drop for Reopened {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|fd| environment().close(fd.into_owned()));
    }
}

impl<'a> Outlet<'a> {
    pub fn new(base: BorrowedFd<'a>, reopened: &'a Reopened, hosts: Option<Hosts<'a>>) -> Result<Self> {
        let flags = rustix::fs::fcntl_getfl(base)?;
        let (is_patient, is_in_step, is_discreet, spared, meanwhile) = Default::default();
        Ok(Self { base, flags, reopened, hosts, is_patient, is_in_step, is_discreet, spared, meanwhile })
    }

    pub fn discreet(self, is_discreet: bool) -> Self {
        Self { is_discreet, ..self }
    }

    pub fn patient(self, is_in_step: bool) -> Self {
        Self { is_patient: true, is_in_step, ..self }
    }

    pub fn sparing(self, spared: &'a [Range<u64>]) -> Self {
        Self { spared, ..self }
    }

    pub fn doing(&self, meanwhile: &'a dyn Fn()) -> Self {
        Self { meanwhile: Some(meanwhile), ..*self }
    }

    pub fn check_leave(&self) -> Result<()> {
        let is_absent = self.hosts.and_then(|hosts| hosts.rights).map_or(Ok(false), Rights::is_absent)?;
        if is_absent { Err(ABSENT) } else { Ok(()) }
    }

    /// The base, if it has none of the `unfit` flags and has one of the access modes; or else a new descriptor.
    fn open(&self, unfit: OFlags, access: OFlags) -> Result<BorrowedFd<'_>> {
        if !self.flags.intersects(unfit | OFlags::DIRECT | OFlags::PATH) && self.flags.intersects(access) {
            return Ok(self.base);
        }
        let is_needed = access.contains(OFlags::WRONLY);
        if is_needed || !self.is_discreet { self.reopened.get(self.base, is_needed) } else { Err(Errno::AGAIN.into()) }
    }

    fn to_write(&self, unfit: OFlags) -> Result<BorrowedFd<'_>> {
        self.open(unfit, OFlags::WRONLY | OFlags::RDWR)
    }

    pub fn to_read(&self) -> Result<BorrowedFd<'_>> {
        self.reopened.get(self.base, true)
    }

    pub fn append(&self, mut data: &[u8]) -> Result<()> {
        let file = self.to_write(OFlags::empty())?;
        while !data.is_empty() {
            self.check_leave()?;
            environment().before(Call::Write, file)?;
            // With an offset, the descriptor's position stays.
            let append = || match rustix::io::pwritev2(file, &[IoSlice::new(data)], 0, ReadWriteFlags::APPEND) {
                // Linux before 4.16 lacks this, as do emulators and some sandboxes.
                Err(Errno::NOSYS | Errno::OPNOTSUPP) => {
                    rustix::io::write(reopen_as_owner(file, OFlags::WRONLY | OFlags::APPEND)?, data)
                }
                outcome => outcome,
            };
            match retry_on_intr(append)? {
                0 => return Err(Errno::IO.into()),
                count => data = &data[count..],
            }
        }
        Ok(())
    }

    /// Where to go on with the `data` of `records`, whose append began when the file was `from` bytes long.
    pub fn appended(&self, from: u64, records: &[Record], data: &[u8]) -> Result<usize> {
        let mut found = vec![0; data.len() + SEARCH_LEN];
        let len = read_full(self.to_read()?, &mut found, from)?;
        let ends = records.iter().scan(0, |end, record| {
            *end += record.len as usize;
            Some(*end)
        });
        Ok(resume_at(data, &ends.collect::<Vec<_>>(), &found[..len], from))
    }

    /// Writes what `records` leave, the later over the earlier. Their bytes lie one after another in `data`. Returns how many calls that took.
    ///
    /// A mapping allocates the gaps between writes too. So it is only for gaps that take no block of their
    /// own, that are allocated already, or that the file's other `writers` are likely to fill.
    /// The file may grow to `size`, which a write that follows these has given it.
    ///
    /// `busy_at` follows the work, so that a recovery can tell its changes from those made after a kill.
    pub fn put(
        &self,
        records: impl ExactSizeIterator<Item = Record>,
        data: &[u8],
        writers: u64,
        size: Option<u64>,
        busy_at: &AtomicU64,
    ) -> Result<usize> {
        let progress = || busy_at.store(Time::now().0, Release);
        progress();
        let (runs, data) = join(records, data);
        if let Some(hosts) = self.hosts {
            return self.put_exactly(hosts, &runs, &data, writers, &progress);
        }
        let stat = (runs.len() >= FEWEST_TO_MAP).then(|| Stat::of(self.base)).transpose()?;
        let allocated = stat.filter(|stat| stat.blocks * 512 >= stat.size).map_or(0, |stat| stat.size);
        // Wide gaps between a few of the runs, as between the blocks of a 3-D array, are judged against all of them.
        let span = runs.first().zip(runs.last()).map_or(0, |(first, last)| last.end() - first.offset);
        let is_young = writers > 1 && stat.is_some_and(|stat| stat.blocks * 512 < YOUNG_FILE);
        let expected = if is_young { LATECOMERS * writers } else { writers };
        let fills = |span: u64| others_may_fill(span.saturating_sub(data.len() as u64), data.len() as u64, expected);
        let (is_dense, fills_huge_page) =
            (span <= LARGEST_SPAN && fills(span), size.is_some() && fills(span.max(HUGE_PAGE)));
        let is_near = |left: Run, right: Run| {
            // Where the gaps have their blocks already, it only matters that they are not too wide to map.
            let writers = if right.end() <= allocated { LATECOMERS * writers.max(2) } else { expected };
            is_dense || others_may_fill(right.offset - left.end(), left.len as u64, writers)
        };
        let (mut runs, mut data, mut calls) = (&runs[..], &data[..], 0);
        while let [first, ..] = *runs {
            let fits = |pair: &&[Run]| is_near(pair[0], pair[1]) && pair[1].end() - first.offset <= LARGEST_SPAN;
            let group = runs.split_off(..=runs.windows(2).take_while(fits).count()).expect("there are so many");
            let mut bytes = data.split_off(..group.iter().map(|run| run.len).sum()).expect("each run has its bytes");
            // Its writer stays buffered, to meet the one that has gone ahead.
            let is_behind = fills_huge_page
                && first.len >= LARGE_RUN
                && Window::is_in_pieces(self.base, group[group.len() / 2].offset);
            if !is_behind && self.put_mapped(group, bytes, size.filter(|_| runs.is_empty()), fills_huge_page, progress)
            {
                // Unless the writers take their file a huge page at a time, each small one takes a fault, as slow as a write.
                let pages = (group[group.len() - 1].end() - first.offset) / BLOCK;
                calls += if size.is_some() || self.is_patient && writers >= SMALLEST_CROWD {
                    1
                } else {
                    group.len().min(pages as usize)
                };
                continue;
            }
            for run in group {
                let part = bytes.split_off(..run.len).expect("each run has its bytes");
                write_full(self.to_write(OFlags::APPEND)?, &[part], run.offset)?;
                progress();
            }
            calls += if is_behind { 1 } else { group.len() };
        }
        Ok(calls)
    }

    /// Writes no byte but those of `runs`, which ascend. Small ones go to the hosts that join them with other writers'.
    fn put_exactly(
        &self,
        hosts: Hosts<'_>,
        runs: &[Run],
        mut data: &[u8],
        writers: u64,
        progress: &dyn Fn(),
    ) -> Result<usize> {
        let is_worth_gathering =
            runs.len() >= Parcel::FEWEST_RUNS && self.spared.is_empty() && data.len() / runs.len() <= LARGEST_TO_GATHER;
        let mut calls = runs.len();
        if let Some(rights) = hosts.rights.filter(|_| is_worth_gathering) {
            let (stat, path) = (Stat::cached(self.base)?, path_of(self.base)?);
            let parcel = Parcel {
                inode: stat.identity.inode,
                path: below(hosts.root, &path).unwrap_or_default(),
                stripe: stat.block_size.into(),
                is_patient: self.is_patient,
                is_in_step: self.is_in_step,
                has_company: writers > 1,
                runs: runs.iter().map(|run| (run.offset, run.len as u64)).collect(),
                data,
            };
            let meanwhile = Cell::new(self.meanwhile);
            let tick = || meanwhile.take().into_iter().chain([progress]).for_each(|work| work());
            match self.check_leave().map(|()| rights.gather(parcel, &tick))? {
                Answer::Landed(calls) => return Ok(calls as usize),
                // They are no reason to stop buffering.
                Answer::Apart => calls = 0,
                _ => {}
            }
        }
        for run in runs {
            let (file, part) =
                (self.to_write(OFlags::APPEND)?, data.split_off(..run.len).expect("each run has its bytes"));
            let mut from = run.offset;
            let spared = self.spared.iter().filter(|it| it.start < run.end() && run.offset < it.end).cloned();
            for gap in spared.chain(core::iter::once(run.end()..run.end())) {
                if from < gap.start {
                    let bytes = &part[(from - run.offset) as usize..(gap.start - run.offset) as usize];
                    self.check_leave().and_then(|()| write_full(file, &[bytes], from))?;
                    progress();
                }
                from = from.max(gap.end);
            }
        }
        Ok(calls)
    }

    /// After a failure, ordinary writes do the work and tell the cause.
    fn put_mapped(
        &self,
        runs: &[Run],
        data: &[u8],
        size: Option<u64>,
        fills_huge_page: bool,
        progress: impl Fn(),
    ) -> bool {
        let span = runs[0].offset..runs[runs.len() - 1].end();
        let are_blocks = || runs.iter().all(|run| (run.offset | run.len as u64).is_multiple_of(BLOCK));
        let from = if fills_huge_page { span.start / HUGE_PAGE * HUGE_PAGE } else { span.start };
        let end = size.unwrap_or(0).max(span.end);
        let window = from..if fills_huge_page { end } else { span.end };
        let map = || self.window(window.clone(), end, are_blocks()).inspect(|_| progress());
        runs.len() >= FEWEST_TO_MAP
            && window.end - window.start >= SMALLEST_SPAN
            && map().is_ok_and(|window| window.fill(runs.iter().map(|run| (run.offset, run.len)), data, &progress))
    }

    /// Allocates the file from the start of `span` to `size`, and maps `span`.
    pub fn window(&self, span: Range<u64>, size: u64, are_blocks: bool) -> Result<Window> {
        let file = self.open(OFlags::empty(), OFlags::RDWR)?;
        // An ordinary write of whole blocks needs none of their old bytes.
        if are_blocks && Window::would_read(file, span.clone()) {
            return Err(Errno::AGAIN.into());
        }
        environment().before(Call::Allocate, file)?;
        // Unlike `ftruncate`, this never cuts off what another writer has added. It also sets the time, and tells inotify.
        rustix::fs::fallocate(file, FallocateFlags::empty(), span.start, size - span.start)?;
        Window::open(file, span.clone(), span.end - span.start >= HUGE_SPAN)
    }
}

/// Whether the gap after a write of `len` bytes takes no block of its own, or is about as long as the other writers' writes.
pub fn others_may_fill(gap: u64, len: u64, writers: u64) -> bool {
    gap < BLOCK + writers.saturating_sub(1) * (len + len / 4)
}
