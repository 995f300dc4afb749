//! One file, as a tool has it open.

use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::path::Arg;

use super::verify::{Damage, verify};
use crate::file::{LoggedFile, Placeholder, Progress, compact, landing};
use crate::format::control::{INLINE_LOG, log_start};
use crate::layout::{log_name, rings_name};
use crate::sys::{Stat, reopen_as_owner, sleep_millis};
use crate::{Error, Handle, Result, Store, Stores, by_name};

/// How many hundredths of a second to wait for another host that is about to flatten the same file.
const RIVAL_WAITS: u32 = 1000;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Info {
    pub size: u64,
    /// Each writer has a log; one that comes later takes over an earlier one's.
    pub logs: usize,
    pub hosts: Vec<String>,
    /// On disk, under `.shunt`.
    pub stored_bytes: u64,
    /// The entries that opening the file reads, and their length.
    pub index_entries: u64,
    pub index_bytes: u64,
    /// `None` for a file of one host.
    pub claims: Option<u64>,
    /// Hosts that have the file open for writing, or died with it open.
    pub writing_hosts: Vec<String>,
}

/// Opens a file to read it. Its owner may work on it whatever its mode.
pub fn open_base(path: impl Arg + Copy) -> core::result::Result<OwnedFd, Errno> {
    let open = |flags| rustix::fs::open(path, flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty());
    open(OFlags::NOATIME).or_else(|_| reopen_as_owner(open(OFlags::PATH)?, OFlags::RDONLY))
}

/// For a file that no store claims: fails if it is a placeholder all the same.
pub fn refuse_homeless(base: BorrowedFd<'_>) -> Result<()> {
    let why = "this is a placeholder, and no directory above it has a .shunt; use `shunt flatten --from STORE`";
    Placeholder::read(base, &Stat::of(base)?)?.map_or(Ok(()), |_| Err(Error::explained(Errno::NODATA, why)))
}

/// A file that was logged when it was opened. Once it is plain, each method does nothing, or gives `None`.
pub struct File {
    /// It keeps the logs of a file that is unlinked meanwhile, and is closed before the handle is dropped.
    pub base: OwnedFd,
    pub handle: Handle,
}

impl File {
    /// Opens what `open` finds by its name. A plain file comes back as the error of the inner result.
    pub fn open(
        stores: &Stores,
        open: impl Fn() -> core::result::Result<OwnedFd, Errno>,
    ) -> Result<core::result::Result<Self, OwnedFd>> {
        let attach = |base: BorrowedFd<'_>| match stores.open(base, false)? {
            None => refuse_homeless(base).map(|()| None),
            handle => Ok(handle),
        };
        by_name(open, attach).map(|(base, handle)| match handle {
            Some(handle) => Ok(Self { base, handle }),
            None => Err(base),
        })
    }

    /// Opens the logs of `placeholder`, whatever `base` holds now. For a placeholder that was damaged.
    pub fn attach(store: &Store, placeholder: &Placeholder, base: OwnedFd) -> Result<Self> {
        Ok(Self { base, handle: Handle::new(store, store.attach(placeholder)?) })
    }

    fn while_logged<T>(&self, work: impl FnMut(&LoggedFile) -> Result<T>) -> Result<Option<T>> {
        self.handle.while_logged(self.base.as_fd(), work)
    }

    pub fn info(&self) -> Result<Option<Info>> {
        self.while_logged(info)
    }

    /// The bytes that are neither overwritten nor holes.
    pub fn live_bytes(&self) -> Result<Option<u64>> {
        self.while_logged(|file| file.reader.live_bytes())
    }

    /// Whether its writes are so scattered that a compaction would make it much quicker to read.
    pub fn is_worth_sorting(&self) -> Result<bool> {
        self.while_logged(|file| file.reader.is_worth_sorting(false)).map(Option::unwrap_or_default)
    }

    /// Verifies every checksum, those of overwritten bytes too.
    pub fn verify(&self, progress: Progress<'_>) -> Result<Vec<Damage>> {
        self.while_logged(|file| verify(file, progress)).map(Option::unwrap_or_default)
    }

    /// Drops overwritten bytes.
    pub fn compact(&self, progress: Progress<'_>) -> Result<()> {
        self.while_logged(|file| compact::run(&file.reader, || true, progress)).map(drop)
    }

    /// Makes the file plain. It fails with EBUSY while another host writes it.
    pub fn flatten(&self, progress: Progress<'_>) -> Result<()> {
        self.handle.land(self.base.as_fd(), progress).map(drop)
    }

    /// The same, but a file that any other process is writing is left to that one.
    pub fn flatten_unless_busy(&self, progress: Progress<'_>) -> Result<()> {
        for _ in 0..RIVAL_WAITS {
            if self.while_logged(LoggedFile::is_busy)? != Some(false) {
                break;
            }
            match self.flatten(progress) {
                // Of two hosts that try at once, each may see the other's mark.
                Err(error) if error.errno() == Errno::BUSY => sleep_millis(crate::sys::random() as u64 % 20),
                outcome => return outcome,
            }
        }
        Ok(())
    }

    /// Frees the space that a killed flattening has left in the placeholder.
    pub fn discard_partial_flattening(&self) -> Result<()> {
        self.while_logged(|file| landing::discard_partial(self.base.as_fd(), file.pending())).map(drop)
    }
}

fn info(file: &LoggedFile) -> Result<Info> {
    let (control, chain) = (file.control(), file.pending().chain());
    file.reader.call_roll_if_due()?;
    let (size, index_entries, index_bytes) = file.reader.with_view(false, |follower, head| {
        let (published, local) = (&follower.view.published, &follower.view.local);
        Ok((
            head.size,
            (published.batches.len() + local.batches.len()) as u64,
            published.encoded_len + local.encoded_len,
        ))
    })?;
    let mut logs = chain.map_or(Ok(BTreeSet::new()), |chain| chain.logs(&control.area))?;
    let own = control.logs().filter(|(_, log)| log.length > log_start(log.number));
    logs.extend(own.map(|(_, log)| (control.host.name.to_string(), log.number)));
    let rings = control.host.live().stat(&rings_name(control.id()))?;
    let mut blocks = Stat::of(&*control.fd()?)?.blocks + rings.map_or(0, |stat| stat.blocks);
    for (host, number) in logs.iter().filter(|(_, number)| *number != INLINE_LOG || chain.is_some()) {
        blocks += control.area.files_of(host)?.stat(&log_name(control.id(), *number))?.map_or(0, |stat| stat.blocks);
    }
    // A writer that outgrows the inline log moves on to one of its own.
    let has_outgrown = logs.len() > 1 && logs.iter().any(|(_, number)| *number == INLINE_LOG);
    let is_inline_full = control.logs().any(|(_, log)| log.number == INLINE_LOG && log.is_sealed);
    Ok(Info {
        size,
        logs: logs.len() - usize::from(has_outgrown && is_inline_full),
        hosts: logs.into_iter().map(|(host, _)| host).collect::<BTreeSet<_>>().into_iter().collect(),
        stored_bytes: blocks * 512,
        index_entries,
        index_bytes,
        claims: chain.map(|_| control.basis()[2]),
        writing_hosts: chain
            .map_or(Ok(Vec::new()), |chain| chain.writers())?
            .into_iter()
            .map(|(host, _)| host)
            .collect(),
    })
}
