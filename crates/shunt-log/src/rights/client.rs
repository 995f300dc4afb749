//! A process's side of rights.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::{Errno, IoSlice, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags,
    SocketType,
};
use rustix::process::{Pid, Signal, kill_process};

use super::cache::{Cache, Known};
use super::table::bucket_of;
use super::{Answer, Ask, Grant, MAX_MESSAGE, Need, Parcel, Region, Request, Standing, Subject, Table, Want, Watch};
use crate::sys::{Fd, LockMode, Map, Stat, Tolerate, coarse_millis, crc32c, peer_of, sleep_millis, split, warn};
use crate::{Error, Result};

/// Bytes of the table that stand for locks. Keepers share the first, and each bucket has one after it.
const KEEPERS: u64 = 0;
const CALLS: u64 = 1;
/// Stands in for an inode.
const INTENTS: u64 = u64::MAX;
/// In milliseconds: how long a keeper may take to step in for an envoy that has ended,
/// and how long a read waits for a silent host's writes, which the file system may yet find dead.
const TAKEOVER: u64 = 10_000;
const DOUBT: u64 = 120_000;
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const TICKS_A_WAKING: u64 = 200;
const SEND_BUFFER: usize = 512 << 10;

pub struct Rights {
    map: Map,
    table: Vec<u8>,
    /// Other hosts go on without this one while this name is in the store.
    absence: Vec<u8>,
    cache: Cache,
    /// When the process last found that the host has no keeper, or 0.
    deserted_at: AtomicU64,
    /// The process has become a user who can reach neither the envoy nor the roll.
    is_barred: AtomicBool,
}

/// The envoy gives up no right to the file while this lives, for a second at most.
pub struct Permit<'a> {
    rights: &'a Rights,
    inode: u64,
    /// `None` where there are no rights to be had.
    granted: Option<(Grant, Known, OwnedFd)>,
}

impl Deref for Rights {
    type Target = Table;

    #[inline]
    fn deref(&self) -> &Table {
        self.map.get(0)
    }
}

fn open_table(path: &[u8], flags: OFlags) -> Result<Fd> {
    let flags = flags | OFlags::RDWR | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    Ok(Fd::new(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?))
}

impl Rights {
    /// The envoy listens at the table's path with this added.
    pub const SOCKET_SUFFIX: &str = ".socket";

    /// For a keeper: makes the table if need be. It counts as kept for as long as the result is open.
    pub fn keep_table(path: &[u8]) -> Result<OwnedFd> {
        for _ in crate::sys::ATTEMPTS {
            let file = open_table(path, OFlags::CREATE)?;
            file.lock(KEEPERS, LockMode::Shared)?;
            // The last keeper to leave removes it.
            if Stat::of(&file)?.links > 0 {
                rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
                return file.allocate(0, size_of::<Table>() as u64).map(|()| file.into_owned());
            }
        }
        Err(crate::sys::gave_up("joining the host's keepers"))
    }

    /// Lets go of what [`keep_table`](Self::keep_table) gave. The last keeper calls `remove`.
    pub fn leave_table(kept: OwnedFd, remove: impl FnOnce()) {
        let file = Fd::new(kept);
        file.unlock(KEEPERS);
        if file.try_lock(KEEPERS, LockMode::Exclusive) == Ok(true) && Stat::of(&file).is_ok_and(|it| it.links > 0) {
            remove();
        }
        file.unlock(KEEPERS);
    }

    /// A forked child inherits the result.
    pub fn open(table: &[u8], absence: &[u8]) -> Result<Arc<Self>> {
        let file = open_table(table, OFlags::empty())?;
        let stat = Stat::of(&file)?;
        if stat.size < size_of::<Table>() as u64 || stat.uid != rustix::process::geteuid().as_raw() {
            return Err(Errno::ACCESS.into());
        }
        let (map, cache) = (Map::inherited(&file, 0, size_of::<Table>(), false)?, Cache::new());
        let (deserted_at, is_barred) = Default::default();
        Ok(Arc::new(Self { map, table: table.into(), absence: absence.into(), cache, deserted_at, is_barred }))
    }

