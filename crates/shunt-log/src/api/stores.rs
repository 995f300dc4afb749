//! Finding the store that has a placeholder's logs, and opening the file there.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use rustix::fd::BorrowedFd;
use rustix::fs::{AtFlags, CWD, OFlags};
use rustix::io::Errno;
use rustix_futex_sync::Mutex;

use super::{Handle, Store};
use crate::file::{Attributes, Placeholder, stored};
use crate::format::placeholder::may_be_placeholder;
use crate::layout::{Position, Positions, may_be_token};
use crate::sys::{Identity, Stat, Tolerate, below, environment, path_of, reopen, split};
use crate::{Error, Result};

type Opener = dyn Fn(&[u8]) -> Result<Arc<Store>> + Send + Sync;

/// The stores that a process works in. A logged file is served wherever it is met, also in a
/// store that nobody named, or one that lies inside another.
pub struct Stores {
    named: Vec<Vec<u8>>,
    opener: Box<Opener>,
    open: Mutex<Vec<Arc<Store>>>,
    /// Programs tend to ask about one file several times in a row.
    last: Mutex<Option<Found>>,
}

/// A placeholder, and the store that has its logs or else ought to.
#[derive(Clone)]
pub struct Found {
    pub store: Arc<Store>,
    pub placeholder: Placeholder,
}

impl Found {
    /// The placeholder that the logs belong to. `None` if they cannot be found.
    pub fn owner(&self) -> Result<Option<Identity>> {
        let Placeholder { id, stat } = self.placeholder;
        unless_out_of_descriptors(self.store.area(stat.uid).and_then(|area| stored::owner_of(&area, id)))
    }
}

/// A search goes on after a failure, but a lack of descriptors says nothing of what it looks for.
pub(super) fn unless_out_of_descriptors<T>(outcome: core::result::Result<T, impl Into<Error>>) -> Result<Option<T>> {
    match outcome.map_err(Into::into) {
        Err(error) if error.errno() == Errno::MFILE => Err(Errno::MFILE.into()),
        other => Ok(other.ok()),
    }
}

impl Stores {
    /// `named` are the roots of the stores that the user asked for. `opener` opens a store when it is first needed.
    pub fn new(named: Vec<Vec<u8>>, opener: impl Fn(&[u8]) -> Result<Arc<Store>> + Send + Sync + 'static) -> Self {
        Self { named, opener: Box::new(opener), open: Mutex::default(), last: Mutex::default() }
    }

    /// The store at `root`, which is absolute and free of links.
    pub fn at(&self, root: &[u8]) -> Result<Arc<Store>> {
        let mut open = self.open.lock();
        // One that was only met may have been removed and made again.
        let is_current = |store: &Store| {
            self.named.iter().any(|named| named == root)
                || Stat::at(CWD, root, AtFlags::empty()).is_ok_and(|now| now.is_same_file(&store.root.stat))
        };
        open.retain(|store| store.path() != root || is_current(store));
        if let Some(store) = open.iter().find(|store| store.path() == root) {
            return Ok(store.clone());
        }
        (self.opener)(root).inspect(|store| open.push(store.clone()))
    }

    /// The innermost named store that holds `path`.
    pub(super) fn named_around(&self, path: &[u8]) -> Option<&[u8]> {
        self.named.iter().map(Vec::as_slice).filter(|root| below(root, path).is_some()).max_by_key(|root| root.len())
    }

