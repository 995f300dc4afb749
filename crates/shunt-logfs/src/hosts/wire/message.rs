//! The messages. A file is named by its inode, which is the same on all hosts.

use std::net::SocketAddr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// How to reach an envoy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    /// Its host's name on the roll.
    pub name: String,
    /// Tells it from the host's earlier and later envoys.
    pub id: u64,
    /// Keepers for which this is equal share a loopback address.
    pub place: String,
    pub addresses: Vec<SocketAddr>,
    /// It listens beyond that address.
    pub is_wide: bool,
    pub has_mailbox: bool,
}

/// A caller's first message.
#[derive(Serialize, Deserialize)]
pub enum Opening {
    Join(Card),
    /// Is answered with the lander's clock, in milliseconds. Then come shipments.
    Land,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToArbiter {
    /// The host has given up all rights of earlier terms, unless others went on without it and it `must_recover`.
    Ready {
        must_recover: bool,
        shunned: Vec<u64>,
    },
    Ask {
        ticket: u64,
        inode: u64,
        want: [u64; 4],
        wish: [u64; 6],
        is_logged: bool,
    },
    /// The answer to a recall. `was_busy` says that the host wrote until its time was up.
    Released {
        inode: u64,
        was_busy: bool,
    },
    /// Asks to be recalled, so that no grant can cross a release.
    Spare {
        inode: u64,
    },
    Watching,
    /// Who lands a file's ranges in one `stretch` of it.
    Landers {
        ticket: u64,
        inode: u64,
        stretch: u32,
    },
    Survey {
        ticket: u64,
    },
    Ping,
    Bye,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Right {
    pub may_look: bool,
    pub is_plain: bool,
    pub is_whole: bool,
    pub may_buffer: bool,
    /// No other host has had a right to the file since this one got its first.
    pub is_alone: bool,
    pub region: Option<[u64; 6]>,
}

impl Right {
    pub fn may_write(&self) -> bool {
        self.is_whole || self.is_plain || self.region.is_some()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Landers {
    pub cards: Vec<Card>,
    pub company: Company,
}

/// What the other hosts have to do with a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Company {
    Nobody,
    /// They are at work in the store, and may yet write it.
    Neighbours,
    /// They write parts of it, so a small write is likely to be slow.
    Peers,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FromArbiter {
    /// All other hosts are still, so this one can deal with its absence.
    Recover,
    Welcome {
        term: u64,
        watched: Vec<u16>,
        is_stranded: bool,
        has_absent: bool,
    },
    Grant {
        ticket: u64,
        right: Right,
        has_absent: bool,
    },
    /// Unless it `is_total`, only the right to look is in the way.
    Recall {
        inode: u64,
        is_total: bool,
        is_for_reader: bool,
    },
    Watch(Vec<u16>),
    /// A host has died or fallen silent.
    Absent,
    Landers {
        ticket: u64,
        landers: Landers,
    },
    /// The time is in microseconds since 1970.
    Surveyed {
        ticket: u64,
        hosts: usize,
        time: i64,
    },
    Pong,
}

/// One writer's bytes in one range of a file: offsets and lengths, and the bytes one after another.
#[derive(Serialize, Deserialize)]
pub struct Piece {
    pub range: u64,
    pub runs: Vec<(u64, u64)>,
    /// It travels as the message's cargo.
    #[serde(skip)]
    pub data: Bytes,
    pub waits: Waits,
}

/// How long the other writers' pieces are worth waiting for, in milliseconds.
#[derive(Default, Serialize, Deserialize)]
pub struct Waits {
    /// For writers that are known to be behind. They come closer by as much.
    pub for_followers: u64,
    pub for_others: u64,
}

impl Waits {
    pub fn cut_to(&mut self, most: std::time::Duration) {
        let most = most.as_millis() as u64;
        (self.for_followers, self.for_others) = (self.for_followers.min(most), self.for_others.min(most));
    }
}

#[derive(Serialize, Deserialize)]
pub struct Shipment {
    pub ticket: u64,
    pub inode: u64,
    /// From the store's root.
    pub path: ByteBuf,
    /// The part of each range that this writer fills.
    pub share: f64,
    pub stride: u64,
    /// It keeps that stride, but for a few leaps.
    pub is_regular: bool,
    pub has_peers: bool,
    pub is_patient: bool,
    pub is_in_step: bool,
    /// If it goes back, its sender writes all of its parcel again.
    pub is_cheap_to_return: bool,
    /// By the lander's clock. Later, the sender lands the bytes itself, and newer ones may follow.
    pub not_after: u64,
    /// Where the parcel starts, with the first of its pieces that this lander gets. The others lie before that one.
    pub lap_start: Option<u64>,
    pub piece: Piece,
}

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub ticket: u64,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Outcome {
    /// With the shipment's share in the calls that it took.
    Landed(f64),
    /// It has not landed.
    Returned,
    /// The same, because its writer is out of step for now.
    Apart,
}
