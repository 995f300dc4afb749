//! One visit to the store, and telling the user once of what failed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use shunt_log::Store;
use shunt_log::admin::{UserArea, Visits};

use crate::stores;

pub struct Chores {
    store: Arc<Store>,
    visits: BTreeMap<u32, Visits>,
    /// What failed at the last visit.
    failures: BTreeSet<String>,
}

impl Chores {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, visits: BTreeMap::new(), failures: BTreeSet::new() }
    }

    /// Returns whether all went well.
    pub fn tidy(&mut self) -> bool {
        let mut failures = BTreeSet::new();
        for uid in UserArea::users(&self.store).unwrap_or_default() {
            match UserArea::open(&self.store, uid).and_then(|area| self.visits.entry(uid).or_default().tidy(&area)) {
                Ok(files) => failures.extend(files.iter().map(|(id, error)| format!("logged file {id}: {error}"))),
                // Root only helps out in other users' areas, which they may spoil or remove as they like.
                Err(_) if uid != rustix::process::geteuid().as_raw() => {}
                Err(error) => failures.extend([error.to_string()]),
            }
        }
        for failure in failures.difference(&self.failures) {
            stores::warn(format_args!("{}: {failure}", stores::path_of(&self.store).display()));
        }
        self.failures = failures;
        self.failures.is_empty()
    }
}
