//! The text that stands at a logged file's path.

use alloc::format;
use alloc::string::String;
use core::fmt;

use super::{VERSION, check_version};
use crate::sys::crc32c;
use crate::{Error, Result};

pub const LEN: u64 = 331;
/// While a file is flattened, its placeholder stands at a multiple of this, after the body.
pub const PERIOD: u64 = 1 << 20;

const OPENING: &str = "This is a placeholder: Shunt keeps the file's bytes in logs, under .shunt at\n\
the root of this store. Do not edit it, or copy it without that directory.\n\
To read the file:  shunt cat FILE\n\
To make it plain:  shunt flatten FILE\n";

/// Names a logged file's logs. Its top 32 bits tell in which boot the file was created.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub(crate) u128);

impl FileId {
    pub fn parse(text: &str) -> Option<Self> {
        let is_hex = text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        is_hex.then(|| u128::from_str_radix(text, 16).ok().map(Self))?
    }

    /// What this file's placeholder holds.
    pub fn placeholder_text(self) -> String {
        encode(self)
    }

    pub(crate) fn generate(boot: u64) -> Self {
        Self(u128::from(boot as u32) << 96 | crate::sys::random() >> 32)
    }

    pub(crate) fn is_from_boot(self, boot: u64) -> bool {
        (self.0 >> 96) as u32 == boot as u32
    }

    pub(crate) fn halves(self) -> [u64; 2] {
        [self.0 as u64, (self.0 >> 64) as u64]
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Whether a file of this `st_mode` and size could be a placeholder. Almost no plain file passes.
#[inline]
pub fn may_be_placeholder(mode: u32, size: u64) -> bool {
    size % PERIOD == LEN && mode & libc::S_IFMT == libc::S_IFREG
}

/// Whether one write is a whole placeholder, as when an archive of a store is unpacked.
#[inline]
pub fn looks_like_placeholder(bytes: &[u8]) -> bool {
    bytes.len() as u64 == LEN && bytes.starts_with(OPENING.as_bytes())
}

pub fn encode(id: FileId) -> String {
    let line = format!("shunt {VERSION} {id}");
    let text = format!("{OPENING}{line} {:08x}", crc32c(line.as_bytes()));
    format!("{text:width$}\n", width = LEN as usize - 1)
}

/// `None` is an ordinary file's content.
pub fn decode(text: &[u8]) -> Result<Option<FileId>> {
    let Some(rest) = text.strip_prefix(OPENING.as_bytes()) else { return Ok(None) };
    let damaged = || Error::damaged("the placeholder's last line is not what Shunt wrote");
    let line = core::str::from_utf8(rest).map_err(|_| damaged())?;
    let mut fields = line.split(' ').skip(1);
    check_version(fields.next().and_then(|version| version.parse().ok()).ok_or_else(damaged)?)?;
    let id = fields.next().and_then(FileId::parse).filter(|&id| encode(id).as_bytes() == text);
    id.map(Some).ok_or_else(damaged)
}
