//! What a process and its envoy say. A connection carries one request and its answer, each after its length.
//! On a network file system, an ask for a plain file comes with a descriptor of it.

use alloc::string::String;
use alloc::vec::Vec;

use super::Region;
use crate::format::placeholder::FileId;
use crate::format::wire::{Reader, put, put_all, put_bytes};

/// No message, on a host or between hosts, is longer.
pub const MAX_MESSAGE: usize = 20 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// That no other host has pending writes.
    Look,
    /// The same for good: the file is mapped, or the kernel uses it.
    Shun,
    /// To write through the kernel, as other hosts may too, while none of them reads.
    Plain,
    /// To write these bytes.
    Part { offset: u64, len: u64 },
    /// To do anything.
    Whole,
}

impl Need {
    fn words(self) -> [u64; 3] {
        match self {
            Self::Look => [0; 3],
            Self::Shun => [1, 0, 0],
            Self::Plain => [2, 0, 0],
            Self::Part { offset, len } => [3, offset, len],
            Self::Whole => [4, 0, 0],
        }
    }

    fn from_words([kind, offset, len]: [u64; 3]) -> Self {
        [Self::Look, Self::Shun, Self::Plain, Self::Part { offset, len }, Self::Whole][kind as usize % 5]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Want {
    pub need: Need,
    /// What will do as well, because the file system gets the call right by itself: [`Need::Look`] or [`Need::Plain`].
    pub if_plain: Option<Need>,
    pub to_buffer: bool,
}

impl Want {
    pub const LOOK: Self = Self::only(Need::Look);

    #[inline]
    pub const fn only(need: Need) -> Self {
        Self { need, if_plain: None, to_buffer: false }
    }

    /// Whether `need` is enough for it.
    #[inline]
    pub fn can_do_with(self, need: Need) -> bool {
        self.need == need || self.if_plain == Some(need) && !self.to_buffer
    }

    pub fn words(self) -> [u64; 4] {
        let ([kind, offset, len], if_plain) = (self.need.words(), self.if_plain.map_or(0, |need| need.words()[0] + 1));
        [kind, offset, len, if_plain << 1 | u64::from(self.to_buffer)]
    }

    pub fn from_words([kind, offset, len, flags]: [u64; 4]) -> Self {
        let need = |kind| Need::from_words([kind, offset, len]);
        Self { need: need(kind), if_plain: (flags >> 1).checked_sub(1).map(need), to_buffer: flags & 1 != 0 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ask {
    pub inode: u64,
    pub want: Want,
    /// For a part: where it and the writes after it are likely to go.
    pub wish: Region,
    pub subject: Subject,
}

/// What the envoy must know of a file, besides its inode.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Subject {
    /// A logged file's owner and id.
    pub logged: Option<(u32, FileId)>,
    /// A plain file's path from the store's root, if it has one.
    pub path: Vec<u8>,
    /// This host's kernel takes it for empty, and so has no old pages of it.
    pub is_empty: bool,
}

/// Small writes, in the order of their offsets, for the hosts that join them with others' and land them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parcel<'a> {
    pub inode: u64,
    pub path: &'a [u8],
    /// The file system's unit for the file.
    pub stripe: u64,
    /// The writers that fill its gaps may still be at work.
    pub is_patient: bool,
    /// Its writer's last lap was joined with theirs.
    pub is_in_step: bool,
    /// The file has had other writers on this host.
    pub has_company: bool,
    /// Offsets and lengths. The bytes lie one after another in `data`.
    pub runs: Vec<(u64, u64)>,
    pub data: &'a [u8],
}

impl Parcel<'_> {
    /// Fewer are written where they are.
    pub const FEWEST_RUNS: usize = 4;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request<'a> {
    /// The right stays with the host at least until the connection is closed.
    Ask(Ask),
    Land(Parcel<'a>),
    /// Is answered once the host is in, or stranded, with what is known of that.
    Attend,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    /// The table's count for the file.
    pub recalls: u64,
    pub may_look: bool,
    pub is_plain: bool,
    pub is_whole: bool,
    pub may_buffer: bool,
    pub region: Region,
    /// Some host has died or fallen silent.
    pub has_absent: bool,
    /// A silent host that may have writes to the file, or nothing.
    pub doubt: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answer {
    Granted(Grant),
    /// A parcel is in its file, and had its share in so many calls.
    Landed(u64),
    /// There are no rights to be had, or the parcel is the process's own to land.
    Declined,
    /// In words.
    State(String),
    /// The parcel is the process's own to land, but its next ones are likely to be joined again.
    Apart,
}

fn numbers<const N: usize>(reader: &mut Reader<'_>) -> Option<[u64; N]> {
    let mut all = [0; N];
    all.iter_mut().try_for_each(|each| reader.number().map(|number| *each = number)).map(|()| all)
}

fn text(reader: &mut Reader<'_>) -> Option<String> {
    Some(str::from_utf8(reader.bytes()?).ok()?.into())
}

impl<'a> Request<'a> {
    /// The message is this, and then the second part.
    pub fn encode(&self) -> (Vec<u8>, &'a [u8]) {
        let mut out = Vec::new();
        match self {
            Self::Ask(ask) => {
                let Subject { logged, ref path, is_empty } = ask.subject;
                let (uid, FileId(id)) = logged.unwrap_or((0, FileId(0)));
                let file =
                    [0, ask.inode, is_empty.into(), logged.is_some().into(), uid.into(), id as u64, (id >> 64) as u64];
                [&file[..], &ask.want.words(), &ask.wish.words()].iter().for_each(|words| put_all(&mut out, words));
                put_bytes(&mut out, path);
                (out, &[])
            }
            Self::Land(parcel) => {
                put_all(&mut out, &[1, parcel.inode, parcel.stripe]);
                put_all(&mut out, &[parcel.is_patient, parcel.is_in_step, parcel.has_company].map(u64::from));
                put(&mut out, parcel.runs.len() as u64);
                parcel.runs.iter().for_each(|&(offset, len)| put_all(&mut out, &[offset, len]));
                put_bytes(&mut out, parcel.path);
                (out, parcel.data)
            }
            Self::Attend => (Vec::from([2]), &[]),
        }
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let reader = &mut Reader(bytes);
        Some(match reader.number()? {
            0 => {
                let [inode, is_empty, is_logged, uid, low, high] = numbers(reader)?;
                let logged = (is_logged != 0).then_some((uid as u32, FileId(u128::from(high) << 64 | u128::from(low))));
                let (want, wish) = (Want::from_words(numbers(reader)?), Region::from_words(numbers(reader)?));
                let subject = Subject { logged, path: reader.bytes()?.into(), is_empty: is_empty != 0 };
                Self::Ask(Ask { inode, want, wish, subject })
            }
            1 => {
                let [inode, stripe, flags @ .., count] = numbers::<6>(reader)?;
                let runs = (0..count).map(|_| numbers(reader).map(<(u64, u64)>::from)).collect::<Option<Vec<_>>>()?;
                let (path, len) = (reader.bytes()?, runs.iter().try_fold(0, |sum: u64, run| sum.checked_add(run.1))?);
                let data = Some(reader.0).filter(|data| data.len() as u64 == len)?;
                let [is_patient, is_in_step, has_company] = flags.map(|flag| flag != 0);
                Self::Land(Parcel { inode, path, stripe, is_patient, is_in_step, has_company, runs, data })
            }
            2 => Self::Attend,
            _ => return None,
        })
    }
}

impl Answer {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        match self {
            Self::Granted(grant) => {
                put_all(&mut out, &[0, grant.recalls]);
                let flags = [grant.may_look, grant.is_plain, grant.is_whole, grant.may_buffer, grant.has_absent];
                put_all(&mut out, &flags.map(u64::from));
                put_all(&mut out, &grant.region.words());
                put_bytes(&mut out, grant.doubt.as_bytes());
            }
            Self::Landed(calls) => put_all(&mut out, &[1, *calls]),
            Self::Declined => put(&mut out, 2),
            Self::Apart => put(&mut out, 4),
            Self::State(state) => {
                put(&mut out, 3);
                put_bytes(&mut out, state.as_bytes());
            }
        }
        out
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let reader = &mut Reader(bytes);
        Some(match reader.number()? {
            0 => {
                let recalls = reader.number()?;
                let [may_look, is_plain, is_whole, may_buffer, has_absent] =
                    numbers(reader)?.map(|flag: u64| flag != 0);
                let (region, doubt) = (Region::from_words(numbers(reader)?), text(reader)?);
                Self::Granted(Grant { recalls, may_look, is_plain, is_whole, may_buffer, region, has_absent, doubt })
            }
            1 => Self::Landed(reader.number()?),
            2 => Self::Declined,
            3 => Self::State(text(reader)?),
            4 => Self::Apart,
            _ => return None,
        })
    }
}
