//! All of a view's changes, in the order in which they were made. Each log is read from start to end.

use alloc::collections::BinaryHeap;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::ops::Range;

use super::index::{Batch, HostName, Rank};
use super::plan::malformed;
use super::sorter::Sink;
use super::{OpenLog, Origin, View};
use crate::Result;
use crate::format::item::Blob;
use crate::format::record::{self, Decoder, Record};
use crate::format::wire::Reader;
use crate::layout::BlobReader;

/// How much of a blob is in memory, for each writer that was at work at one time.
const WINDOW: u64 = 32 << 10;
/// Sorting a byte costs about as much as loading the index for this many.
const BYTES_PER_LISTED_BYTE: u64 = 256;

/// A copy of what the view knows, so that readers need not wait for a replay.
pub struct History(Vec<Step>);

type Order = (Rank, u64);

struct Step {
    begins: Order,
    span: Range<u64>,
    /// Where later truncations have cut it.
    limit: u64,
    what: What,
}

enum What {
    Hole,
    Logged { host: HostName, blob: Blob, shift: u64 },
    Staged { list: Vec<u8>, data: Vec<u8> },
}

impl View {
    fn batches(&self) -> impl Iterator<Item = (&Batch, u64)> {
        let limit = |batch: &Batch| self.limit(batch.rank);
        let all = self.published.batches.iter().chain(&self.local.batches).map(move |batch| (batch, limit(batch)));
        all.filter(|&(batch, limit)| batch.span.0 < batch.span.1.min(limit))
    }

    /// The bytes of all writes, if some read would first have to load lists of `least` bytes, and so many that sorting pays.
    pub fn data_if_scattered(&self, least: u64) -> Option<u64> {
        let (mut edges, mut data) = (Vec::new(), 0);
        for (batch, blob) in self.batches().filter_map(|(batch, _)| Some((batch, batch.blob?))) {
            data += u64::from(blob.data_len);
            if batch.is_scattered {
                edges.extend([(batch.span.0, i64::from(blob.list_len)), (batch.span.1, -i64::from(blob.list_len))]);
            }
        }
        edges.sort_unstable();
        let mut listed = 0;
        edges.iter().find_map(|&(_, change)| {
            listed += change;
            (listed as u64 >= least.max(data / BYTES_PER_LISTED_BYTE)).then_some(data)
        })
    }

    pub fn history(&self, own: &Origin, size: u64) -> History {
        let logged = self.batches().map(|(batch, limit)| Step {
            begins: (batch.rank, batch.first_seq),
            span: batch.span.0..batch.span.1,
            limit: limit.min(size),
            what: batch.blob.map_or(What::Hole, |blob| What::Logged {
                host: batch.host.clone(),
                blob,
                shift: batch.shift,
            }),
        });
        let mut steps: Vec<_> = logged.collect();
        for ring in self.rings.values() {
            let eras = ring.records.chunk_by(|left, right| left.era == right.era);
            for records in eras.filter(|records| u64::from(records[0].era) >= self.published_era) {
                let (rank, mut list) = (own.rank(records[0].era), Vec::new());
                record::encode(records, &mut list);
                let len = records.iter().map(|record| record.len as usize).sum();
                let what = What::Staged { list, data: ring.data[records[0].at as usize..][..len].into() };
                steps.push(Step {
                    begins: (rank, records[0].seq),
                    span: 0..u64::MAX,
                    limit: self.limit(rank).min(size),
                    what,
                });
            }
        }
        steps.sort_by_key(|step| Reverse(step.begins));
        History(steps)
    }
}

impl History {
    pub fn replay(mut self, logs: &impl OpenLog, sink: &mut dyn Sink) -> Result<()> {
        let (mut reader, mut streams, mut heads) =
            (BlobReader::default(), Vec::<Option<Stream>>::new(), BinaryHeap::new());
        loop {
            let head = heads.peek().map(|&Reverse((order, _))| order);
            if let Some(step) = self.0.pop_if(|step| head.is_none_or(|head| step.begins < head)) {
                let Some(stream) = Stream::open(step, logs, &mut reader, sink)? else { continue };
                let place = streams.iter().position(Option::is_none).unwrap_or(streams.len());
                streams.resize_with(streams.len().max(place + 1), || None);
                heads.push(Reverse((streams[place].insert(stream).order(), place)));
                continue;
            }
            let Some(Reverse((_, place))) = heads.pop() else { return Ok(()) };
            let rivals = heads.peek().map(|&Reverse((order, _))| order).into_iter();
            let until = rivals.chain(self.0.last().map(|step| step.begins)).min();
            let stream = streams[place].as_mut().expect("each head has a stream");
            match stream.play(until, logs, &mut reader, sink)? {
                Some(order) => heads.push(Reverse((order, place))),
                None => streams[place] = None,
            }
        }
    }
}

