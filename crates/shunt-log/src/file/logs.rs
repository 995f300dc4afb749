//! Finding, making and opening the file's logs.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::LoggedFile;
use crate::control::{DEAD, INLINE_LOG, INLINE_LOG_END, Row, SEALED, log_start};
use crate::error::Tolerate;
use crate::format::item::{Blob, Item};
use crate::store::{LOCAL_HOST, log_name};
use crate::sys::{Fd, punch, truncate};
use crate::view::Logs;
use crate::writer::{Contents, Kind, Lane, LogWriter};
use crate::{Error, Result};

/// How many logs a reader keeps open.
const OPEN_LOGS: usize = 32;
pub const LOGS_A_SESSION: u32 = 24;

impl LoggedFile {
    /// Appends a frame to the lane's log. The lane's unlogged note rides along.
    pub(crate) fn append(&self, lane: &mut Lane, contents: Contents<'_>) -> Result<Blob> {
        let Some(index) = lane.slot else { return self.append_with(lane, contents, &[]) };
        let slot = &self.control.row(index).slot;
        let noted = slot.noted.load(Acquire);
        let blob = self.append_with(lane, contents, self.unlogged_note(index, noted)?.as_slice())?;
        slot.note_logged.fetch_max(noted, AcqRel);
        Ok(blob)
    }

    pub(super) fn append_with(&self, lane: &mut Lane, contents: Contents<'_>, notes: &[Item]) -> Result<Blob> {
        loop {
            let log = match &mut lane.log {
                Some(log) => log,
                none => {
                    let log = none.insert(self.take_log(contents)?);
                    if self.area.site.is_ext4() {
                        log.reserve_ahead();
                    }
                    log
                }
            };
            if let Some(blob) = log.append(&self.control, contents, notes)? {
                return Ok(blob);
            }
            self.seats.leave(&self.control, Kind::Log, log.row);
            lane.log = None;
        }
    }

    /// Goes on with a log that has no owner, so that short-lived writers leave few files.
    fn take_log(&self, contents: Contents<'_>) -> Result<LogWriter> {
        let suits = |row: &Row| {
            row.log
                .state()
                .is_some_and(|log| !log.is_sealed && (log.number != INLINE_LOG || contents.fits_inline(log.length)))
        };
        let Some(row) = self.seats.take(&self.control, Kind::Log, suits)? else { return self.new_log() };
        let reopened = self.control.row(row).log.state().map(|log| {
            Ok::<_, Error>(LogWriter::new(row, log.number, self.open_own_log(log.number, OFlags::RDWR)?, log.length))
        });
        match reopened.transpose().tolerate(Errno::NOENT).map(Option::flatten) {
            Ok(Some(log)) => Ok(log),
            other => {
                self.seats.leave(&self.control, Kind::Log, row);
                other.and_then(|_| self.new_log())
            }
        }
    }

    pub(crate) fn new_log(&self) -> Result<LogWriter> {
        if self.may_be_plain() {
            return Err(Error::Flattened);
        }
        let row = self.seats.take_or_add(&self.control, Kind::Log, |row| row.log.number.load(Acquire) == 0)?;
        let create = || loop {
            let number = (self.control.label.session << LOGS_A_SESSION)
                + INLINE_LOG
                + 1
                + self.words().logs_made.fetch_add(1, AcqRel);
            if let Some((fd, _)) = self.host.files()?.create(&log_name(self.id(), number)).tolerate(Errno::EXIST)? {
                // After a crash, the number may be that of a log that was lost.
                self.control.row(row).log.set_synced(number, 0);
                self.control.row(row).log.start(number, 0, 0);
                return Ok(LogWriter::new(row, number, Arc::new(fd.keep()), 0));
            }
        };
        create().inspect_err(|_| self.leave_log(row))
    }

    pub(crate) fn leave_log(&self, row: usize) {
        self.seats.leave(&self.control, Kind::Log, row);
    }

