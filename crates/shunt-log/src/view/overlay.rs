//! A reader's copy of what is still in rings. Reading never has to write.

use alloc::collections::BTreeMap;

use crate::writer::Staged;

#[derive(Default)]
pub struct Overlay {
    pub rings: BTreeMap<usize, Staged>,
    /// For each slot, the latest note that is in the index.
    pub noted: BTreeMap<usize, u64>,
}