    /// From now on the process leaves all to the kernel, as those of a stranded host do.
    pub fn bar(&self) {
        self.is_barred.store(true, Relaxed);
    }

    #[inline]
    pub fn standing(&self) -> Standing {
        if self.is_barred.load(Relaxed) { Standing::Stranded } else { Table::standing(self) }
    }

    /// Whether the table knows of every file that must be watched. No system call is made.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.is_free_unless(false)
    }

    /// Whether it is sure that no plain file is watched in this way.
    #[inline]
    pub fn are_all_free(&self, watch: Watch) -> bool {
        self.is_free_unless(self.is_any_watched(watch))
    }

    /// The same for one file.
    #[inline]
    pub fn is_free(&self, inode: u64, watch: Watch) -> bool {
        self.is_free_unless(self.is_watched(inode, watch))
    }

    #[inline]
    fn is_free_unless(&self, is_watched: bool) -> bool {
        match self.standing() {
            Standing::In => !is_watched && self.is_leased(),
            standing => standing == Standing::Stranded,
        }
    }

    /// Whether the process knows that its host has what it wants. No system call is made.
    #[inline]
    pub fn holds(&self, inode: u64, want: Want) -> bool {
        let holds =
            self.cache.get(inode).is_some_and(|known| known.serves(want) && known.recalls == self.recalls(inode))
                && self.standing() == Standing::In
                && self.is_leased();
        if holds {
            self.count_use(inode);
        }
        holds
    }

    /// Whether other hosts have gone on without this one.
    pub fn is_absent(&self) -> Result<bool> {
        if self.is_leased() || self.is_barred.load(Relaxed) {
            return Ok(false);
        }
        let (now, (directory, name)) = (coarse_millis(), split(&self.absence));
        // Opening the directory makes NFS forget which names it lacks.
        let look = rustix::fs::open(directory, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .and_then(|directory| Stat::at(directory, name, AtFlags::SYMLINK_NOFOLLOW));
        let is_absent = look.tolerate(Errno::NOENT).tolerate(Errno::STALE)?.flatten().is_some();
        if !is_absent && self.has_keeper()? {
            self.lease_from(now);
        }
        Ok(is_absent)
    }

    /// Makes the next [`is_absent`](Self::is_absent) look at the store.
    pub fn end_lease(&self) {
        self.lease_from(0);
    }

    fn has_keeper(&self) -> Result<bool> {
        let table = open_table(&self.table, OFlags::empty()).tolerate(Errno::NOENT).tolerate(Errno::ACCESS)?;
        table.flatten().map_or(Ok(false), |table| table.is_locked(KEEPERS))
    }

    /// Returns once the envoy knows of the other hosts, with its words on that. `None` if the host has no keeper.
    pub fn attend(&self) -> Result<Option<String>> {
        Ok(self.exchange(&Request::Attend, None)?.and_then(|(answer, _)| match answer {
            Answer::State(state) => Some(state),
            _ => None,
        }))
    }

    /// Brings the table up to date: it waits for the envoy, or renews the lease, if need be.
    pub fn settle(&self) -> Result<()> {
        if self.standing() == Standing::Out || self.is_absent()? { self.attend().map(drop) } else { Ok(()) }
    }

    /// Whether an empty file may be a placeholder that another host is about to write. No system call is made.
    #[inline]
    pub fn may_meet_intents(&self) -> bool {
        self.standing() != Standing::In || !self.is_free(INTENTS, Watch::Pending)
    }

    /// Makes that true on all hosts.
    pub(crate) fn announce_intents(&self) -> Result<()> {
        // Any right to write is announced, and this byte is nobody else's.
        let want = Want::only(Need::Part { offset: u64::from(crc32c(&self.absence)) << 8, len: 1 });
        if self.holds(INTENTS, want) {
            Ok(())
        } else {
            self.acquire(INTENTS, want, Subject::default(), None, None).map(|permit| permit.remember())
        }
    }

    /// Gets what the process wants, unless it [`holds`](Self::holds) that. The caller has the permit remembered.
    /// The envoy renews the kernel's view of a plain `file`, whatever its name is by now.
    /// The caller may have `foreseen` where its next writes go.
    pub fn acquire(
        &self,
        inode: u64,
        want: Want,
        subject: Subject,
        file: Option<BorrowedFd<'_>>,
        foreseen: Option<Region>,
    ) -> Result<Permit<'_>> {
        let mut known = self.cache.get(inode).unwrap_or(Known::NOTHING);
        let (need, wish) = known.wish(want.need, foreseen);
        let ask = Request::Ask(Ask { inode, want: Want { need, ..want }, wish, subject });
        let granted =
            match (self.standing() != Standing::Stranded).then(|| self.exchange(&ask, file)).transpose()?.flatten() {
                Some((Answer::Granted(grant), socket)) => Some((grant.clone(), known.with(&grant), socket)),
                _ => None,
            };
        Ok(Permit { rights: self, inode, granted })
    }

    /// The same for a read, which cannot do without a silent host's writes.
    pub fn acquire_to_read(&self, inode: u64, subject: &Subject, file: Option<BorrowedFd<'_>>) -> Result<Permit<'_>> {
        let (deadline, mut has_said) = (coarse_millis() + DOUBT, false);
        loop {
            let permit = self.acquire(inode, Want::LOOK, subject.clone(), file, None)?;
            let Some(host) = permit.doubt() else { return Ok(permit) };
            if coarse_millis() >= deadline {
                let advice = format_args!("if it is dead, run `SHUNT_HOST={host} shunt check --repair` on the store");
                return Err(Error::explained(
                    Errno::IO,
                    format_args!("host {host} has writes to it, and is silent; {advice}"),
                ));
            }
            if !core::mem::replace(&mut has_said, true) {
                warn(format_args!("a read is waiting for host {host}, which has writes to its file and is silent"));
            }
            drop(permit);
            sleep_millis(100);
        }
    }

    /// Has the parcel joined with other writers' and landed. Any other answer leaves that to the caller.
    /// It calls `tick` often while it waits.
    pub(crate) fn gather(&self, parcel: Parcel<'_>, tick: &dyn Fn()) -> Answer {
        let is_fit = self.standing() == Standing::In && parcel.data.len() <= MAX_MESSAGE / 4 * 3;
        let exchange = || wait_for_answer(&self.send(&Request::Land(parcel), None)?, tick);
        is_fit.then(exchange).and_then(Result::ok).unwrap_or(Answer::Declined)
    }

    /// While the result is open, the envoy gives up no right to the file: a call that needs one is under way.
    /// The envoy itself takes it `is_alone`, to wait for such calls.
    pub fn hold_calls(&self, inode: u64, is_alone: bool) -> Result<OwnedFd> {
        let (table, mode) =
            (open_table(&self.table, OFlags::empty())?, if is_alone { LockMode::Exclusive } else { LockMode::Shared });
        table.lock(CALLS + bucket_of(inode) as u64, mode).map(|()| table.into_owned())
    }

    /// `None` if the host has no keeper.
    fn exchange(&self, request: &Request<'_>, file: Option<BorrowedFd<'_>>) -> Result<Option<(Answer, OwnedFd)>> {
        let deserted_at = self.deserted_at.load(Relaxed);
        let mut waits = 0..if deserted_at == 0 { TAKEOVER / 2 } else { 0 };
        loop {
            match self.send(request, file).and_then(|socket| Ok((wait_for_answer(&socket, &|| {})?, socket))) {
                Err(Error::Os(Errno::MFILE)) => return Err(Errno::MFILE.into()),
                Err(_) if waits.next().is_some() && self.has_keeper()? => sleep_millis(2),
                Err(_) => break,
                Ok(answered) => {
                    self.deserted_at.store(0, Relaxed);
                    return Ok(Some(answered));
                }
            }
        }
        if self.deserted_at.swap(coarse_millis(), Relaxed) == 0 {
            warn(format_args!("this host has no keeper any more, so its files stay plain"));
        }
        Ok(None)
    }

    /// Returns the socket on which the answer will come.
    fn send(&self, request: &Request<'_>, file: Option<BorrowedFd<'_>>) -> Result<OwnedFd> {
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let address = SocketAddrUnix::new([&self.table[..], Self::SOCKET_SUFFIX.as_bytes()].concat())?;
        retry_on_intr(|| rustix::net::connect(&socket, &address))?;
        let (head, tail) = request.encode();
        if !tail.is_empty() {
            let _ = rustix::net::sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER);
        }
        let head = [&((head.len() + tail.len()) as u32).to_le_bytes()[..], &head].concat();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            attached.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        for mut part in [&head[..], tail] {
            while !part.is_empty() {
                let send = || rustix::net::sendmsg(&socket, &[IoSlice::new(part)], &mut attached, SendFlags::NOSIGNAL);
                part = &part[retry_on_intr(send)?..];
                attached.clear();
            }
        }
        Ok(socket)
    }
}