    /// The stores that could have the logs of a file at `path`, likeliest first: those above it,
    /// and then the named ones, which it may have been moved out of.
    fn near<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = Result<Arc<Store>>> + 'a {
        let above = self.named_around(path).into_iter().chain(Store::roots_of(split(path).0));
        above.chain(self.named.iter().map(Vec::as_slice)).map(|root| self.at(root))
    }

    /// The placeholder that `base` is on, whose attributes are `stat`. `None` is a plain file.
    pub fn find(&self, base: BorrowedFd<'_>, stat: &Stat) -> Result<Option<Found>> {
        if !may_be_placeholder(stat.mode, stat.size) {
            return Ok(None);
        }
        // Opening it again would cost the program its locks.
        let open = self.open.lock().clone();
        if let Some((file, store)) = open.into_iter().find_map(|store| store.attached(stat).zip(Some(store))) {
            return Ok(Some(Found { store, placeholder: Placeholder { id: file.control().id(), stat: *stat } }));
        }
        let placeholder = match Placeholder::read(base, stat) {
            // It is not open for reading, or only for direct I/O.
            Err(Error::Os(Errno::BADF | Errno::INVAL)) => match read_anew(base) {
                Err(Error::Os(Errno::ACCESS)) => self.find_by_inode(base, stat)?,
                read => read?,
            },
            read => read?,
        };
        placeholder.map_or(Ok(None), |placeholder| self.store_of(base, placeholder))
    }

    fn find_by_inode(&self, base: BorrowedFd<'_>, stat: &Stat) -> Result<Option<Placeholder>> {
        for store in self.near(&path_of(base)?) {
            if let Some(area) = unless_out_of_descriptors(store.and_then(|store| store.area(stat.uid)))?
                && let Some(id) = stored::find_by_inode(&area, stat.identity)?
            {
                return Ok(Some(Placeholder { id, stat: *stat }));
            }
        }
        Ok(None)
    }

    fn store_of(&self, base: BorrowedFd<'_>, placeholder: Placeholder) -> Result<Option<Found>> {
        let is_same = |last: &Found| {
            last.placeholder.id == placeholder.id && last.placeholder.stat.is_same_file(&placeholder.stat)
        };
        if let Some(last) = self.last.lock().clone().filter(is_same) {
            return Ok(Some(Found { placeholder, ..last }));
        }
        let (path, mut with_logs, mut first) = (path_of(base)?, None, None);
        for store in self.near(&path) {
            first.get_or_insert(store.clone());
            let Some(store) = unless_out_of_descriptors(store)? else { continue };
            let found = Found { store, placeholder };
            match found.owner()? {
                Some(owner) if owner.matches(placeholder.stat.identity) => {
                    return Ok(Some(self.last.lock().insert(found).clone()));
                }
                // A copy of a store may lie inside it, with the same ids.
                Some(_) => _ = with_logs.get_or_insert(found),
                None => {}
            }
        }
        // In a store, missing logs are damage. Elsewhere the text is just a file's contents.
        let around = first.transpose()?.filter(|store| below(store.path(), &path).is_some());
        Ok(with_logs.or(around.map(|store| Found { store, placeholder })))
    }

    /// Runs `work` on what `base` is found to be. `None` if it is plain, or has become so meanwhile.
    fn with_found<T>(
        &self,
        base: BorrowedFd<'_>,
        stat: &Stat,
        work: impl FnOnce(&Found) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let Some(found) = self.find(base, stat)? else { return Ok(None) };
        work(&found).or_else(|error| match Stat::of(base)? {
            _ if error.errno() == Errno::MFILE || error.errno() == Errno::ACCESS => Err(error),
            // Logs go when their file is flattened, or loses its last name.
            _ if !Placeholder::is_at(base, found.placeholder.id)? => Ok(None),
            Stat { links: 0, .. } => Err(Errno::STALE.into()),
            _ => Err(error),
        })
    }

    /// Opens the file that `base` is on, which may be an `O_PATH` descriptor. `None` is a plain file.
    /// With `will_change`, a placeholder that was copied outside Shunt first gets bytes of its own.
    ///
    /// ESTALE means that the file was removed just as it was opened: its name may have a new one.
    pub fn open(&self, base: BorrowedFd<'_>, will_change: bool) -> Result<Option<Handle>> {
        let mut stat = Stat::of(base)?;
        // Where there is no `O_TMPFILE`, a placeholder is empty for a moment.
        // A sandbox may lack /proc.
        if stat.is_regular()
            && stat.size == 0
            && !self.named.is_empty()
            && let Some(path) = path_of(base).tolerate(Errno::NOENT)?
        {
            self.named_around(&path).map_or(Ok(()), |root| self.at(root)?.finish_creation(base, &path))?;
            stat = Stat::fresh(base)?;
        }
        self.with_found(base, &stat, |found| {
            let handle = Handle::new(&found.store, found.store.attach(&found.placeholder)?);
            if will_change && handle.file.base.is_duplicate {
                handle.flatten(base, "it is a copy of a placeholder")?;
            }
            Ok(handle.is_logged(base)?.then_some(handle))
        })
    }

    /// The same for a descriptor that the process inherited or was sent, with the position that it has.
    pub fn adopt(&self, base: BorrowedFd<'_>, stat: &Stat) -> Result<Option<Handle>> {
        let joined = self.join_position(base, stat)?;
        // The position names the file, so the placeholder need not be opened to be read.
        let named = joined.as_ref().filter(|_| may_be_placeholder(stat.mode, stat.size));
        let attach = |(store, position): &(Arc<Store>, Position)| {
            store.attach(&Placeholder { id: position.file(), stat: *stat }).map(|file| Handle::new(store, file))
        };
        let handle = match named.map_or(Ok(None), |named| unless_out_of_descriptors(attach(named)))? {
            Some(handle) => Some(handle),
            None => self.open(base, false)?,
        };
        let Some(mut handle) = handle else {
            return joined.map_or(Ok(()), |(_, position)| position.leave(base, true)).map(|()| None);
        };
        let control = handle.file.control();
        let adopt = || control.host.positions()?.adopt(base, (control.id(), stat.identity.inode));
        handle.position = Some(joined.map_or_else(adopt, |(_, position)| Ok(position))?);
        Ok(handle.is_logged(base)?.then_some(handle))
    }

    fn join_position(&self, base: BorrowedFd<'_>, stat: &Stat) -> Result<Option<(Arc<Store>, Position)>> {
        let Some(token) = rustix::fs::tell(base).ok().filter(|&offset| may_be_token(offset)) else { return Ok(None) };
        for store in self.near(&path_of(base)?) {
            // The file may have changed hands since it was flattened.
            for uid in [stat.uid, rustix::process::geteuid().as_raw()] {
                let join = |store: Arc<Store>| {
                    let host = store.area(uid)?.host(Positions::is_of_shared_file(token))?;
                    Ok(host.positions()?.join(base, stat.identity.inode)?.map(|position| (store, position)))
                };
                if let joined @ Some(_) = unless_out_of_descriptors(store.clone().and_then(join))?.flatten() {
                    return Ok(joined);
                }
            }
        }
        Ok(None)
    }

    /// What `stat` is to show in place of the attributes of `base`. `None` if those are right.
    pub fn attributes(&self, base: BorrowedFd<'_>) -> Result<Option<Attributes>> {
        self.with_found(base, &Stat::of(base)?, |Found { store, placeholder }| {
            match stored::attributes(&*store.area(placeholder.stat.uid)?, placeholder.id)? {
                None => Handle::new(store, store.attach(placeholder)?).attributes(base),
                at_rest => Ok(at_rest),
            }
        })
    }
}

/// Reads a placeholder through a descriptor of its own. The file may be a plain one that the program has locked.
fn read_anew(base: BorrowedFd<'_>) -> Result<Option<Placeholder>> {
    let mut read = Err(Errno::AGAIN.into());
    environment().keeping_locks(&mut || {
        read = reopen(base, OFlags::RDONLY).map_err(Error::from).and_then(|fd| Placeholder::read(&fd, &Stat::of(&fd)?));
    });
    read
}
