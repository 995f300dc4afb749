//! What is known of code that has been met before. It is kept beside the library.
//!
//! Code with sites has a file that holds its plan. Most code has none, and is only listed in the
//! index, so that it costs a program's start one small read. The index is a hash table of fixed
//! size: a key that is overwritten or lost is worked out again.

use alloc::format;
use alloc::vec::Vec;

use rustix::fd::OwnedFd;
use rustix::fs::{Mode, OFlags, Stat};
use rustix::process::{Resource, getrlimit};

use crate::library::process::job::job;
use crate::protocol::{COPY_SUFFIX, INDEX_SUFFIX};

const BUCKETS: u64 = 4096;
const KEYS_IN_BUCKET: usize = 8;

type Bucket = [[u8; 8]; KEYS_IN_BUCKET];

/// Names one segment of code in one build of a library.
#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    pub fn of_build(id: &[u8]) -> Self {
        let words = id.chunks(8).map(|chunk| chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        words.fold(Self(1), Self::and)
    }

    /// Without the device, which differs between the hosts that share a file.
    pub fn of_file(stat: &Stat) -> Self {
        let fields = [stat.st_size as u64, stat.st_ctime as u64, stat.st_ctime_nsec, stat.st_mtime as u64, stat.st_ino];
        fields.into_iter().fold(Self(2), Self::and)
    }

    pub fn and(self, word: u64) -> Self {
        let product = u128::from(self.0.rotate_left(23) ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
        Self((product >> 64) as u64 ^ product as u64)
    }

    pub fn plan_path(self) -> Vec<u8> {
        beside_library(&format!(".{:016x}", self.0))
    }

    pub fn plan(self) -> Option<OwnedFd> {
        open(&self.plan_path(), OFlags::RDONLY)
    }

    pub fn patched_copy(self) -> Option<OwnedFd> {
        open(&[&self.plan_path(), COPY_SUFFIX.as_bytes()].concat(), OFlags::RDONLY)
    }

    fn bucket_at(self) -> u64 {
        self.0 % BUCKETS * size_of::<Bucket>() as u64
    }
}

/// The keys of the code in which there is nothing to divert.
pub struct Index(Option<OwnedFd>);

impl Index {
    pub fn open() -> Self {
        Self(open(&beside_library(INDEX_SUFFIX), OFlags::RDONLY))
    }

    pub fn has(&self, key: Key) -> bool {
        self.bucket(key).contains(&key.0.to_ne_bytes())
    }

    pub fn add(&self, key: Key) {
        let free = self.bucket(key).iter().position(|each| *each == [0; 8]);
        let at = key.bucket_at() + 8 * free.unwrap_or((key.0 >> 32) as usize % KEYS_IN_BUCKET) as u64;
        // A write beyond the limit would kill the program.
        if getrlimit(Resource::Fsize).current.is_none_or(|limit| at + 8 <= limit)
            && let Some(file) = open(&beside_library(INDEX_SUFFIX), OFlags::WRONLY)
        {
            let _ = rustix::io::pwrite(file, &key.0.to_ne_bytes(), at);
        }
    }

    fn bucket(&self, key: Key) -> Bucket {
        let mut bucket = Bucket::default();
        if let Some(file) = &self.0 {
            let _ = rustix::io::pread(file, bucket.as_flattened_mut(), key.bucket_at());
        }
        bucket
    }
}

fn beside_library(suffix: &str) -> Vec<u8> {
    [&job().config.library, suffix.as_bytes()].concat()
}

fn open(path: &[u8], access: OFlags) -> Option<OwnedFd> {
    rustix::fs::open(path, access | OFlags::CLOEXEC, Mode::empty()).ok()
}
