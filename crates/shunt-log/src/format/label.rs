//! The control file's first sector, which ordinary use never changes, and a new file's first page.

use core::mem::offset_of;

use super::control::{INLINE_LOG, LogEntry, PAGE, ROWS_AT, Row, WORDS_AT, Words};
use crate::format::placeholder::FileId;
use crate::format::record::{MAX_RECORDS, RingShape};
use crate::format::{VERSION, check_version, wire};
use crate::sys::{Identity, crc32c};
use crate::{Error, Result};

const MAGIC: u64 = u64::from_le_bytes(*b"ShuntCtl");
const FIELDS_LEN: usize = 11 * 8;
pub const MAX_RING_BYTES: u32 = 64 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Label {
    pub file: FileId,
    /// The one placeholder that may change and free these logs.
    pub placeholder: Identity,
    /// The control file itself, which differs once the store has been copied.
    pub own: Identity,
    /// The high bits of this control file's log numbers; 0 in a one-host file.
    pub session: u64,
    pub ring_bytes: u32,
    pub ring_records: u32,
}

impl Label {
    pub const LEN: usize = FIELDS_LEN + 8;

    pub fn encode(&self) -> [u8; Self::LEN] {
        let [low, high] = self.file.halves();
        let (placeholder, own) = (self.placeholder, self.own);
        let mut bytes = [0; Self::LEN];
        let identities = [placeholder.inode, placeholder.birth, own.inode, own.birth];
        wire::put_words(&mut bytes, &[MAGIC, VERSION, low, high]);
        wire::put_words(&mut bytes[32..], &identities);
        wire::put_words(&mut bytes[64..], &[self.session, self.ring_bytes.into(), self.ring_records.into()]);
        let sum = crc32c(&bytes[..FIELDS_LEN]);
        wire::put_words(&mut bytes[FIELDS_LEN..], &[sum.into()]);
        bytes
    }

    pub fn decode(bytes: &[u8], file: FileId) -> Result<Self> {
        let damaged = || Error::damaged(format_args!("the label of control file {file} is unreadable"));
        let bytes = bytes.get(..Self::LEN).ok_or_else(damaged)?;
        let [magic, version, _, _, inode, birth, own_inode, own_birth, session, ring_bytes, ring_records, sum] =
            wire::words(bytes);
        if magic != MAGIC || sum != crc32c(&bytes[..FIELDS_LEN]).into() {
            return Err(damaged());
        }
        check_version(version)?;
        let label = Self {
            file,
            placeholder: Identity { inode, birth },
            own: Identity { inode: own_inode, birth: own_birth },
            session,
            ring_bytes: ring_bytes as u32,
            ring_records: ring_records as u32,
        };
        let is_sound = label.ring_bytes <= MAX_RING_BYTES && label.ring_records as usize <= MAX_RECORDS;
        (is_sound && label.encode() == bytes).then_some(label).ok_or_else(damaged)
    }

    /// The first page of a new control file. Only a one-host file has an inline log.
    pub fn first_page(&self, boot: u64, mount: u64) -> alloc::vec::Vec<u8> {
        let mut page = alloc::vec![0; PAGE];
        page[..Self::LEN].copy_from_slice(&self.encode());
        let mut put = |at: usize, value: u64| wire::put_words(&mut page[at..], &[value]);
        put(WORDS_AT + offset_of!(Words, boot), boot);
        put(WORDS_AT + offset_of!(Words, mount), mount);
        put(WORDS_AT + offset_of!(Words, rows), 1);
        if self.session == 0 {
            put(ROWS_AT + offset_of!(Row, log) + offset_of!(LogEntry, number), INLINE_LOG);
            put(ROWS_AT + offset_of!(Row, log) + offset_of!(LogEntry, length), PAGE as u64);
        }
        page
    }

    pub fn ring(&self) -> RingShape {
        RingShape { bytes: self.ring_bytes as usize, records: self.ring_records as usize }
    }
}
