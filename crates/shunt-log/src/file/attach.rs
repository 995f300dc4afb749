//! Joining and leaving a file's users on this host.

use alloc::string::ToString;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::recover::Loss;
use super::{LoggedFile, rings_name};
use crate::cluster::Chain;
use crate::control::{
    Control, Head, Label, LogEntry, MAX_ROWS, PAGE, Row, WORDS_AT, Words, lock, notice, row_at, rows_within,
};
use crate::error::Tolerate;
use crate::format::placeholder::FileId;
use crate::format::wire;
use crate::store::{Area, Host, LOCAL_HOST};
use crate::sys::{Fd, Hold, Identity, Stat, random, read_full, sleep_millis, sync, warn, write_full};
use crate::{Error, Result};

/// How long to wait for another machine that is recovering what this host left.
const RECOVERY_WAIT_MILLIS: u64 = 30_000;

/// The start of a control file, read without mapping it.
pub struct Peek([u8; 1024], usize);

impl Peek {
    pub fn read(fd: &Fd) -> Result<Self> {
        let mut bytes = [0; 1024];
        read_full(fd, &mut bytes, 0).map(|len| Self(bytes, len))
    }

    pub fn label(&self, id: FileId) -> Result<Label> {
        Label::decode(&self.0[..self.1], id)
    }

    /// The word at `offset` in [`Words`].
    pub fn word(&self, offset: usize) -> u64 {
        wire::words::<1>(&self.0[WORDS_AT + offset..])[0]
    }

    fn is_sealed(&self) -> bool {
        self.word(offset_of!(Words, seal)) != 0
    }

    /// What may have been lost since the words were last exact, if anything.
    pub fn loss(&self, area: &Area, control: &Stat) -> Option<Loss> {
        if self.word(offset_of!(Words, boot)) != area.site.boot {
            Some(Loss::Anything)
        } else {
            (self.word(offset_of!(Words, mount)) != control.mount).then_some(Loss::Unwritten)
        }
    }

    /// The same for a copy, whose original may have been through a crash and not been opened since.
    fn loss_before_copying(&self, area: &Area) -> Option<Loss> {
        (!self.is_sealed() && self.word(offset_of!(Words, boot)) != area.site.boot).then_some(Loss::Unwritten)
    }
}

/// The numbers of the logs that a control file lists, dead ones too.
pub fn log_numbers(control: &Fd) -> Result<Vec<u64>> {
    let peek = Peek::read(control)?;
    let mut numbers = Vec::new();
    for index in 0..(peek.word(offset_of!(Words, rows)) as usize).min(MAX_ROWS) {
        let mut word = [0; 8];
        read_full(control, &mut word, (row_at(index) + offset_of!(Row, log) + offset_of!(LogEntry, number)) as u64)?;
        numbers.push(u64::from_le_bytes(word));
    }
    numbers.retain(|&number| number != 0);
    Ok(numbers)
}

fn new_label(area: &Area, file: FileId, placeholder: Identity, own: &Stat, session: u64) -> Label {
    let tuning = area.site.options.tuning;
    Label {
        file,
        placeholder,
        own: own.identity,
        session,
        ring_bytes: tuning.ring_bytes,
        ring_records: tuning.ring_records,
    }
}

impl LoggedFile {
    fn new(
        area: Arc<Area>,
        host: Arc<Host>,
        control: Control,
        chain: Option<Chain>,
        placeholder: Option<&Stat>,
    ) -> Self {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
        Self {
            max_size: area.site.max_size.min(limit.unwrap_or(u64::MAX)),
            area,
            host,
            control,
            chain,
            placeholder: placeholder.copied(),
            is_new: false.into(),
            is_sound: false.into(),
            lanes: Default::default(),
            seats: Default::default(),
            admin: Default::default(),
            is_writer: false.into(),
            view: Default::default(),
            cursors: Default::default(),
            open_logs: Default::default(),
            membership: Default::default(),
        }
    }

