//! The file's logs: finding, making, opening, syncing and deleting them.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix_futex_sync::Mutex;

use super::{Contents, LogWriter};
use crate::file::view::OpenLog;
use crate::format::control::{DEAD, INLINE_LOG, INLINE_LOG_END, LogState, Row, SEALED, log_start};
use crate::format::item::Item;
use crate::layout::{Frames, LOCAL_HOST, LOG_BITS, log_name};
use crate::order::{Chain, Control, Half, Rows};
use crate::sys::{ATTEMPTS, Fd, Stat, Tolerate, gave_up, punch, sync, sync_data, truncate};
use crate::{Error, Result};

/// How many logs a reader keeps open.
const OPEN_LOGS: usize = 32;

pub struct Logs {
    control: Arc<Control>,
    chain: Option<Arc<Chain>>,
    pub rows: Rows,
    open: Mutex<BTreeMap<u64, Arc<Fd>>>,
}

impl Logs {
    pub fn new(control: &Arc<Control>, chain: Option<Arc<Chain>>) -> Self {
        Self { control: control.clone(), chain, rows: Rows::new(control, Half::Log), open: Mutex::default() }
    }

    /// Goes on with a log that has no owner, so that short-lived writers leave few files.
    pub fn take(&self, contents: Contents<'_>) -> Result<LogWriter> {
        let fits = |log: LogState| !log.is_sealed && (log.number != INLINE_LOG || contents.fits_inline(log.length));
        let Some(row) = self.rows.take(|row| row.log.state().is_some_and(fits))? else { return self.create() };
        let reopen = |log: LogState| {
            let Some(fd) = self.open_own(log.number, OFlags::RDWR).tolerate(Errno::NOENT)? else { return Ok(None) };
            if log.number != INLINE_LOG && Stat::of(&*fd)?.links > 1 {
                // A backup has it too, and may go on with it.
                self.control.row(row).log.length.fetch_or(SEALED, AcqRel);
                return Ok(None);
            }
            Ok(Some(LogWriter::new(row, log.number, fd, log.length)))
        };
        match self.control.row(row).log.state().map_or(Ok(None), reopen) {
            Ok(Some(log)) => Ok(log),
            other => {
                self.rows.leave(row);
                other.and_then(|_| self.create())
            }
        }
    }

    pub fn create(&self) -> Result<LogWriter> {
        let control = &self.control;
        if control.is_gone() {
            return Err(Error::OVERTAKEN);
        }
        let row = self.rows.take_or_add(|row| row.log.number.load(Acquire) == 0)?;
        let create = || {
            for _ in ATTEMPTS {
                let number = (control.label.session << LOG_BITS)
                    + INLINE_LOG
                    + 1
                    + control.words().logs_made.fetch_add(1, AcqRel);
                if let Some((fd, _)) =
                    control.host.files()?.create(&log_name(control.id(), number)).tolerate(Errno::EXIST)?
                {
                    // After a crash, the number may be that of a log that was lost.
                    control.row(row).log.set_synced(number, 0);
                    control.row(row).log.start(number, 0, 0);
                    return Ok(LogWriter::new(row, number, Arc::new(fd.keep()), 0));
                }
            }
            Err(gave_up("making a log"))
        };
        create().inspect_err(|_| self.rows.leave(row))
    }

    /// The rows and numbers of the logs, dead ones too, that are `wanted`.
    fn listed(&self, wanted: impl Fn(&Row) -> bool) -> Vec<(usize, u64)> {
        let rows = self.control.rows().filter(|(_, row)| wanted(row));
        rows.map(|(index, row)| (index, row.log.number.load(Acquire))).filter(|&(_, number)| number != 0).collect()
    }

    /// Ends all appending to the logs there are, and returns their rows and numbers.
    pub fn seal(&self) -> Vec<(usize, u64)> {
        let logs = self.listed(|_| true);
        logs.iter().for_each(|&(row, _)| _ = self.control.row(row).log.length.fetch_or(SEALED, AcqRel));
        logs
    }

    /// Takes sealed logs out of the control file. From now on only the claims know them.
    pub fn forget(&self, logs: &[(usize, u64)]) {
        logs.iter().for_each(|&(row, _)| self.control.row(row).log.number.store(0, Release));
    }

    /// Deletes sealed logs whose contents are not needed any more.
    pub fn delete(&self, logs: &[(usize, u64)]) -> Result<()> {
        let (control, words) = (&self.control, self.control.words());
        for &(row, number) in logs {
            control.row(row).log.length.fetch_or(SEALED | DEAD, AcqRel);
            control.row(row).log.set_synced(number, log_start(number));
        }
        words.logged.store(control.logs().map(|(_, log)| log.length - log_start(log.number)).sum(), Release);
        words.layout.fetch_add(1, AcqRel);
        control.sync()?;
        for &(row, number) in logs {
            if number == INLINE_LOG {
                punch(&*control.fd()?, log_start(INLINE_LOG)..INLINE_LOG_END);
            } else {
                self.empty(number)?;
                control.host.files()?.remove(&log_name(control.id(), number))?;
            }
            self.forget(&[(row, number)]);
        }
        Ok(())
    }

