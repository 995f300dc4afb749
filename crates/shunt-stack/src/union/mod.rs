//! Several directories as one, as mergerfs makes.
//!
//! Locks are taken in this order: an open file's gate, `shape`, `tree`, the mirror's. While `shape` is
//! held, a branch is called only through [`Disk::run`](disk::Disk::run), so that one which hangs lets go.

mod attributes;
mod branches;
mod control;
mod copies;
mod directories;
mod disk;
mod errands;
mod files;
mod globs;
mod guards;
mod image;
mod names;
mod operations;
mod options;
mod placing;
mod policy;
mod pool;
mod renaming;
mod tree;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use shunt_vfs::FileSystem;

pub use branches::{Branch, BranchMode};
use disk::Rack;
use files::OpenInodes;
pub use files::UnionFile;
pub use operations::UnionDir;
pub use options::{Refusal, UnionOptions};
use pool::Pool;
use tree::Tree;

use crate::{Lifetimes, Mirror, MirrorOptions};

/// Short, so that a disk can be unmounted soon after its last use.
const KEPT_OPEN: Duration = Duration::from_millis(20);

/// One [`Mirror`] with a root for each [`Branch`]. Policies say which branch's copy a name stands for, and
/// which get a change or a new file; directories of the same name are joined.
pub struct Union {
    rack: Arc<Rack>,
    pool: RwLock<Arc<Pool>>,
    configuring: Mutex<()>,
    /// When the disks were last looked at, and the epoch that was last acted on.
    surveyed: Mutex<(Option<Instant>, u64)>,
    tree: Mutex<Tree>,
    /// Exclusive while a change spans branches, so that nobody sees half of it.
    shape: RwLock<()>,
    open_inodes: OpenInodes,
}

impl Union {
    /// Joins the branches of `options`, which need not be there yet. It may wait for them to be mounted.
    pub fn new(mut options: UnionOptions, mut mirror: MirrorOptions) -> io::Result<Self> {
        mirror.never_forget |= options.is_on("never-forget-nodes");
        let rack = Rack::new(Mirror::without_source(mirror, KEPT_OPEN)?, options.seconds("branch-timeout"))?;
        let mut policy = rack.mirror.policy();
        options.lifetimes.apply(&mut policy);
        options.lifetimes = Lifetimes {
            attributes: Some(policy.attr_ttl),
            names: Some(policy.name_ttl),
            missing_names: Some(policy.missing_ttl),
        };
        let pool = Pool::new(&rack, options, None);
        pool.wait_for_mounts(&rack)?;
        pool.disks.iter().filter(|disk| disk.look()).for_each(|disk| _ = disk.is_read_only());
        Ok(Self {
            rack,
            pool: RwLock::new(Arc::new(pool)),
            configuring: Mutex::default(),
            surveyed: Mutex::default(),
            tree: Mutex::new(Tree::new()),
            shape: RwLock::default(),
            open_inodes: OpenInodes::default(),
        })
    }

    fn mirror(&self) -> &Mirror {
        &self.rack.mirror
    }

    fn pool(&self) -> Arc<Pool> {
        self.pool.read().clone()
    }
}
