//! `fcntl` and `ioctl`.

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use super::classify::{flatten_first, on_logged};
use super::landing::{self, Need, SETTING_FLAGS};
use super::{devices, duplicate, locks, unknown};
use crate::library::process::descriptors::{self, Kind};
use crate::library::runtime::call::{Call, Reply};

const FIBMAP: u32 = 1;
const FIOQSIZE: u32 = 0x5460;
const LOOP_SET_FD: u32 = 0x4c00;
const LOOP_CHANGE_FD: u32 = 0x4c06;
const LOOP_CONFIGURE: u32 = 0x4c0a;
const FICLONE: u32 = 0x4004_9409;
/// In either of the [`SETTING_FLAGS`], those of a synchronous, an immutable and an append-only file.
const BINDING_FLAGS: u32 = 0x38;
/// Requests whose structure names a second file, and where: `FICLONERANGE`, ext4's `MOVE_EXT`,
/// XFS's `EXCHANGE_RANGE`, `COMMIT_RANGE` and `SWAPEXT`, and F2FS's `MOVE_RANGE`.
const WITH_SECOND_FILE: [(u32, usize); 6] =
    [(0x4020_940d, 0), (0xc028_660f, 4), (0x4028_5881, 0), (0x4058_5883, 0), (0xc0c0_586d, 16), (0xc020_f509, 0)];

#[inline(always)]
pub fn fcntl(call: &Call) -> Reply {
    let fd = call.int(0);
    match call.int(1) {
        _ if descriptors::kind(fd) == Kind::Private => Err(Errno::BADF),
        libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => duplicate::dup(call),
        libc::F_SETFL if call.int(2) & !unknown::OPEN != 0 => unknown::flatten_arguments(call, 1),
        libc::F_SETFL => on_logged(fd, |file, base| {
            call.perform()?;
            file.set_flags(rustix::fs::fcntl_getfl(base)?);
            Ok(0)
        }),
        libc::F_GETLK | libc::F_SETLK | libc::F_SETLKW | libc::F_OFD_GETLK | libc::F_OFD_SETLK | libc::F_OFD_SETLKW => {
            locks::lock_range(call)
        }
        // Up to `F_GETOWNER_UIDS`, and from `F_SETLEASE` to `F_SETDELEG`: none touches a file's bytes.
        0..=17 | 1024..=1040 => Ok(None),
        _ => unknown::flatten_arguments(call, 1),
    }
}

pub fn ioctl(call: &Call) -> Reply {
    let (fd, request, argument) = (call.int(0), call.int(1) as u32, call.word(2));
    // Callers fall back to copying and reading, as on any file system without these.
    let refuse = |fd: i32| on_logged(fd, |_, _| Err(Errno::OPNOTSUPP.into()));
    let as_second = |fd: i32| landing::descriptor(fd, Need::Bytes).and_then(|()| refuse(fd));
    if let Some(&(_, at)) = WITH_SECOND_FILE.iter().find(|(each, _)| *each == request) {
        return refuse(fd).and_then(|_| call.load(argument.wrapping_add(at), 0).map_or(Ok(None), as_second));
    }
    let [number, family, ..] = request.to_le_bytes();
    match request {
        _ if request == libc::FIONREAD as u32 => on_logged(fd, |file, base| {
            let offset = file.seek(base, SeekFrom::Current(0))?;
            Ok(call.store(argument, file.size(base)?.wrapping_sub(offset) as i32).map(|()| 0)?)
        }),
        FIOQSIZE => match on_logged(fd, |file, base| file.attributes(base))?.flatten() {
            Some(attributes) => call.store(argument, attributes.blocks * 512).map(|()| Some(0)),
            None => Ok(None),
        },
        LOOP_SET_FD | LOOP_CHANGE_FD => devices::use_descriptor(argument as i32),
        LOOP_CONFIGURE => call.load(argument, 0).map_or(Ok(None), devices::use_descriptor),
        FICLONE => refuse(fd).and_then(|_| as_second(argument as i32)),
        FIBMAP => refuse(fd),
        _ if SETTING_FLAGS.contains(&request)
            && call.load(argument, 0).is_ok_and(|flags: u32| flags & BINDING_FLAGS != 0) =>
        {
            flatten_first(fd, "only the kernel can heed its flags")
        }
        _ => match (family, number) {
            // Terminals' and descriptors' requests; the block size, flags, versions, project ids,
            // labels, the file system's id, XFS's alignment and CephFS's layout.
            (b'T' | 0x15, _) | (0, 2) | (b'f' | b'v', 1..=4) | (b'X', 30..=32) | (0x94, 49) | (0x97, 1) => Ok(None),
            // Setting and getting Lustre's layouts. MPI-IO divides by the stripe's size.
            (b'f', 154 | 155 | 158 | 159) => Ok(None),
            // ext4's and fs-verity's, XFS's and Btrfs's.
            (b'f' | b'X' | 0x94, _) => refuse(fd),
            // An unknown request might reach the placeholder's bytes.
            _ => on_logged(fd, |_, _| Err(Errno::NOTTY.into())),
        },
    }
}