    /// Makes the control file of a new one-host file.
    pub(crate) fn create(area: Arc<Area>, id: FileId, placeholder: &Stat) -> Result<Self> {
        let host = area.host(false)?;
        let (fd, stat) = host.files()?.create(&id.to_string())?;
        let label = new_label(&area, id, placeholder.identity, &stat, 0);
        fd.lock(lock::USERS, Hold::Shared)?;
        write_full(&fd, &[&label.first_page(area.site.boot, stat.mount)], 0)?;
        let file = Self::new(area, host, Control::map(fd, label, false)?, None, Some(placeholder));
        file.is_new.store(true, Release);
        file.is_sound.store(true, Release);
        Ok(file)
    }

    pub(crate) fn attach(area: Arc<Area>, id: FileId, placeholder: Option<&Stat>) -> Result<Self> {
        let attach_shared = |chain| Self::attach_shared(area.clone(), area.host(true)?, chain, id, placeholder);
        let chain = || Chain::open(&area, id);
        if let Some(chain) = if area.site.is_network { chain()? } else { None }
            && chain.is_complete(&area)?
        {
            return attach_shared(chain);
        }
        let local = match area.has_host(LOCAL_HOST) {
            true => Self::attach_local(area.clone(), id, placeholder, false).tolerate(Errno::NOENT)?,
            false => None,
        };
        match local {
            Some(file) if area.site.is_network && area.is_writable && !file.may_be_plain() => {
                attach_shared(file.share()?)
            }
            Some(file) if !file.has_notice(notice::SUPERSEDED) => file.refuse_stale_copy(),
            _ => attach_shared(
                chain()?.ok_or_else(|| Error::damaged(format_args!("the logs are missing: .shunt has no {id}")))?,
            ),
        }
    }

    /// A copy of a placeholder cannot give the bytes that its original had at the time.
    fn refuse_stale_copy(self) -> Result<Self> {
        let changed = self.words().modified.load(Acquire).max(self.words().stamped.load(Acquire));
        let is_stale =
            self.is_duplicate() && self.placeholder.is_some_and(|copy| (1..changed).contains(&copy.identity.birth));
        if is_stale && Stat::of(&*self.control.fd)?.identity.matches(self.control.label.own) {
            return Err(Error::damaged(
                "this is a placeholder that was copied outside Shunt, and its original has changed since",
            ));
        }
        Ok(self)
    }

    /// With `rebuild`, the control file is made anew from the logs, whatever it holds.
    pub(crate) fn attach_local(area: Arc<Area>, id: FileId, placeholder: Option<&Stat>, rebuild: bool) -> Result<Self> {
        let (host, is_private) = (area.host(false)?, !area.is_writable);
        let fd = host.files()?.open(&id.to_string(), if is_private { OFlags::RDONLY } else { OFlags::RDWR })?;
        let examine = |fd: &Fd| -> Result<_> {
            let (stat, peek) = (Stat::of(fd)?, Peek::read(fd)?);
            let label = peek.label(id).and_then(|label| match stat.size >= PAGE as u64 {
                true => Ok(label),
                false => Err(Error::damaged(format_args!("control file {id} is cut short"))),
            });
            let loss = match &label {
                Ok(label) if label.own.matches(stat.identity) => peek.loss(&area, &stat),
                Ok(_) => peek.loss_before_copying(&area),
                Err(Error::Damaged(_)) if !id.is_from_boot(area.site.boot) && !is_private => Some(Loss::Anything),
                Err(_) => None,
            };
            // With its first page, a control file has lost the inline log.
            let loss = loss.or((rebuild && stat.size >= PAGE as u64).then_some(Loss::Nothing));
            Ok((stat, label, loss))
        };

        let (mut stat, mut label, mut loss) = examine(&fd)?;
        let is_careful = loss.is_some() && !is_private;
        if is_careful {
            fd.lock(lock::ADMIN, Hold::Exclusive)?;
            (stat, label, loss) = examine(&fd)?;
        }
        // Whoever has the file attached proves that nothing was lost.
        if loss.is_some()
            && if is_private { fd.is_locked(lock::USERS)? } else { !fd.try_lock(lock::USERS, Hold::Exclusive)? }
        {
            loss = None;
        }
        let label = match (label, loss, placeholder) {
            (Err(Error::Damaged(what)), Some(_), Some(placeholder)) if !is_private => {
                warn(format_args!("{what}; rebuilding it from the logs"));
                let label = new_label(&area, id, placeholder.identity, &stat, 0);
                let page = label.first_page(0, 0);
                write_full(&fd, &[&page[..if stat.size < PAGE as u64 { PAGE } else { WORDS_AT }]], 0)?;
                label
            }
            (label, ..) => label?,
        };
        if loss.is_none() {
            fd.lock(lock::USERS, Hold::Shared)?;
        }
        let file = Self::new(area, host, Control::map(fd, label, is_private)?, None, placeholder);
        match loss {
            Some(loss) => {
                file.recover(loss)?;
                file.control.fd.lock(lock::USERS, Hold::Shared)?;
            }
            None => file.check_control()?,
        }
        file.is_sound.store(true, Release);
        if is_careful {
            file.control.fd.unlock(lock::ADMIN);
        }
        Ok(file)
    }