    /// Before a log is removed: an idle process may still have it open, and would keep its blocks.
    pub fn empty(&self, number: u64) -> Result<()> {
        debug_assert!(number != INLINE_LOG, "that would cut the control file");
        // Another name is a backup's.
        let cut = |log: Arc<Fd>| if Stat::of(&*log)?.links > 1 { Ok(()) } else { truncate(&*log, 0) };
        self.open_own(number, OFlags::RDWR).and_then(cut).tolerate(Errno::NOENT).map(drop)
    }

    /// Finishes the deletions of a compaction that was killed. The caller has the file to itself.
    pub fn delete_dead(&self) -> Result<()> {
        let dead = self.listed(|row| row.log.length.load(Acquire) & DEAD != 0);
        if dead.is_empty() { Ok(()) } else { self.delete(&dead) }
    }

    pub fn open_own(&self, number: u64, access: OFlags) -> Result<Arc<Fd>> {
        if number == INLINE_LOG {
            return self.control.fd();
        }
        Ok(Arc::new(self.control.host.files()?.open(&log_name(self.control.id(), number), access)?.keep()))
    }

    pub fn close_all(&self) {
        self.open.lock().clear();
    }

    /// Hands over the items of one of this host's logs, from the frame at `from` on.
    pub fn items(&self, log: &LogState, from: u64, take: impl FnMut(Item) -> Result<()>) -> Result<()> {
        let fd = self.open_log(&self.control.host.name, log.number)?;
        Frames::new(&fd, self.control.id(), log.number, log.length).items(from, log.summary, take)
    }

    /// Syncs the control file too, lest an old seal on the disk deny what the logs now hold.
    pub fn sync_with_control(&self) -> Result<()> {
        self.sync_and(|| self.sync_names().and_then(|()| sync(&*self.control.fd()?)))
    }

    /// For a file that several hosts use, which has no inline log.
    pub fn sync(&self) -> Result<()> {
        self.sync_and(|| Ok(()))
    }

    /// A frame is marked as synced only once the bytes that its notes name in other logs are too.
    /// Those were there before it, so the second look at the lengths takes them in.
    fn sync_and(&self, sync_the_rest: impl FnOnce() -> Result<()>) -> Result<()> {
        let unsynced = || self.control.logs().filter(|(_, log)| log.synced < log.length);
        let marks: Vec<_> = unsynced().collect();
        for (_, log) in unsynced().filter(|(_, log)| log.number != INLINE_LOG) {
            // A compaction that removed the log has synced what took its place.
            if let Some(fd) = self.open_own(log.number, OFlags::RDWR).tolerate(Errno::NOENT)? {
                sync_data(&*fd)?;
            }
        }
        sync_the_rest()?;
        for (entry, log) in marks.into_iter().map(|(row, log)| (&self.control.row(row).log, log)) {
            if entry.state().is_some_and(|now| now.number == log.number && now.synced < log.length) {
                entry.set_synced(log.number, log.length);
            }
        }
        Ok(())
    }

    pub fn sync_names(&self) -> Result<()> {
        // A log's name exists before its row does, so equal rows mean equal names.
        let numbers = self.control.logs().map(|(_, log)| log.number);
        let names = numbers.fold(1u64, |sum, number| sum.wrapping_add(number.wrapping_mul(number | 1 << 40)));
        if self.control.words().names_synced.load(Acquire) != names {
            self.control.host.files()?.sync()?;
            self.control.words().names_synced.store(names, Release);
        }
        Ok(())
    }
}

impl OpenLog for Logs {
    fn open_log(&self, host: &str, number: u64) -> Result<Arc<Fd>> {
        if let Some(log) = self.open.lock().get(&number) {
            return Ok(log.clone());
        }
        let (area, name) = (&self.control.area, log_name(self.control.id(), number));
        let is_own = host == &*self.control.host.name;
        // On CephFS, holding a file open that another client is writing slows it, and can hang both.
        let may_grow = match &self.chain {
            Some(chain) if !is_own && host != LOCAL_HOST && area.root.is_network => {
                chain.writers()?.contains(&(host.into(), number >> LOG_BITS))
            }
            _ => false,
        };
        let access = if may_grow { area.root.access_to_growing_log() } else { OFlags::RDONLY };
        let open = || match is_own {
            true => self.open_own(number, access),
            false => area.files_of(host).and_then(|files| files.open(&name, access)).map(|fd| Arc::new(fd.keep())),
        };
        let log = open().tolerate(Errno::MFILE).transpose().unwrap_or_else(|| {
            self.close_all();
            open()
        });
        let log = log
            .tolerate(Errno::NOENT)?
            .ok_or_else(|| Error::damaged(format_args!("log {name} of host {host} is missing")))?;
        if !may_grow {
            let mut open = self.open.lock();
            if open.len() == OPEN_LOGS {
                open.pop_last();
            }
            open.insert(number, log.clone());
        }
        Ok(log)
    }
}