fn wait_for_answer(socket: &OwnedFd, tick: &dyn Fn()) -> Result<Answer> {
    for ticks in (1u64..).take_while(|_| poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&TICK)) == Ok(0)) {
        tick();
        if ticks.is_multiple_of(TICKS_A_WAKING) {
            // The envoy may be the keeper of another job, which has been suspended. Its programs stay so.
            let envoy = peer_of(socket.as_fd()).ok().and_then(|envoy| Pid::from_raw(envoy.pid));
            let _ = envoy.map(|envoy| kill_process(envoy, Signal::CONT));
        }
    }
    tick();
    receive(socket)
}

fn receive(socket: &OwnedFd) -> Result<Answer> {
    let take = |len: usize| {
        let (mut bytes, mut done) = (vec![0; len.min(MAX_MESSAGE)], 0);
        while done < bytes.len() {
            match retry_on_intr(|| rustix::net::recv(socket, &mut bytes[done..], RecvFlags::empty()))? {
                (0, _) => return Err(Errno::CONNRESET),
                (count, _) => done += count,
            }
        }
        Ok(bytes)
    };
    let len = take(4)?.iter().rfold(0, |len, &byte| len << 8 | usize::from(byte));
    Ok(Answer::decode(&take(len)?).ok_or(Errno::PROTO)?)
}

impl Permit<'_> {
    /// From now on the process [`holds`](Rights::holds) what was granted. A file in doubt must be asked for each time.
    pub fn remember(&self) {
        if let Some((_, known, _)) = self.granted.as_ref().filter(|_| self.doubt().is_none()) {
            self.rights.cache.set(self.inode, *known);
        }
    }

    /// Whether the call may go on. Where no write may be kept pending, any may.
    pub fn allows(&self, want: Want) -> bool {
        let is_current = |known: &Known| known.recalls == self.rights.recalls(self.inode);
        self.granted.as_ref().map_or(!want.to_buffer, |(_, known, _)| known.serves(want) && is_current(known))
    }

    /// Whether writes may stay pending after the call.
    pub fn is_lasting(&self) -> bool {
        self.granted.is_some() && self.doubt().is_none()
    }

    pub fn has_absent(&self) -> bool {
        self.granted.as_ref().is_none_or(|(grant, ..)| grant.has_absent)
    }

    /// A silent host that may have writes to the file.
    pub fn doubt(&self) -> Option<&str> {
        self.granted.as_ref().map(|(grant, ..)| &*grant.doubt).filter(|host| !host.is_empty())
    }
}