    fn check_control(&self) -> Result<()> {
        let (seal, rows) = (self.words().seal.load(Acquire), self.control.row_count());
        let fits = rows <= rows_within(0) || rows <= rows_within(Stat::of(&*self.control.fd)?.size);
        // A writer clears the seal before it changes anything.
        if fits && (seal == 0 || seal == self.control.digest() || self.words().seal.load(Acquire) != seal) {
            return Ok(());
        }
        Err(Error::damaged(format_args!(
            "control file {} fails its checksum; `shunt check --repair` rebuilds it",
            self.id()
        )))
    }

    /// Attaches as `host`. Whoever comes first publishes what that host's dead processes left.
    /// A process on another host must be alone, and stays so: two page caches cannot share the words.
    pub(crate) fn attach_shared(
        area: Arc<Area>,
        host: Arc<Host>,
        chain: Chain,
        id: FileId,
        placeholder: Option<&Stat>,
    ) -> Result<Self> {
        let (name, is_foreign, mut waited) = (id.to_string(), *host.name != area.site.host_name, 0);
        let (fd, stat, peek, is_alone) = loop {
            let fd = host.live().open_or_create(&name)?;
            if is_foreign
                && !(fd.try_lock(lock::ADMIN, Hold::Exclusive)? && fd.try_lock(lock::USERS, Hold::Exclusive)?)
            {
                return Err(Errno::AGAIN.into());
            }
            fd.lock(lock::ADMIN, Hold::Exclusive)?;
            let is_alone = fd.try_lock(lock::USERS, Hold::Exclusive)?;
            if !is_alone {
                fd.lock(lock::USERS, Hold::Shared)?;
            }
            let (stat, peek) = (Stat::of(&fd)?, Peek::read(&fd)?);
            if !host.live().stat(&name)?.is_some_and(|named| named.is_same_file(&stat)) {
                continue;
            }
            if is_alone || peek.word(offset_of!(Words, boot)) == area.site.boot {
                break (fd, stat, peek, is_alone);
            }
            drop(fd);
            if waited >= RECOVERY_WAIT_MILLIS {
                let why =
                    format_args!("another machine uses the host name {}; give each its own SHUNT_HOST", host.name);
                return Err(Error::explained(Errno::BUSY, why));
            }
            sleep_millis(100);
            waited += 100;
        };

        let (label, loss) = match peek.label(id) {
            Ok(label) if stat.size >= PAGE as u64 => (label, peek.loss(&area, &stat)),
            Ok(_) | Err(Error::Damaged(_)) if is_alone => {
                // A mark among the claims outlives a control file that was lost, and names its logs.
                let lost = chain.session_of(&host.name)?.filter(|_| area.is_writable);
                let label = new_label(&area, id, chain.owner()?, &stat, lost.unwrap_or(random() as u64 >> 24 | 1));
                write_full(&fd, &[&label.first_page(area.site.boot, stat.mount)], 0)?;
                (label, lost.map(|_| Loss::Anything))
            }
            other => (other?, None),
        };
        let file = Self::new(area, host, Control::map(fd, label, false)?, Some(chain), placeholder);
        if is_alone {
            loss.map_or(Ok(()), |loss| file.recover(loss))?;
            file.take_over()?;
            if let (Some(_), Some(chain)) = (loss, &file.chain) {
                chain.sync()?;
                // A crash can leave the marks of several sessions. Each gets control words of its own.
                if !file.has_notice(notice::JOINED)
                    && chain.session_of(&file.host.name)?.is_some_and(|other| other != label.session)
                {
                    [rings_name(id), name].iter().try_for_each(|name| file.host.live().remove(name))?;
                    let (area, host) = (file.area.clone(), file.host.clone());
                    drop(file);
                    let chain = Chain::open(&area, id)?.ok_or(Error::Flattened)?;
                    return Self::attach_shared(area, host, chain, id, placeholder);
                }
            }
        }
        if !is_foreign {
            file.control.fd.lock(lock::USERS, Hold::Shared)?;
            file.control.fd.unlock(lock::ADMIN);
        }
        file.is_sound.store(true, Release);
        Ok(file)
    }

