//! The second phase of landing between hosts: joining the pieces of a range, and writing them in few calls.
//!
//! The senders keep their bytes until they have a receipt, so nothing here needs to survive.

use std::collections::{HashMap, VecDeque};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rustix::fs::OFlags;
use shunt_log::admin::Facts;
use shunt_log::{Store, monotonic_nanos};

use super::wire::{Link, Piece, Receipt, Shipment};
use crate::stores;
use crate::thread::spawn;

/// Beyond this, senders land their bytes themselves.
const MOST_BYTES: usize = 256 << 20;
const MOST_GIVEN_UP: usize = 1024;

pub fn milliseconds_now() -> u64 {
    monotonic_nanos() / 1_000_000
}

/// A shipment whose pieces are waiting. Its receipt goes out when the last of them has been dealt with.
struct Due {
    calls: AtomicU64,
    /// The pieces that have not landed.
    left: AtomicUsize,
    not_after: u64,
    /// A sender that has gone may have been followed by newer writes.
    is_withdrawn: Arc<AtomicBool>,
    reply: Box<dyn Fn(Option<u64>) + Send + Sync>,
}

impl Due {
    fn is_valid(&self) -> bool {
        milliseconds_now() < self.not_after && !self.is_withdrawn.load(Ordering::Acquire)
    }
}

impl Drop for Due {
    fn drop(&mut self) {
        (self.reply)((*self.left.get_mut() == 0).then(|| *self.calls.get_mut()));
    }
}

/// An inode, and the number of a range.
type Key = (u64, u64);

struct Batch {
    path: Vec<u8>,
    pieces: Vec<(Piece, Arc<Due>)>,
    /// The sum of the writers' shares, and the least of them.
    share: f64,
    least: f64,
    deadline: Instant,
    is_patient: bool,
}

impl Batch {
    fn is_complete(&self) -> bool {
        self.share + self.least / 2.0 > 1.0
    }
}

#[derive(Default)]
struct State {
    batches: HashMap<Key, Batch>,
    /// Ranges that were written without some writers, with the share that they had: a latecomer need not wait for that.
    given_up: VecDeque<(Key, f64)>,
    bytes: usize,
}

pub struct Lander {
    store: Arc<Store>,
    is_on_network: bool,
    state: Mutex<State>,
    changed: Condvar,
}

impl Lander {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        let is_on_network = Facts::of(&store).is_on_network;
        Arc::new(Self { store, is_on_network, state: Mutex::default(), changed: Condvar::new() })
    }

    /// Serves another host until its link breaks.
    pub fn attend(self: &Arc<Self>, link: Link) {
        let (link, is_withdrawn) = (Arc::new(link), Arc::new(AtomicBool::new(false)));
        link.send(&milliseconds_now());
        link.listen(|shipment: Shipment| {
            let (link, ticket) = (link.clone(), shipment.ticket);
            self.take(shipment, is_withdrawn.clone(), move |calls| link.send(&Receipt { ticket, calls }));
        });
        is_withdrawn.store(true, Ordering::Release);
    }

    pub fn take(
        self: &Arc<Self>,
        shipment: Shipment,
        is_withdrawn: Arc<AtomicBool>,
        reply: impl Fn(Option<u64>) + Send + Sync + 'static,
    ) {
        let Shipment { inode, path, share, patience, is_patient, not_after, pieces, .. } = shipment;
        let due = Arc::new(Due {
            calls: 0.into(),
            left: pieces.len().into(),
            not_after,
            is_withdrawn,
            reply: Box::new(reply),
        });
        let (deadline, mut state) = (Instant::now() + Duration::from_millis(patience.min(60_000)), self.state.lock());
        let State { batches, given_up, bytes } = &mut *state;
        for piece in pieces {
            let key = (inode, piece.range);
            let len = piece
                .runs
                .iter()
                .try_fold(0, |sum: u64, run| sum.checked_add(run.1).filter(|_| run.0 <= shunt_log::MAX_SIZE));
            let lander = self.clone();
            let has_writer = || batches.contains_key(&key) || spawn("lander", move || lander.land(key)).is_ok();
            if len != Some(piece.data.len() as u64) || *bytes + piece.data.len() > MOST_BYTES || !has_writer() {
                break;
            }
            let batch = batches.entry(key).or_insert_with(|| {
                let earlier = given_up.iter().position(|(each, _)| *each == key).and_then(|at| given_up.remove(at));
                let share = earlier.map_or(0.0, |(_, share)| share);
                Batch { path: path.to_vec(), pieces: Vec::new(), share, least: 1.0, deadline, is_patient }
            });
            *bytes += piece.data.len();
            (batch.share, batch.least) = (batch.share + share, batch.least.min(share));
            (batch.deadline, batch.is_patient) = (batch.deadline.min(deadline), batch.is_patient && is_patient);
            batch.pieces.push((piece, due.clone()));
        }
        self.changed.notify_all();
    }

    fn land(&self, key: Key) {
        let mut state = self.state.lock();
        while let Some(deadline) =
            Some(&state.batches[&key]).filter(|batch| !batch.is_complete()).map(|batch| batch.deadline)
            && Instant::now() < deadline
        {
            self.changed.wait_until(&mut state, deadline);
        }
        let mut batch = state.batches.remove(&key).expect("only this thread removes it");
        if !batch.is_complete() && batch.is_patient {
            state.given_up.push_front((key, batch.share));
            state.given_up.truncate(MOST_GIVEN_UP);
        }
        drop(state);
        let len: usize = batch.pieces.iter().map(|(piece, _)| piece.data.len()).sum();
        batch.pieces.retain(|(_, due)| due.is_valid());
        if let Some(calls) = self.write(key.0, &batch) {
            for (_, due) in &batch.pieces {
                due.calls.fetch_add(calls.div_ceil(batch.pieces.len() as u64), Ordering::AcqRel);
                due.left.fetch_sub(1, Ordering::AcqRel);
            }
        }
        self.state.lock().bytes -= len;
    }

    /// Returns the number of calls. After a failure, the senders' own writes tell the cause.
    fn write(&self, inode: u64, batch: &Batch) -> Option<u64> {
        let mut runs = Vec::new();
        for (piece, _) in &batch.pieces {
            let mut data = &piece.data[..];
            runs.extend(piece.runs.iter().filter_map(|&(offset, len)| Some((offset, data.split_off(..len as usize)?))));
        }
        runs.sort_by_key(|&(offset, _)| offset);
        let (file, mut calls) = (stores::open_file(&self.store, &batch.path, inode, OFlags::WRONLY)?, 0);
        for joined in runs.chunk_by(|left, right| left.0 + left.1.len() as u64 == right.0) {
            let bytes = joined.iter().map(|&(_, bytes)| bytes).collect::<Vec<_>>().concat();
            batch
                .pieces
                .iter()
                .all(|(_, due)| due.is_valid())
                .then(|| file.write_all_at(&bytes, joined[0].0).ok())??;
            calls += 1;
        }
        // The bytes must not depend on this host's cache, of which their writers' `fsync` knows nothing.
        (!self.is_on_network || file.sync_data().is_ok()).then_some(calls)
    }
}
