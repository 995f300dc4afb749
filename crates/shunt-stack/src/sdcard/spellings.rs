//! Finds how a name is spelled on disk, without reading the directory for every miss.

use std::ffi::{OsStr, OsString};
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use shunt_vfs::{FileSystem, Ino, Result};

use crate::Mirror;
use crate::listing::all_names;

const INDEXED_DIRECTORIES: usize = 256;

#[derive(Default)]
pub(super) struct Spellings(Mutex<FxHashMap<Ino, Index>>);

struct Index {
    /// Only what was made behind the mount can have several spellings.
    by_folded: FxHashMap<Vec<u8>, Vec<OsString>>,
    changed: SystemTime,
    /// A change behind the mount can hide among ours, so an index also expires.
    read_at: Instant,
}

fn fold(name: &OsStr) -> Vec<u8> {
    match name.to_str() {
        Some(text) if !text.is_ascii() => {
            // By way of upper case, so that a final sigma meets the other one.
            let letters = text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase);
            letters.collect::<String>().into_bytes()
        }
        _ => name.as_encoded_bytes().to_ascii_lowercase(),
    }
}

fn changed(mirror: &Mirror, directory: Ino) -> Result<SystemTime> {
    Ok(mirror.getattr(&mirror.daemon(), directory, None)?.ctime)
}

impl Index {
    fn spelling(&self, name: &OsStr) -> Option<OsString> {
        let spellings = self.by_folded.get(&fold(name))?;
        spellings.iter().find(|spelling| *spelling == name).or(spellings.iter().min()).cloned()
    }
}

impl Spellings {
    /// The name in `directory` that differs from `name` in case at most.
    pub(super) fn find(&self, mirror: &Mirror, directory: Ino, name: &OsStr) -> Result<Option<OsString>> {
        let changed = changed(mirror, directory)?;
        let current =
            |index: &&Index| index.changed == changed && index.read_at.elapsed() < mirror.options().cache.ttl();
        if let Some(index) = self.0.lock().get(&directory).filter(current) {
            return Ok(index.spelling(name));
        }
        let mut index = Index { by_folded: FxHashMap::default(), changed, read_at: Instant::now() };
        for listed in all_names(mirror, &mirror.daemon(), directory)? {
            index.by_folded.entry(fold(&listed.name)).or_default().push(listed.name);
        }
        let spelling = index.spelling(name);
        let mut indexes = self.0.lock();
        if indexes.len() >= INDEXED_DIRECTORIES {
            indexes.clear();
        }
        indexes.insert(directory, index);
        Ok(spelling)
    }

    /// Keeps an index in step with a change through the mount.
    pub(super) fn update(&self, mirror: &Mirror, directory: Ino, name: &OsStr, exists: bool) {
        let changed = changed(mirror, directory);
        if let (Some(index), Ok(changed)) = (self.0.lock().get_mut(&directory), changed) {
            let folded = fold(name);
            let mut spellings = index.by_folded.remove(&folded).unwrap_or_default();
            spellings.retain(|spelling| spelling != name);
            spellings.extend(exists.then(|| name.to_owned()));
            if !spellings.is_empty() {
                index.by_folded.insert(folded, spellings);
            }
            index.changed = changed;
        }
    }
}
