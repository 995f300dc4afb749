//! Claims: the chain of symbolic links through which hosts publish their writes.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use super::MAX_SIZE;
use super::item::{Blob, Item};
use super::wire::{self, Reader};
use crate::sys::crc32c;

pub const MAX_HOST_LEN: usize = 100;
/// Twice this still fits an epoch.
pub const MAX_CLAIMS: u64 = (u32::MAX / 2 - 1) as u64;

pub fn is_host_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.');
    (1..=MAX_HOST_LEN).contains(&name.len()) && !name.starts_with('.') && name.bytes().all(allowed)
}

/// One host's news, and the state of the whole file after it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Claim {
    pub host: String,
    /// Which life of the host's control words this comes from, and the eras that it publishes.
    pub session: u64,
    pub from_era: u64,
    pub through_era: u64,
    /// Where in the host's logs the new [`Group`]s are.
    pub index: Blob,
    /// The rank of the groups that name none.
    pub epoch: u64,
    /// How far the appends among them move, as a wrapped difference.
    pub shift: u64,
    pub size: u64,
    /// The epoch of the latest truncation.
    pub cut: u64,
    /// The latest claim whose index holds everything; earlier ones need not be read.
    pub base: u64,
    /// The length of that index.
    pub base_len: u64,
    /// The latest claim that replaced all logs.
    pub compacted: u64,
    /// The bytes in all logs, as far as they are published.
    pub logged: u64,
}

impl Claim {
    pub fn encode(&self, number: u64) -> String {
        let mut text = self.host.clone();
        let state =
            [self.epoch, self.shift, self.size, self.cut, self.base, self.base_len, self.compacted, self.logged];
        for field in
            [number, self.session, self.from_era, self.through_era].iter().chain(&self.index.fields()).chain(&state)
        {
            text += &format!(",{field:x}");
        }
        format!("{text},{:08x}", crc32c(text.as_bytes()))
    }

    pub fn decode(text: &str, number: u64) -> Option<Self> {
        let mut fields = text.split(',');
        let host = fields.next().filter(|host| is_host_name(host))?.into();
        let mut next = || u64::from_str_radix(fields.next()?, 16).ok();
        next()?;
        let claim = Self {
            host,
            session: next()?,
            from_era: next()?,
            through_era: next().filter(|&era| era <= u32::MAX.into())?,
            index: Blob::from_fields([next()?, next()?, next()?, next()?, next()?])?,
            epoch: next().filter(|&epoch| epoch <= u32::MAX.into())?,
            shift: next()?,
            size: next().filter(|&size| size <= MAX_SIZE)?,
            cut: next()?,
            base: next().filter(|&base| base <= number)?,
            base_len: next()?,
            compacted: next().filter(|&compacted| compacted <= number)?,
            logged: next().filter(|&logged| logged <= MAX_SIZE)?,
        };
        (claim.encode(number) == text).then_some(claim)
    }
}

/// Items of one host that share a rank.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Group {
    pub host: String,
    pub placement: Placement,
    pub items: Vec<Item>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// At the claim's epoch, at the offsets written.
    Writes,
    /// After everything before the claim, moved by its shift.
    Appends,
    /// As an earlier claim had them.
    Fixed { epoch: u32, shift: u64 },
}

impl Group {
    pub fn encode(&self, out: &mut Vec<u8>) {
        wire::put_bytes(out, self.host.as_bytes());
        match self.placement {
            Placement::Writes => wire::put(out, 0),
            Placement::Appends => wire::put(out, 1),
            Placement::Fixed { epoch, shift } => wire::put_all(out, &[2, epoch.into(), shift]),
        }
        let mut items = Vec::new();
        self.items.iter().for_each(|item| item.encode(&mut items));
        wire::put_bytes(out, &items);
    }

    pub fn decode_all(bytes: &[u8]) -> Option<Vec<Self>> {
        let (mut reader, mut groups) = (Reader(bytes), Vec::new());
        while !reader.is_empty() {
            let host = core::str::from_utf8(reader.bytes()?).ok().filter(|host| is_host_name(host))?.into();
            let placement = match reader.number()? {
                0 => Placement::Writes,
                1 => Placement::Appends,
                2 => Placement::Fixed { epoch: reader.small()?, shift: reader.number()? },
                _ => return None,
            };
            groups.push(Self { host, placement, items: Item::decode_all(reader.bytes()?)? });
        }
        Some(groups)
    }
}
