//! `fcntl` and `ioctl`.

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::classify::on_logged;
use super::{devices, duplicate, locks};
use crate::library::process::descriptors::{self, Kind};
use crate::library::runtime::call::{Call, Reply, borrow};

const FIBMAP: u32 = 1;
const FIOQSIZE: u32 = 0x5460;
const LOOP_SET_FD: u32 = 0x4c00;
const LOOP_CHANGE_FD: u32 = 0x4c06;
const LOOP_CONFIGURE: u32 = 0x4c0a;
const FICLONE: u32 = 0x4004_9409;
const FICLONERANGE: u32 = 0x4020_940d;
const FIDEDUPERANGE: u32 = 0xc018_9436;
const FS_IOC_FIEMAP: u32 = 0xc020_660b;
/// The types of request that are for blocks: ext4's and fs-verity's, XFS's and Btrfs's.
const BLOCK_FAMILIES: [u8; 3] = [b'f', b'X', 0x94];
/// Those among them that only get or set flags, labels and project ids.
const HARMLESS: [(u8, u8); 5] = [(b'f', 1), (b'f', 2), (b'X', 31), (b'X', 32), (0x94, 49)];
/// `_IOC_WRITE`: the request passes something in.
const TAKES_INPUT: u32 = 1 << 30;

pub fn fcntl(call: &Call) -> Reply {
    let fd = call.int(0);
    match call.int(1) {
        _ if descriptors::kind(fd) == Kind::Private => Err(Errno::BADF),
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => duplicate::dup(call),
        libc::F_SETFL => on_logged(fd, |_, description| {
            call.perform()?;
            description.position.set_flags(rustix::fs::fcntl_getfl(borrow(fd))?);
            Ok(Some(0))
        }),
        libc::F_GETLK | libc::F_SETLK | libc::F_SETLKW | libc::F_OFD_GETLK | libc::F_OFD_SETLK | libc::F_OFD_SETLKW => {
            locks::lock_range(call)
        }
        _ => Ok(None),
    }
}

pub fn ioctl(call: &Call) -> Reply {
    let (fd, request, argument) = (call.int(0), call.int(1) as u32, call.word(2));
    // Callers fall back to copying and reading, as on any file system without these.
    let refuse = |fd: i32| on_logged(fd, |_, _| Err(Errno::OPNOTSUPP.into()));
    let [number, family, ..] = request.to_le_bytes();
    match request {
        _ if request == libc::FIONREAD as u32 => on_logged(fd, |_, description| {
            let offset = description.file.seek(&description.position, SeekFrom::Current(0))?;
            call.store(argument, description.file.size()?.wrapping_sub(offset) as i32)?;
            Ok(Some(0))
        }),
        FIOQSIZE => on_logged(fd, |_, description| {
            call.store(argument, description.file.attributes()?.blocks * 512)?;
            Ok(Some(0))
        }),
        LOOP_SET_FD | LOOP_CHANGE_FD => devices::use_descriptor(argument as i32),
        LOOP_CONFIGURE => call.load(argument, 0).map_or(Ok(None), devices::use_descriptor),
        FICLONE => refuse(fd).and_then(|_| refuse(argument as i32)),
        FICLONERANGE => refuse(fd).and_then(|_| refuse(call.load(argument, 0)?)),
        FIBMAP | FIDEDUPERANGE | FS_IOC_FIEMAP => refuse(fd),
        _ if BLOCK_FAMILIES.contains(&family)
            && request & TAKES_INPUT != 0
            && !HARMLESS.contains(&(family, number)) =>
        {
            refuse(fd)
        }
        _ => Ok(None),
    }
}
