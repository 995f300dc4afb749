//! Whether a descriptor or a name may be a logged file's.

use rustix::fd::BorrowedFd;
use rustix::io::Errno;
use shunt_log::{may_be_placeholder, may_be_token};

use crate::library::process::description::Description;
use crate::library::process::descriptors::{self, Kind};
use crate::library::process::state::{Process, with_base};
use crate::library::process::{section, spare};
use crate::library::runtime::call::{Name, Reply, borrow};

/// What `fd` is, as far as that can be told outside a section. `Logged` stands for "may be".
#[inline]
pub fn classify(fd: i32) -> Kind {
    match descriptors::kind(fd) {
        Kind::Unknown => examine(fd),
        known => known,
    }
}

#[cold]
fn examine(fd: i32) -> Kind {
    let stat = match rustix::fs::fstat(borrow(fd)) {
        Ok(stat) => stat,
        // These say nothing of the file, and the call itself may succeed.
        Err(Errno::IO | Errno::NOMEM) => return Kind::Logged,
        Err(_) => return Kind::Plain,
    };
    match stat.st_mode & libc::S_IFMT {
        libc::S_IFREG if may_be_placeholder(stat.st_mode, stat.st_size as u64) => Kind::Logged,
        // It was flattened, and its position has yet to be handed back.
        libc::S_IFREG if !descriptors::is_fresh(fd) && rustix::fs::tell(borrow(fd)).is_ok_and(may_be_token) => {
            Kind::Logged
        }
        _ => {
            descriptors::mark(fd, Kind::Plain);
            Kind::Plain
        }
    }
}

/// Drivers are spared [`size_of_new`].
pub const DEVICES: &[u8; 5] = b"/dev/";

/// The low bits of a file's size, while its descriptor's position is 0. That costs half of what `fstat` does.
#[inline(always)]
pub fn size_of_new(fd: i32) -> Option<u64> {
    rustix::io::ioctl_fionread(borrow(fd)).ok().map(|size| size & 0xffff_ffff)
}

#[inline]
pub fn may_be_logged(fd: i32) -> Result<bool, Errno> {
    match classify(fd) {
        Kind::Private => Err(Errno::BADF),
        kind => Ok(kind == Kind::Logged),
    }
}

/// Runs `work` in a section if `fd` is on a logged file. `None` is for the kernel to deal with.
pub fn on_logged<T>(
    fd: i32,
    mut work: impl FnMut(&Description, BorrowedFd<'_>) -> shunt_log::Result<T>,
) -> Result<Option<T>, Errno> {
    if !may_be_logged(fd)? {
        return Ok(None);
    }
    on_names(&[Name::of(borrow(fd))], |process| process.with_description(fd, |file| work(file, borrow(fd))))
}

/// Runs `work` in a section, on an `O_PATH` descriptor of what `name` leads to.
pub fn on_base<T>(
    name: Name<'_>,
    mut work: impl FnMut(&Process, BorrowedFd<'_>) -> shunt_log::Result<Option<T>>,
) -> Result<Option<T>, Errno> {
    on_names(&[name], |process| with_base(name, |base| work(process, base)))
}

/// Runs `work`, for a call that takes `names`, in a section.
pub fn on_names<T>(names: &[Name<'_>], work: impl FnMut(&Process) -> shunt_log::Result<T>) -> Result<T, Errno> {
    section::enter(|process| spare::with_descriptors(process, names, work))
}

/// The name, if it has a placeholder's size. Whatever is wrong with it is the kernel's to report.
#[inline]
pub fn suspect(name: Result<Name<'_>, Errno>) -> Option<Name<'_>> {
    let is_plain = |fd| matches!(descriptors::kind(fd), Kind::Plain | Kind::Buffered);
    let unknown = name.ok().filter(|name| !name.descriptor().is_some_and(is_plain));
    unknown.filter(|name| name.stat().is_ok_and(|stat| may_be_placeholder(stat.mode, stat.size)))
}

/// Flattens the file behind `fd`, if it is logged, and leaves the call to the kernel.
pub fn flatten_first(fd: i32, why: &str) -> Reply {
    on_logged(fd, |file, base| file.flatten(base, why)).map(|_| None)
}

/// The same for the file that `name` leads to.
pub fn flatten_named(name: Name<'_>, why: &str) -> Reply {
    on_base(name, |process, base| process.flatten_base(base, why)).map(|_| None)
}
