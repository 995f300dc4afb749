//! A logged file, as one process has it attached. Its operations fail with
//! [`Error::OVERTAKEN`] once it is being flattened, and have then done nothing that cannot be done again.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;

use super::base::{Attributes, Base};
use super::neighbours::recover_the_dead;
use super::pending::{Pending, attach};
use super::permission::{self, Permission};
use super::reader::Reader;
use super::write::{Gate, Writer, slots};
use super::{compact, freeing, mapping};
use crate::format::control::notice;
use crate::format::item::Change;
use crate::format::placeholder::FileId;
use crate::layout::{Area, LOCAL_HOST, PROVISIONAL, Position, Snapshot};
use crate::order::{Chain, Control, Effect, Target};
use crate::rights::Need;
use crate::sys::{ATTEMPTS, Stat, Time, Tolerate, gave_up};
use crate::{Error, Result};

/// Linux moves no more than this in one call.
const MAX_WRITE: usize = 0x7fff_f000;

#[inline(always)]
fn need_for(target: Target<'_>, offset: u64, len: u64) -> Need {
    if matches!(target, Target::End(_)) { Need::Whole } else { Need::Part { offset, len } }
}

pub struct LoggedFile {
    pub base: Base,
    pub writer: Writer,
    pub reader: Reader,
    /// It is counted among the files that have descriptors open.
    pub is_recent: AtomicBool,
    /// Last, so that the control file is closed by its turn.
    reaper: Reaper,
}

/// Frees an unlinked file when it is dropped, if no descriptor is left. Otherwise the keeper does.
struct Reaper(Option<(Arc<Area>, FileId)>);

impl Drop for Reaper {
    fn drop(&mut self) {
        self.0.iter().for_each(|(area, id)| _ = freeing::reap(area, *id));
    }
}

impl Drop for LoggedFile {
    fn drop(&mut self) {
        compact::if_fragmented(&self.reader);
        // What could not be drained stays in its ring, where readers and the keeper find it.
        let _ = self.pending().detach(&|| compact::before_leaving(&self.reader));
        let control = self.control();
        if self.base.stat.is_none()
            && self.pending().chain().is_none()
            && let Ok(fd) = control.fd()
            && Stat::of(&*fd).is_ok_and(|stat| stat.links == 0)
        {
            let _ = freeing::remove_logs(&control.host, control.id(), &fd);
        }
        let is_doomed = self.base.stat.is_some() && self.control().has_notice(notice::DOOMED);
        self.reaper.0 = is_doomed.then(|| (self.control().area.clone(), self.control().id()));
    }
}

impl LoggedFile {
    fn new(pending: Pending, base: Option<&Stat>) -> Self {
        let writer = Writer::new(&pending.control, &pending.lanes, base.map_or(Time(0), |stat| stat.changed));
        let base = Base::new(base.copied(), pending.control.label.placeholder);
        Self { base, writer, reader: Reader::new(pending), is_recent: false.into(), reaper: Reaper(None) }
    }

    /// Makes the logs of a new file, whose placeholder has no name yet.
    pub fn create(area: &Arc<Area>, id: FileId, base: &Stat) -> Result<Self> {
        if area.root.is_shared() {
            return Chain::create(area, id, base.identity).and_then(|()| Self::attach(area, id, Some(base)));
        }
        let file = Self::new(attach::create(area, id, base.identity)?, Some(base));
        file.base.is_new.store(true, Release);
        Ok(file)
    }

    pub fn attach(area: &Arc<Area>, id: FileId, base: Option<&Stat>) -> Result<Self> {
        let shared = |chain| Ok(Self::new(attach::shared(area, &area.host(true)?, &Arc::new(chain), id)?, base));
        if let Some(chain) = if area.root.is_network { Chain::open(area, id)? } else { None }
            && chain.is_complete(area)?
        {
            return shared(chain);
        }
        let local = || attach::local(area, id, base.map(|stat| stat.identity), false).tolerate(Errno::NOENT);
        match if area.has_host(LOCAL_HOST) { local()? } else { None }.map(|pending| Self::new(pending, base)) {
            Some(file) if area.root.is_network && area.is_writable && !file.control().is_gone() => {
                shared(file.pending().publisher.hand_over()?)
            }
            Some(file) if !file.control().has_notice(notice::SUPERSEDED) => file.refuse_stale_duplicate(),
            _ => shared(
                Chain::open(area, id)?
                    .ok_or_else(|| Error::damaged(format_args!("the logs are missing: .shunt has no {id}")))?,
            ),
        }
    }