    /// Ends all appending to the logs there are, and returns their rows and numbers.
    pub(crate) fn seal_logs(&self) -> Vec<(usize, u64)> {
        let rows = self
            .control
            .rows()
            .map(|(index, row)| (index, row.log.number.load(Acquire)))
            .filter(|&(_, number)| number != 0);
        let logs: Vec<_> = rows.collect();
        for &(index, _) in &logs {
            self.control.row(index).log.length.fetch_or(SEALED, AcqRel);
        }
        logs
    }

    /// Deletes sealed logs whose contents are not needed any more.
    pub(super) fn delete_logs(&self, logs: &[(usize, u64)]) -> Result<()> {
        let words = self.words();
        for &(row, number) in logs {
            self.control.row(row).log.length.fetch_or(SEALED | DEAD, AcqRel);
            self.control.row(row).log.set_synced(number, log_start(number));
        }
        words.logged.store(self.control.logs().map(|(_, log)| log.length - log_start(log.number)).sum(), Release);
        words.layout.fetch_add(1, AcqRel);
        self.control.sync()?;
        for &(row, number) in logs {
            if number == INLINE_LOG {
                punch(&*self.control.fd, log_start(INLINE_LOG)..INLINE_LOG_END);
            } else {
                // An idle process may still have it open, and would keep its blocks.
                self.open_own_log(number, OFlags::RDWR).and_then(|log| truncate(&*log, 0)).tolerate(Errno::NOENT)?;
                self.host.files()?.remove(&log_name(self.id(), number))?;
            }
            self.control.row(row).log.number.store(0, Release);
        }
        Ok(())
    }

    /// Finishes the deletions of a compaction that was killed. The caller has the file to itself.
    pub(super) fn delete_dead_logs(&self) -> Result<()> {
        let dead = self.control.rows().filter(|(_, row)| row.log.length.load(Acquire) & DEAD != 0);
        let dead = dead.map(|(index, row)| (index, row.log.number.load(Acquire))).filter(|&(_, number)| number != 0);
        let dead: Vec<_> = dead.collect();
        if dead.is_empty() { Ok(()) } else { self.delete_logs(&dead) }
    }

    pub(crate) fn open_own_log(&self, number: u64, access: OFlags) -> Result<Arc<Fd>> {
        if number == INLINE_LOG {
            return Ok(self.control.fd.clone());
        }
        Ok(Arc::new(self.host.files()?.open(&log_name(self.id(), number), access)?.keep()))
    }

    pub(super) fn close_logs(&self) {
        self.open_logs.lock().clear();
    }
}

impl Logs for LoggedFile {
    fn open_log(&self, host: &str, number: u64) -> Result<Arc<Fd>> {
        if let Some(log) = self.open_logs.lock().get(&number) {
            return Ok(log.clone());
        }
        let (name, is_own) = (log_name(self.id(), number), host == &*self.host.name);
        // On CephFS, holding a file open that another client is writing slows it, and can hang both.
        let may_grow = match &self.chain {
            Some(chain) if !is_own && host != LOCAL_HOST && self.area.site.is_network => {
                chain.writers()?.contains(&(host.into(), number >> LOGS_A_SESSION))
            }
            _ => false,
        };
        let access = if may_grow { self.area.site.access_to_growing_log() } else { OFlags::RDONLY };
        let opened = match is_own {
            true => self.open_own_log(number, access),
            false => self.area.files_of(host).and_then(|files| files.open(&name, access)).map(|fd| Arc::new(fd.keep())),
        };
        let log = opened
            .tolerate(Errno::NOENT)?
            .ok_or_else(|| Error::damaged(format_args!("log {name} of host {host} is missing")))?;
        if !may_grow {
            let mut open = self.open_logs.lock();
            if open.len() == OPEN_LOGS {
                open.pop_last();
            }
            open.insert(number, log.clone());
        }
        Ok(log)
    }
}
