//! The stores that a process has opened, and which of them a placeholder belongs to.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::fd::BorrowedFd;
use rustix::io::Errno;
use rustix_futex_sync::Mutex;
use shunt_log::{Error, FileId, Options, Placeholder, Result, Stat, Store, may_be_placeholder};

use super::job::{self, job};
use super::locate;
use crate::protocol::config::below;

#[derive(Default)]
pub struct Stores {
    open: Mutex<Vec<Arc<Store>>>,
    is_any_open: AtomicBool,
}

impl Stores {
    pub fn is_any_open(&self) -> bool {
        self.is_any_open.load(Acquire)
    }

    pub fn all(&self) -> Vec<Arc<Store>> {
        self.open.lock().clone()
    }

    pub fn at(&self, root: &[u8]) -> Result<Arc<Store>> {
        let mut open = self.open.lock();
        if let Some(store) = open.iter().find(|store| store.path() == root) {
            return Ok(store.clone());
        }
        if !self.is_any_open.swap(true, Release) {
            job::start_counting();
        }
        let is_synced = job().config.stores.iter().any(|store| store.path == root && store.has_relay);
        let store = Arc::new(Store::open(root, Options { host: job().host.clone(), is_synced, ..Options::default() })?);
        open.push(store.clone());
        Ok(store)
    }

    /// The stores that could hold the logs of a file at `path`, likeliest first: those above it,
    /// whether the job named them or not, and then the job's, which it may have been moved out of.
    pub fn near<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = Result<Arc<Store>>> + 'a {
        let config = &job().config;
        let mut rest = Some(path);
        let above = core::iter::from_fn(move || {
            let root = Store::root_of(locate::split(rest?).0)?;
            rest = Some(root).filter(|root| *root != b"/");
            Some(root)
        });
        let named = config.stores.iter().map(|store| store.path.as_slice());
        config
            .store_holding(path)
            .map(|store| store.path.as_slice())
            .into_iter()
            .chain(above)
            .chain(named)
            .map(|root| self.at(root))
    }

    /// The placeholder that `fd` is on, which may be an `O_PATH` descriptor. `None` is a plain file.
    pub fn find(&self, fd: BorrowedFd<'_>, stat: &Stat) -> Result<Option<(Arc<Store>, Placeholder)>> {
        if !may_be_placeholder(stat.mode, stat.size) {
            return Ok(None);
        }
        // Opening it again would cost the program its locks.
        for store in self.all() {
            if let Some(file) = store.attached(stat) {
                let is_plain = file.may_be_plain() && file.is_plain_now(fd)?;
                return Ok((!is_plain).then(|| (store, Placeholder { id: file.id(), stat: *stat })));
            }
        }
        let path = locate::path_of(fd)?;
        let Some(first) = self.near(&path).next().transpose()? else { return Ok(None) };
        let placeholder = match Placeholder::read(fd, stat) {
            // It is not open for reading, or only for direct I/O.
            Err(Error::Os(Errno::BADF | Errno::INVAL)) => first.identify(fd, c"", stat)?,
            read => read?,
        };
        let Some(placeholder) = placeholder else { return Ok(None) };
        // In a store, missing logs are damage. Elsewhere the text is just a file's contents.
        let store =
            self.with_logs(&path, stat.uid, placeholder.id).or_else(|| below(first.path(), &path).map(|_| first));
        Ok(store.map(|store| (store, placeholder)))
    }

    fn with_logs(&self, path: &[u8], uid: u32, id: FileId) -> Option<Arc<Store>> {
        self.near(path).flatten().find(|store| store.owner_of(uid, id).is_ok())
    }
}
