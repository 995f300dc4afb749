//! Turns lower inode numbers into the mirror's.
//!
//! A volume is one device as it is reached from one root. Its files have their lower numbers, mixed
//! with a salt that follows from the way there. So `st_ino` is the same whenever a file is seen, and
//! the source's own files keep their numbers.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use rustc_hash::FxHashMap;
use rustix::fs::FsWord;
use shunt_vfs::{Ino, ROOT};

use super::status::Status;

pub(super) type VolumeId = u32;

#[derive(Clone, Copy)]
pub(super) struct Volume {
    pub(super) root: Ino,
    pub(super) device: u64,
    /// The lower number of the root, if that is on this volume.
    pub(super) top: u64,
    salt: u64,
    /// Its type, once that has been asked.
    pub(super) file_system: Option<FsWord>,
}

impl Volume {
    pub(super) fn number(&self, lower: u64) -> Ino {
        // The root trades numbers with whatever has the one that a root must have.
        let traded = match lower {
            _ if lower == self.top => ROOT,
            ROOT => self.top,
            _ => lower,
        };
        if traded == self.salt { Ino::MAX } else { traded ^ self.salt }
    }
}

#[derive(Default)]
pub(super) struct Volumes {
    pub(super) all: Vec<Volume>,
    /// By the volume that was left, the device that was entered, and the link that led there.
    crossings: FxHashMap<(VolumeId, u64, u64), VolumeId>,
}

/// The same in every run, and small enough for a signed number.
pub(crate) fn stable_hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value) >> 2
}

/// It leaves alone the low bits, which are all that most lower numbers have.
pub(super) fn salt_for(way: impl Hash) -> u64 {
    stable_hash(way) & !0xFFFF_FFFF | 1 << 32
}

impl Volumes {
    pub(super) fn get(&self, id: VolumeId) -> &Volume {
        &self.all[id as usize]
    }

    pub(super) fn add(&mut self, volume: Volume) -> VolumeId {
        self.all.push(volume);
        (self.all.len() - 1) as VolumeId
    }

    /// A volume for a root that has not been seen yet.
    pub(super) fn add_root(&mut self, salt: u64) -> VolumeId {
        self.add(Volume { root: ROOT ^ salt, device: 0, top: ROOT, salt, file_system: None })
    }

    /// The volume of a file that was found in a directory on `from`.
    pub(super) fn reached(&mut self, from: VolumeId, status: &Status) -> VolumeId {
        let (left, device) = (*self.get(from), status.device());
        if device == left.device && status.link == 0 {
            return from;
        }
        let way = (from, device, status.link);
        self.crossings.get(&way).copied().unwrap_or_else(|| {
            let id = self.add(Volume {
                root: left.root,
                device,
                top: ROOT,
                salt: salt_for((left.salt, device, status.link)),
                file_system: None,
            });
            self.crossings.insert(way, id);
            id
        })
    }
}
