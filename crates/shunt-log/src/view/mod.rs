//! The reading side: from logs and rings to an index, from the index to a plan, from a plan to bytes.

mod cursor;
mod fetch;
mod index;
mod overlay;
mod pattern;
mod plan;
mod scan;
mod spans;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

pub(crate) use cursor::Cursor;
pub(crate) use fetch::{BlobReader, Logs};
pub(crate) use index::{Index, Origin};
pub(crate) use overlay::Overlay;
pub(crate) use pattern::Pattern;
pub(crate) use plan::{Plan, Source};
pub(crate) use scan::{Frame, Frames};

use crate::control::Head;

/// What one process knows of where a file's bytes are.
#[derive(Default)]
pub(crate) struct View {
    /// The state that all of this is complete for.
    pub head: Option<Head>,
    /// What the claims say, and how many of them that is.
    pub published: Index,
    pub claims: u64,
    /// What this host's logs say beyond that, and how far each has been read.
    pub local: Index,
    pub scanned: BTreeMap<u64, u64>,
    /// The control words that `local` was built under.
    pub basis: (u64, u64),
    pub overlay: Overlay,
    lists: plan::Lists,
}

impl View {
    pub fn forget_local(&mut self, basis: (u64, u64)) {
        (self.local, self.scanned, self.overlay, self.basis) =
            (Index::default(), BTreeMap::new(), Overlay::default(), basis);
    }

    /// No data lies between `start` and the offset returned.
    pub fn first_data_from(&self, start: u64) -> Option<u64> {
        let staged = self.overlay.rings.values().flat_map(|ring| &ring.records).filter(|record| record.end() > start);
        let indexed = [&self.published, &self.local].into_iter().filter_map(|index| index.first_data_from(start));
        staged.map(|record| record.offset.max(start)).chain(indexed).min()
    }
}

pub(crate) type HostName = Arc<str>;
