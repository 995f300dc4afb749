//! One visit to the store, and telling the user once of what failed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shunt_log::Store;

use crate::stores;

/// A sweep may walk through all of /proc.
const SWEEP_PAUSE: Duration = Duration::from_secs(5);

pub struct Chores {
    store: Arc<Store>,
    /// What failed at the last visit.
    failures: BTreeSet<String>,
    last_sweep: Instant,
}

impl Chores {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, failures: BTreeSet::new(), last_sweep: Instant::now() }
    }

    pub fn visit(&mut self) {
        self.tidy();
        if self.last_sweep.elapsed() >= SWEEP_PAUSE {
            for uid in users(&self.store) {
                // Positions that stay only take room.
                let _ = self.store.sweep_positions(uid, positions_of_all_descriptors);
            }
            self.last_sweep = Instant::now();
        }
    }

    /// Returns whether all went well.
    pub fn tidy(&mut self) -> bool {
        let mut failures = BTreeSet::new();
        for uid in users(&self.store) {
            match self.store.tidy(uid) {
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

fn users(store: &Store) -> Vec<u32> {
    stores::own_users(store).unwrap_or_default()
}

fn positions_of_all_descriptors() -> BTreeSet<u64> {
    let entries = |path: std::path::PathBuf| std::fs::read_dir(path).into_iter().flatten().flatten();
    let position = |info: std::fs::DirEntry| {
        std::fs::read_to_string(info.path()).ok()?.lines().next()?.strip_prefix("pos:")?.trim().parse().ok()
    };
    entries("/proc".into()).flat_map(|process| entries(process.path().join("fdinfo"))).filter_map(position).collect()
}
