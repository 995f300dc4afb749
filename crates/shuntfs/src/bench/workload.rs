//! What is written where. A record is its own number, then bytes that follow from that number.

use clap::{Args, ValueEnum};

pub const TAG_LEN: usize = 8;
/// Records are windows on one pool of noise, so that making one costs nothing.
const WINDOWS: usize = 256;
const WINDOW_STEP: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Pattern {
    /// The processes' records alternate
    Strided,
    /// Each record goes to a place of its own, in no order
    Random,
    /// Each record goes to the end, with O_APPEND
    Append,
}

#[derive(Clone, Copy, Args)]
pub struct Workload {
    pub processes: u64,
    pub size: u64,
    /// By each process.
    pub writes: u64,
    pub pattern: Pattern,
    #[arg(action = clap::ArgAction::Set)]
    pub fsync: bool,
}

pub fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

impl Workload {
    pub fn as_arguments(&self) -> [String; 5] {
        let [processes, size, writes] = [self.processes, self.size, self.writes].map(|number| number.to_string());
        [processes, size, writes, name_of(&self.pattern), self.fsync.to_string()]
    }

    pub fn records(&self) -> u64 {
        self.processes * self.writes
    }

    pub fn bytes(&self) -> u64 {
        self.records() * self.size
    }

    /// The numbers of the records that `rank` writes, in order.
    pub fn records_of(&self, rank: u64) -> impl Iterator<Item = u64> + use<> {
        let processes = self.processes;
        (0..self.writes).map(move |turn| turn * processes + rank)
    }

    #[inline]
    pub fn offset_of(&self, record: u64) -> u64 {
        self.size * if self.pattern == Pattern::Random { shuffle(record, self.records()) } else { record }
    }
}

/// A permutation of `0..count`: one of the next power of two, repeated until it lands inside.
fn shuffle(mut number: u64, count: u64) -> u64 {
    let bits = count.next_power_of_two().trailing_zeros();
    loop {
        for _ in 0..3 {
            number = number.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(0x632b_e5ab) & ((1 << bits) - 1);
            number ^= number >> (bits / 2 + 1);
        }
        if number < count {
            return number;
        }
    }
}

pub struct Records {
    pool: Vec<u8>,
    size: usize,
}

impl Records {
    pub fn new(size: u64) -> Self {
        let (size, mut noise) = (size as usize, fastrand::Rng::with_seed(1));
        let mut pool = vec![0; size + WINDOWS * WINDOW_STEP];
        noise.fill(&mut pool);
        Self { pool, size }
    }

    #[inline]
    fn start_of(record: u64) -> usize {
        (record.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % WINDOWS * WINDOW_STEP
    }

    /// Lends out the bytes of `record`.
    #[inline]
    pub fn with<T>(&mut self, record: u64, take: impl FnOnce(&[u8]) -> T) -> T {
        let bytes = &mut self.pool[Self::start_of(record)..][..self.size];
        let mut tag = record.to_le_bytes();
        bytes[..TAG_LEN].swap_with_slice(&mut tag);
        let outcome = take(bytes);
        bytes[..TAG_LEN].copy_from_slice(&tag);
        outcome
    }

    /// The number of the record that `bytes` are, if they are one.
    pub fn identify(&self, bytes: &[u8]) -> Option<u64> {
        let (tag, rest) = bytes.split_first_chunk::<TAG_LEN>()?;
        let record = u64::from_le_bytes(*tag);
        (*rest == self.pool[Self::start_of(record)..][TAG_LEN..self.size]).then_some(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shuffling_gives_each_place_once() {
        for count in [1, 2, 3, 64, 1000] {
            let mut places: Vec<_> = (0..count).map(|number| shuffle(number, count)).collect();
            places.sort();
            assert_eq!(places, (0..count).collect::<Vec<_>>());
        }
    }

    #[test]
    fn a_changed_or_short_record_is_none() {
        let mut records = Records::new(100);
        let mut bytes = records.with(7, <[u8]>::to_vec);
        assert_eq!(records.identify(&bytes), Some(7));
        assert_eq!(records.identify(&bytes[..99]), None);
        bytes[99] ^= 1;
        assert_eq!(records.identify(&bytes), None);
    }
}