/// A step that is under way.
struct Stream {
    step: Step,
    blob: Blob,
    shift: u64,
    list: Vec<u8>,
    listed: usize,
    decoder: Decoder,
    next: Record,
    /// Some of its data, and where that starts.
    window: Vec<u8>,
    window_at: u64,
}

impl Stream {
    /// `None` for a hole, which is done with at once.
    fn open(mut step: Step, logs: &impl OpenLog, reader: &mut BlobReader, sink: &mut dyn Sink) -> Result<Option<Self>> {
        let ((rank, seq), mut list) = (step.begins, Vec::new());
        let (blob, shift, window) = match &mut step.what {
            What::Hole => return sink.punch(step.span.start..step.span.end.min(step.limit)).map(|()| None),
            What::Staged { list: own, data } => {
                list.append(own);
                (Blob { data_len: data.len() as u32, ..Blob::default() }, 0, core::mem::take(data))
            }
            What::Logged { blob, .. } if blob.list_len == 0 => {
                record::encode(
                    &[Record { seq, offset: step.span.start, len: blob.data_len, at: 0, era: 0 }],
                    &mut list,
                );
                (*blob, 0, Vec::new())
            }
            What::Logged { host, blob, shift } => {
                list.extend(reader.read(&*logs.open_log(host, blob.log)?, blob, blob.data_len.into()..blob.len())?);
                (*blob, *shift, Vec::new())
            }
        };
        let (decoder, next) = (Decoder::new(seq, rank.era), Record { seq, offset: 0, len: 0, at: 0, era: 0 });
        let mut stream = Self { step, blob, shift, list, listed: 0, decoder, next, window, window_at: 0 };
        stream.advance().map(|()| Some(stream))
    }

    fn order(&self) -> Order {
        (self.step.begins.0, self.next.seq)
    }

    #[inline]
    fn advance(&mut self) -> Result<()> {
        let mut list = Reader(&self.list[self.listed..]);
        let shifted = |record: Record| Record { offset: record.offset.wrapping_add(self.shift), ..record };
        let is_within = |record: &Record| {
            self.step.span.contains(&record.offset)
                && self.step.span.end - record.offset >= record.len.into()
                && record.at + record.len <= self.blob.data_len
        };
        self.next = self.decoder.next(&mut list).map(shifted).filter(is_within).ok_or_else(|| malformed(&self.blob))?;
        self.listed = self.list.len() - list.0.len();
        Ok(())
    }

    /// Hands over its next write, and those that are no later than `until`. Returns the order of the first that is left.
    fn play(
        &mut self,
        until: Option<Order>,
        logs: &impl OpenLog,
        reader: &mut BlobReader,
        sink: &mut dyn Sink,
    ) -> Result<Option<Order>> {
        loop {
            let (mut offset, mut at) = (self.next.offset, u64::from(self.next.at));
            while offset < self.next.end().min(self.step.limit) {
                if let What::Logged { host, blob, .. } = &self.step.what
                    && at >= self.window_at + self.window.len() as u64
                {
                    self.window_at = at / WINDOW * WINDOW;
                    let range = self.window_at..(self.window_at + WINDOW).min(blob.data_len.into());
                    self.window.clear();
                    self.window.extend_from_slice(reader.read(&*logs.open_log(host, blob.log)?, blob, range)?);
                }
                let bytes = &self.window[(at - self.window_at) as usize..];
                let len = (self.next.end().min(self.step.limit) - offset).min(bytes.len() as u64);
                sink.put(offset, &bytes[..len as usize])?;
                (offset, at) = (offset + len, at + len);
            }
            if self.listed == self.list.len() {
                let is_whole = self.next.at + self.next.len == self.blob.data_len;
                return if is_whole { Ok(None) } else { Err(malformed(&self.blob)) };
            }
            self.advance()?;
            if until.is_some_and(|until| self.order() > until) {
                return Ok(Some(self.order()));
            }
        }
    }
}