    /// Rebuilds a one-host file's control words from its logs, or publishes what dead hosts left.
    pub fn repair(area: &Arc<Area>, id: FileId, base: &Stat) -> Result<()> {
        match Self::attach(area, id, Some(base)) {
            Err(Error::Damaged(_)) => {
                attach::local(area, id, Some(base.identity), true).map(|pending| drop(Self::new(pending, None)))
            }
            file => file.and_then(|file| recover_the_dead(file.pending(), true).and_then(|()| file.reader.refresh())),
        }
    }

    /// A copy of a placeholder cannot give the bytes that its original had at the time.
    fn refuse_stale_duplicate(self) -> Result<Self> {
        let (control, words) = (self.control(), self.control().words());
        let changed = words.modified.load(Acquire).max(words.shown.load(Acquire));
        let is_stale =
            self.base.is_duplicate && self.base.stat.is_some_and(|copy| (1..changed).contains(&copy.identity.birth));
        if is_stale && Stat::of(&*control.fd()?)?.identity.matches(control.label.own) {
            return Err(Error::damaged(
                "this is a placeholder that was copied outside Shunt, and its original has changed since",
            ));
        }
        Ok(self)
    }

    #[inline]
    pub fn pending(&self) -> &Pending {
        &self.reader.pending
    }

    #[inline]
    pub fn control(&self) -> &Control {
        &self.reader.pending.control
    }

    /// Before a call that depends on what other hosts have written. Unless it `reads` bytes, it does without a silent one.
    pub fn look(&self, reads: bool) -> Result<()> {
        Permission::new(&self.reader).obtain(Need::Look, reads)
    }

    pub fn size(&self) -> Result<u64> {
        self.look(false).and_then(|()| self.reader.size())
    }

    /// Reads without a system call, a lock or an allocation, or returns false.
    #[inline]
    pub fn try_read(&self, offset: u64, buffer: &mut [u8]) -> bool {
        permission::is_held(self.control(), Need::Look) && self.reader.try_read(offset, buffer)
    }

    /// The same for a write.
    #[inline(always)]
    pub fn try_write(&self, target: Target<'_>, parts: &[&[u8]]) -> bool {
        let len = || parts.iter().map(|part| part.len() as u64).sum();
        let allows = |offset| {
            !self.control().host.is_shared || permission::is_held(self.control(), need_for(target, offset, len()))
        };
        self.writer.try_write(target, parts, allows)
    }

    pub fn attributes(&self) -> Result<Attributes> {
        let (size, control, words) = (self.size()?, self.control(), self.control().words());
        let staged = control.rows().filter(|(_, row)| row.slot.has_staged_records()).count() as u64;
        let stored = words.logged.load(Acquire) + staged * u64::from(control.label.ring_bytes);
        Ok(Attributes::new(size, stored, words.modified.load(Acquire), words.notices.load(Acquire)))
    }

    /// Writes all of `parts`, one after another, or nothing. Returns the offset.
    pub fn write(&self, target: Target<'_>, parts: &[&[u8]]) -> Result<u64> {
        let len = match parts.iter().map(|part| part.len()).sum() {
            0 => return Ok(0),
            len @ ..=MAX_WRITE => len as u32,
            _ => return Err(Errno::INVAL.into()),
        };
        mapping::expect_update(self.control())?;
        let offset = self.change(
            target,
            |offset| need_for(target, offset, len.into()),
            |gate| self.writer.write(target, parts, len, gate),
        )?;
        mapping::update(&self.reader, offset..offset + u64::from(len))
            .map_err(|error| error.during("updating its mappings"))?;
        compact::after_writing(&self.reader);
        Ok(offset)
    }

    pub fn truncate(&self, size: u64) -> Result<()> {
        let area = &self.control().area;
        // Ranks that all open with O_TRUNC have nothing to tell each other.
        let is_empty = || self.size() == Ok(0) && self.reader.refresh().and_then(|()| self.reader.size()) == Ok(0);
        if size == 0 && is_empty() {
            return area.note_written(self.control().id()).map(|()| self.writer.touch());
        }
        area.with_reserve(|| self.note(Effect::Truncate { size }, Change::Truncate { size }))?;
        area.with_reserve(|| self.pending().publisher.publish_now())?;
        mapping::update(&self.reader, 0..0).map(|()| compact::after_shrinking(&self.reader))
    }

    /// Makes the file at least `size` long.
    pub fn grow(&self, size: u64) -> Result<()> {
        self.note(Effect::Write { len: size }, Change::Grow { size }).and_then(|()| mapping::update(&self.reader, 0..0))
    }

