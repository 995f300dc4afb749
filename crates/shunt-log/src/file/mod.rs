//! A logged file, as one process has it attached.

mod admin;
mod attach;
mod attributes;
mod compact;
mod drain;
mod flatten;
mod logs;
mod mirror;
mod read;
mod recover;
mod refresh;
mod seek;
mod verify;
mod write;

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use rustix_futex_sync::Mutex;

pub(crate) use admin::{Admin, Held};
pub(crate) use attach::log_numbers;
pub use attributes::Attributes;
pub(crate) use flatten::open_for_writing;
pub use mirror::Mapping;
pub use verify::{Damage, Info};

use crate::Result;
use crate::cluster::{Chain, Membership};
use crate::control::{Control, Head, Positions, Words, notice};
use crate::format::placeholder::FileId;
use crate::store::{Area, Host};
use crate::sys::{Fd, Stat, TryCell};
use crate::view::{Cursor, View};
use crate::writer::{Lanes, Seats};

const CURSORS: usize = 13;

/// Told of each stretch of bytes that long work gets through. An error stops the work safely.
pub type Progress<'a> = &'a mut dyn FnMut(u64) -> Result<()>;

pub(crate) fn rings_name(id: FileId) -> String {
    format!("{id}.rings")
}

pub(crate) fn mirror_name(id: FileId) -> String {
    format!("{id}.mirror")
}

/// Dropping it flushes it; [`flush`](Self::flush) also says whether that worked.
pub struct LoggedFile {
    pub(crate) area: Arc<Area>,
    pub(crate) host: Arc<Host>,
    pub(crate) control: Control,
    /// Present if several hosts use the file.
    pub(crate) chain: Option<Chain>,
    /// The placeholder when it was attached; the keeper has none.
    placeholder: Option<Stat>,
    /// The placeholder is as new as the file, and shows the right time for writes in the same tick.
    is_new: AtomicBool,
    /// Attaching has succeeded, so the control words can be acted on.
    is_sound: AtomicBool,
    max_size: u64,
    pub(crate) lanes: Lanes,
    seats: Seats,
    /// Keeps this process's threads apart under the admin lock.
    admin: Mutex<()>,
    /// This process has taken part as a writer.
    pub(crate) is_writer: AtomicBool,
    pub(crate) view: Mutex<View>,
    cursors: [TryCell<Option<alloc::boxed::Box<Cursor>>>; CURSORS],
    open_logs: Mutex<BTreeMap<u64, Arc<Fd>>>,
    pub(crate) membership: Membership,
}

impl LoggedFile {
    pub fn id(&self) -> FileId {
        self.control.label.file
    }

    /// The placeholder's attributes when the file was attached.
    pub fn placeholder(&self) -> Option<&Stat> {
        self.placeholder.as_ref()
    }

    /// Whether the placeholder is a copy that was made outside Shunt. It reads the original's
    /// bytes; before a write, [`flatten`](Self::flatten) gives it bytes of its own.
    pub fn is_duplicate(&self) -> bool {
        self.placeholder.is_some_and(|stat| !stat.identity.matches(self.control.label.placeholder))
    }

    /// Whether a flattening has reached its last step.
    pub fn may_be_plain(&self) -> bool {
        self.control.head().has(Head::GONE)
    }

    /// Whether the last name is gone. After the last descriptor, [`Store::reap`](crate::Store::reap) is due.
    pub fn is_doomed(&self) -> bool {
        self.has_notice(notice::DOOMED)
    }

    pub(crate) fn set_doomed(&self) {
        self.words().notices.fetch_or(notice::DOOMED, AcqRel);
    }

    pub(crate) fn has_notice(&self, notice: u64) -> bool {
        self.words().notices.load(Acquire) & notice != 0
    }

    #[inline]
    pub(crate) fn words(&self) -> &Words {
        self.control.words()
    }

    pub(crate) fn positions(&self) -> Result<&Arc<Positions>> {
        self.host.positions()
    }
}
