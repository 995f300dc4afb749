//! The arguments of `readv`, `writev` and their `p…` and `…2` forms.

use rustix::io::Errno;
use syscalls::Sysno;

use crate::library::runtime::call::{Call, MAX_TRANSFER};

const KNOWN_FLAGS: i32 =
    libc::RWF_HIPRI | libc::RWF_DSYNC | libc::RWF_SYNC | libc::RWF_APPEND | libc::RWF_NOAPPEND | libc::RWF_DONTCACHE;

pub struct Vectors<'a> {
    call: &'a Call,
    pub count: usize,
    /// `None` is the descriptor's position.
    pub offset: Option<u64>,
    pub flags: i32,
}

impl<'a> Vectors<'a> {
    pub fn of(call: &'a Call) -> Result<Self, Errno> {
        let has_flags = call.is(Sysno::preadv2) || call.is(Sysno::pwritev2);
        let offset = match call.long(3) {
            _ if call.is(Sysno::readv) || call.is(Sysno::writev) => None,
            -1 if has_flags => None,
            offset => Some(u64::try_from(offset).map_err(|_| Errno::INVAL)?),
        };
        let vectors =
            Self { call, count: call.int(2) as u32 as usize, offset, flags: if has_flags { call.int(5) } else { 0 } };
        match vectors.flags {
            _ if vectors.count > libc::UIO_MAXIOV as usize => Err(Errno::INVAL),
            flags if flags & !KNOWN_FLAGS != 0 => Err(Errno::OPNOTSUPP),
            flags if flags & libc::RWF_APPEND != 0 && flags & libc::RWF_NOAPPEND != 0 => Err(Errno::INVAL),
            _ => Ok(vectors),
        }
    }

    /// Each part's address and length, cut to what one call may move.
    pub fn parts(&self) -> impl Iterator<Item = Result<(usize, usize), Errno>> {
        let mut room = MAX_TRANSFER;
        (0..self.count).map(move |index| {
            let part = self.call.load::<libc::iovec>(self.call.word(1), index)?;
            let len = isize::try_from(part.iov_len).map_err(|_| Errno::INVAL)?.unsigned_abs().min(room);
            room -= len;
            Ok((part.iov_base as usize, len))
        })
    }

    pub fn len(&self) -> Result<usize, Errno> {
        self.parts().map(|part| part.map(|(_, len)| len)).sum()
    }

    pub fn bytes(&self) -> impl Iterator<Item = Result<&'a [u8], Errno>> {
        self.parts().map(|part| part.and_then(|(address, len)| self.call.bytes(address, len)))
    }

    /// The same without an allocation, if all are good and have `room`.
    pub fn bytes_in<'r>(&self, room: &'r mut [&'a [u8]]) -> Option<&'r [&'a [u8]]> {
        let room = room.get_mut(..self.count)?;
        self.bytes().zip(&mut *room).try_for_each(|(part, place)| part.map(|bytes| *place = bytes)).ok()?;
        Some(room)
    }
}
