//! The calls that a program which bypasses libc makes only after the minder has flattened the
//! files that they name.

use syscalls::Sysno;

/// Where a call's arguments hold a path.
#[derive(Debug, Clone, Copy)]
pub struct PathArgument {
    /// `None` is the working directory.
    pub directory: Option<usize>,
    pub path: usize,
    pub follows: Follows,
}

/// Whether a link at the end of the path is followed.
#[derive(Debug, Clone, Copy)]
pub enum Follows {
    Always,
    Never,
    /// Unless this argument has `AT_SYMLINK_NOFOLLOW`.
    UnlessFlagged(usize),
    /// If this argument has `AT_SYMLINK_FOLLOW`.
    IfFlagged(usize),
}

#[derive(Debug, Clone, Copy)]
pub enum Effect {
    /// The file's bytes, size or owner are used or changed.
    Uses(PathArgument),
    /// The name goes.
    Removes(PathArgument),
    /// The file gets another name.
    Links(PathArgument, PathArgument),
    /// The first name replaces the second; flags, if any, are in the argument given.
    Renames(PathArgument, PathArgument, Option<usize>),
}

const fn at(directory: usize, follows: Follows) -> PathArgument {
    PathArgument { directory: Some(directory), path: directory + 1, follows }
}

#[cfg(target_arch = "x86_64")]
const fn here(path: usize, follows: Follows) -> PathArgument {
    PathArgument { directory: None, path, follows }
}

use Effect::{Links, Removes, Renames, Uses};
use Follows::{Always, IfFlagged, Never, UnlessFlagged};

pub const CALLS: &[(Sysno, Effect)] = &[
    (Sysno::openat, Uses(at(0, Always))),
    (Sysno::openat2, Uses(at(0, Always))),
    (super::FSTATAT, Uses(at(0, UnlessFlagged(3)))),
    (Sysno::statx, Uses(at(0, UnlessFlagged(2)))),
    (Sysno::truncate, Uses(PathArgument { directory: None, path: 0, follows: Always })),
    (Sysno::execve, Uses(PathArgument { directory: None, path: 0, follows: Always })),
    (Sysno::execveat, Uses(at(0, Always))),
    (Sysno::fchownat, Uses(at(0, UnlessFlagged(4)))),
    (Sysno::utimensat, Uses(at(0, UnlessFlagged(3)))),
    (Sysno::name_to_handle_at, Uses(at(0, IfFlagged(4)))),
    (Sysno::unlinkat, Removes(at(0, Never))),
    (Sysno::linkat, Links(at(0, IfFlagged(4)), at(2, Never))),
    (Sysno::renameat, Renames(at(0, Never), at(2, Never), None)),
    (Sysno::renameat2, Renames(at(0, Never), at(2, Never), Some(4))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::open, Uses(here(0, Always))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::creat, Uses(here(0, Always))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::stat, Uses(here(0, Always))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::lstat, Uses(here(0, Never))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::chown, Uses(here(0, Always))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::lchown, Uses(here(0, Never))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::unlink, Removes(here(0, Never))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::link, Links(here(0, Never), here(1, Never))),
    #[cfg(target_arch = "x86_64")]
    (Sysno::rename, Renames(here(0, Never), here(1, Never), None)),
];
