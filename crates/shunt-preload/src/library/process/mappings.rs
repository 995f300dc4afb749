//! Moving a process's shared mappings from a file's mirror to the file, when that becomes plain.
#![allow(unsafe_code)]

use alloc::vec::Vec;

use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{Mode, OFlags};
use rustix::mm::{MapFlags, ProtFlags};
use shunt_log::{LoggedFile, Result, Stat, proc_path};

struct Area {
    start: usize,
    len: usize,
    offset: u64,
    access: ProtFlags,
}

/// A shared mapping keeps its file from being flattened, unless its process will move it.
pub struct Moving(Vec<Area>);

impl Moving {
    pub fn begin(file: &LoggedFile) -> Result<Self> {
        let moving = Self(file.mirror()?.map(|mirror| shared_areas_of(&mirror)).transpose()?.unwrap_or_default());
        if !moving.0.is_empty() {
            moving.remap(file.movable_mapping()?)?;
        }
        Ok(moving)
    }

    /// `plain` is the file if it has been flattened. Otherwise the mappings hold the mirror again.
    pub fn end(self, file: &LoggedFile, plain: Option<BorrowedFd<'_>>) -> Result<()> {
        match plain {
            _ if self.0.is_empty() => Ok(()),
            // Through an `O_PATH` descriptor, nothing can be mapped.
            Some(plain) => self.remap(plain).or_else(|_| {
                self.remap(rustix::fs::open(
                    proc_path(plain).as_str(),
                    OFlags::RDONLY | OFlags::CLOEXEC,
                    Mode::empty(),
                )?)
            }),
            None => self.remap(file.mapping(true)?),
        }
    }

    fn remap(&self, to: impl AsFd) -> Result<()> {
        for area in &self.0 {
            let flags = MapFlags::SHARED | MapFlags::FIXED;
            // SAFETY: the area is a read-only mapping, and is replaced by one of the same bytes.
            unsafe { rustix::mm::mmap(area.start as *mut _, area.len, area.access, flags, &to, area.offset) }?;
        }
        Ok(())
    }
}

fn shared_areas_of(mirror: &Stat) -> Result<Vec<Area>> {
    let text = super::peer::read_whole("/proc/self/maps")?;
    // Not by its device, which differs from `stat`'s on Btrfs and overlayfs.
    let is_a_mirror = |line: &&[u8]| line.ends_with(b".mirror");
    Ok(text.split(|&byte| byte == b'\n').filter(is_a_mirror).filter_map(|line| parse(line, mirror)).collect())
}

fn parse(line: &[u8], mirror: &Stat) -> Option<Area> {
    let mut fields = line.utf8_chunks().next()?.valid().split_ascii_whitespace();
    let [range, access, offset, _device, inode] = core::array::from_fn(|_| fields.next().unwrap_or_default());
    let (start, end) = range.split_once('-')?;
    let (start, end) = (usize::from_str_radix(start, 16).ok()?, usize::from_str_radix(end, 16).ok()?);
    let allowed = |letter, flag| if access.contains(letter) { flag } else { ProtFlags::empty() };
    let area = Area {
        start,
        len: end - start,
        offset: u64::from_str_radix(offset, 16).ok()?,
        access: allowed('r', ProtFlags::READ) | allowed('x', ProtFlags::EXEC),
    };
    (access.ends_with('s') && inode.parse() == Ok(mirror.identity.inode)).then_some(area)
}