    /// Rewrites the label of a control file in a store that has been copied.
    pub(crate) fn relabel(area: &Area, control: &Fd, label: Label) -> Result<()> {
        let stat = Stat::of(control)?;
        if !label.own.matches(stat.identity) {
            let (mut words, is_exact) = ([0; 16], Peek::read(control)?.loss_before_copying(area).is_none());
            wire::put_words(&mut words, &[area.site.boot, if is_exact { stat.mount } else { 0 }]);
            write_full(control, &[&words], (WORDS_AT + offset_of!(Words, boot)) as u64)?;
        }
        write_full(control, &[&Label { own: stat.identity, ..label }.encode()], 0)?;
        if area.site.is_network { sync(control) } else { Ok(()) }
    }

    /// The last user to leave drains the rings, removes them, and seals the control file.
    fn detach(&self) -> Result<()> {
        if self.control.is_private || !self.is_sound.load(Acquire) {
            return Ok(());
        }
        let flushed = self.release_lanes().and_then(|()| self.stop_writing());
        let fd = &self.control.fd;
        if self.chain.is_none() && self.words().seal.load(Acquire) != 0 && !self.control.head().has(Head::OBSERVED) {
            return flushed;
        }
        // Two who leave at once must not each wait for the other.
        if !fd.try_lock(lock::USERS, Hold::Exclusive)? {
            fd.unlock(lock::USERS);
            if !fd.try_lock(lock::USERS, Hold::Exclusive)? {
                return flushed;
            }
        }
        if self.control.head().has(Head::GONE) && self.chain.is_none() {
            return Ok(());
        }
        flushed?;
        self.rest()
    }

    fn rest(&self) -> Result<()> {
        let (words, is_gone) = (self.words(), self.may_be_plain());
        if !is_gone {
            self.drain_all()?;
            if self.chain.is_none() && self.is_writer.load(Acquire) {
                self.compact_before_leaving();
            }
            self.release_lanes()?;
            self.delete_dead_logs()?;
        }
        let is_mirrored = self.drop_observers()?;
        if self.has_notice(notice::RINGS) {
            self.host.live().remove(&rings_name(self.id()))?;
            words.notices.fetch_and(!notice::RINGS, AcqRel);
        }
        for (_, row) in self.control.rows() {
            row.slot.busy.store(0, Release);
            row.log.busy.store(0, Release);
        }
        match &self.chain {
            None => words.seal.store(self.control.digest(), Release),
            Some(_) if is_mirrored || self.has_notice(notice::JOINED) && !is_gone => {}
            Some(_) => self.host.live().remove(&self.id().to_string())?,
        }
        Ok(())
    }
}

impl Drop for LoggedFile {
    fn drop(&mut self) {
        // What could not be drained stays in its ring, where readers and the keeper find it.
        let _ = self.detach();
        // A child between fork and exec may hold the descriptor a little longer.
        self.control.fd.unlock_all();
    }
}