    /// Makes a range read as zeros, and leaves the size.
    pub fn punch_hole(&self, Range { start, end }: Range<u64>) -> Result<()> {
        let end = end.min(self.size()?);
        if start >= end {
            return Ok(());
        }
        self.note(Effect::KeepSize, Change::Hole { start, end })?;
        mapping::update(&self.reader, start..end).map(|()| compact::after_punching(self.control(), end - start))
    }

    fn note(&self, effect: Effect, change: Change) -> Result<()> {
        self.change(Target::At(0), |_| Need::Whole, |gate| self.writer.note(effect, &change, gate))
    }

    /// Runs `commit` for a change at `target`, which has this `need` at an offset.
    fn change<T>(
        &self,
        target: Target<'_>,
        need: impl Fn(u64) -> Need,
        commit: impl FnOnce(&Gate<'_>) -> Result<T>,
    ) -> Result<T> {
        let permission = Permission::new(&self.reader);
        let ready = || self.ready_for(target, &|offset| permission.obtain(need(offset), false));
        let outcome = commit(&Gate { ready: &ready, allows: &|offset| permission.allows(need(offset)) })?;
        permission.settle().map(|()| outcome)
    }

    /// Waits or works until the head would take a change at `target`, and returns its flags.
    fn ready_for(&self, target: Target<'_>, obtain_right: &dyn Fn(u64) -> Result<()>) -> Result<u64> {
        if self.base.is_duplicate {
            return Err(Error::explained(
                Errno::PERM,
                "this placeholder was copied outside Shunt; `shunt flatten` it before writing",
            ));
        }
        self.pending().members.join()?;
        if self.control().rights().is_some() {
            obtain_right(match target {
                Target::At(offset) => offset,
                Target::Current(position) => self.tell(position)?.offset,
                Target::End(_) => 0,
            })?;
        }
        // The end of the file lies beyond what dead hosts wrote.
        if matches!(target, Target::End(_)) {
            self.reader.call_roll_if_due()?;
        }
        match target {
            Target::Current(position) if position.snapshot().is_none_or(|now| now.offset & PROVISIONAL != 0) => {
                self.tell(position).map(drop)
            }
            Target::End(Some(position)) if position.snapshot().is_none() => self.tell(position).map(drop),
            _ => Ok(()),
        }?;
        Ok(self.pending().publisher.writable_head(self.writer.append_flag(target))?.flags())
    }

    /// The position, after any write that moved it, and with a real offset.
    pub fn tell(&self, position: &Position) -> Result<Snapshot> {
        for _ in ATTEMPTS {
            if self.control().is_gone() {
                return Err(Error::OVERTAKEN);
            }
            if !self.control().is_private {
                self.control().finish_last()?;
            }
            let now = position
                .snapshot()
                .ok_or_else(|| Error::explained(Errno::STALE, "the descriptor's position has been lost"))?;
            if now.offset & PROVISIONAL == 0 {
                return Ok(now);
            }
            let shift = self.pending().publisher.shift_of(position.append_era().load(Acquire))?;
            position.advance(now, now.offset.wrapping_add(shift) & !PROVISIONAL);
        }
        Err(gave_up("finding its position"))
    }

    /// Whether another process that lives is writing the file, or has it mapped shared.
    pub fn is_busy(&self) -> Result<bool> {
        recover_the_dead(self.pending(), true)?;
        Ok(self.pending().members.has_other_writers()? || super::twin::is_mapped_shared(self.control())?)
    }

    /// The hosts that may have writes to publish, once the dead ones have been dealt with.
    pub fn other_writing_hosts(&self) -> Result<Vec<String>> {
        recover_the_dead(self.pending(), true)?;
        self.pending().chain().map_or(Ok(Vec::new()), |chain| chain.writers_but(&self.control().host.name))
    }

    /// The keeper's visit. `last_seq` is what the previous visit returned.
    pub fn tidy(&self, last_seq: Option<u64>) -> Result<u64> {
        let Pending { control, logs, lanes, publisher, .. } = self.pending();
        if control.is_gone() {
            return Err(Error::OVERTAKEN);
        }
        let (is_idle, mut slots) = (last_seq == Some(control.head().seq()), slots::undrained(control)?);
        slots.retain(|&slot| is_idle || lanes.slots.has_other_owner(slot) == Ok(false));
        let is_abandoned = |(row, log): (usize, crate::format::control::LogState)| {
            log.published < log.length && logs.rows.has_other_owner(row) == Ok(false)
        };
        match self.pending().chain() {
            Some(_) if is_idle || !slots.is_empty() || control.logs().any(is_abandoned) => {
                publisher.publish_if_need_be()?
            }
            Some(_) => {}
            None => lanes.drain_slots(&slots)?,
        }
        compact::if_worthwhile(&self.reader).map(|()| control.head().seq())
    }
}
