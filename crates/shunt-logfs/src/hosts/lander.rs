//! The second phase of landing between hosts: joining the pieces of a range, and writing them in few calls.
//!
//! The senders keep their bytes until they have a receipt, so nothing here needs to survive.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use shunt_log::admin::Facts;
use shunt_log::rights::Parcel;
use shunt_log::{Store, monotonic_nanos};

use super::pace::{Paces, Stretch};
use super::patience::MOST_WHEN_URGENT;
use super::target::Targets;
use super::wire::{Link, Outcome, Piece, Receipt, Shipment, Waits};
use crate::thread::spawn;

/// Beyond this, senders land their bytes themselves.
const MOST_BYTES: usize = 256 << 20;
/// A wait ends this long before a shipment's time does, in milliseconds.
const TIME_TO_WRITE: u64 = 600;
/// On a network, more writes than this would outlast that time. Their senders make them.
const MOST_CALLS: usize = 128;
const ROUNDING: f64 = 1e-9;

pub fn milliseconds_now() -> u64 {
    monotonic_nanos() / 1_000_000
}

/// What a waiting piece's sender is owed. The receipt goes out when this is dropped.
struct Due {
    outcome: Outcome,
    is_regular: bool,
    has_peers: bool,
    is_cheap_to_return: bool,
    not_after: u64,
    /// For a sender on another host. One that has gone may have been followed by newer writes.
    is_withdrawn: Option<Arc<AtomicBool>>,
    reply: Box<dyn Fn(Outcome) + Send + Sync>,
}

impl Due {
    fn is_valid(&self) -> bool {
        milliseconds_now() < self.not_after && self.is_withdrawn.as_ref().is_none_or(|it| !it.load(Ordering::Acquire))
    }
}

impl Drop for Due {
    fn drop(&mut self) {
        (self.reply)(self.outcome);
    }
}

/// An inode, the number of a range, and where the batch's first piece starts.
type Key = (u64, u64, u64);

struct Batch {
    path: Vec<u8>,
    pieces: Vec<(Piece, Due)>,
    stretches: Vec<Stretch>,
    /// The sum of its writers' shares, the least of them, and the sum for those that had passed before it began.
    share: f64,
    least: f64,
    passed: f64,
    /// Its writers' shares are known, and no averages.
    is_exact: bool,
    deadline: Instant,
    began: Instant,
    is_patient: bool,
    changed: Arc<Condvar>,
}

impl Batch {
    fn fills_range(&self, others: f64) -> bool {
        // One who is missing may have a smaller share than any who have come.
        let doubt = if self.is_exact && others == 0.0 { ROUNDING } else { self.least / 2.0 };
        self.share + others + doubt > 1.0
    }
}

#[derive(Default)]
struct State {
    batches: BTreeMap<Key, Batch>,
    paces: Paces,
    /// The files whose rights this host is giving up.
    hurried: Vec<u64>,
    bytes: usize,
}

impl State {
    /// `None` if the batch has nobody to wait for.
    fn deadline(&self, key: Key) -> Option<Instant> {
        Some(&self.batches[&key]).filter(|batch| !batch.fills_range(batch.passed)).map(|batch| batch.deadline)
    }

    /// Returns whether others are catching up with the batch's writers, or these with others.
    fn note_pace(&mut self, inode: u64, batch: &Batch) -> bool {
        // The edge of a lap, where the other writers may have nothing.
        if batch.pieces.iter().all(|(piece, _)| piece.runs.len() < Parcel::FEWEST_RUNS) {
            return false;
        }
        if batch.fills_range(0.0) {
            self.paces.note_in_step(inode, &batch.stretches);
            return false;
        }
        let are_last = batch.fills_range(batch.passed);
        if !are_last {
            self.paces.note_timeout(inode, batch.began);
        } else if batch.is_patient {
            self.paces.note_follower(inode);
        }
        self.paces.note_apart(inode, &batch.stretches, are_last);
        are_last || batch.is_patient && self.paces.is_followed(inode)
    }
}

pub struct Lander {
    pub targets: Targets,
    is_on_network: bool,
    state: Mutex<State>,
}

impl Lander {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        let (is_on_network, targets) = (Facts::of(&store).is_on_network, Targets::new(store));
        Arc::new(Self { targets, is_on_network, state: Mutex::default() })
    }

    /// Runs `give_up`. Until the rights to a file are back, the writers that its laps wait for can get none.
    pub fn while_hurried<T>(&self, inode: u64, give_up: impl FnOnce() -> T) -> T {
        let (mut state, deadline) = (self.state.lock(), Instant::now() + MOST_WHEN_URGENT);
        state.hurried.push(inode);
        for (_, batch) in state.batches.range_mut((inode, 0, 0)..=(inode, u64::MAX, u64::MAX)) {
            batch.deadline = batch.deadline.min(deadline);
            batch.changed.notify_one();
        }
        let outcome = MutexGuard::unlocked(&mut state, give_up);
        state.hurried.retain(|&each| each != inode);
        outcome
    }

    pub fn is_hurried(&self, inode: u64) -> bool {
        self.state.lock().hurried.contains(&inode)
    }

    /// Serves another host until its link breaks.
    pub fn attend(self: &Arc<Self>, link: Link) {
        let (link, is_withdrawn) = (Arc::new(link), Arc::new(AtomicBool::new(false)));
        link.send(&milliseconds_now());
        link.listen_with_cargo(|mut shipment: Shipment, cargo| {
            let (link, ticket) = (link.clone(), shipment.ticket);
            shipment.piece.data = cargo;
            self.take(shipment, Some(is_withdrawn.clone()), move |outcome| link.send(&Receipt { ticket, outcome }));
        });
        is_withdrawn.store(true, Ordering::Release);
    }

    pub fn take(
        self: &Arc<Self>,
        shipment: Shipment,
        is_withdrawn: Option<Arc<AtomicBool>>,
        reply: impl Fn(Outcome) + Send + Sync + 'static,
    ) {
        let Shipment { inode, share, stride, is_regular, has_peers, is_patient, is_in_step, not_after, .. } = shipment;
        let Shipment { path, piece, is_cheap_to_return, lap_start, .. } = shipment;
        let (outcome, reply) = (Outcome::Returned, Box::new(reply));
        let due = Due { outcome, is_regular, has_peers, is_cheap_to_return, not_after, is_withdrawn, reply };
        let span = |milliseconds: u64| Duration::from_millis(milliseconds.min(60_000));
        let last_deadline = Instant::now() + span(not_after.saturating_sub(milliseconds_now() + TIME_TO_WRITE));
        let State { batches, paces, bytes, .. } = &mut *self.state.lock();
        let add = |sum: u64, run: &(u64, u64)| sum.checked_add(run.1).filter(|_| run.0 <= shunt_log::MAX_SIZE);
        if piece.runs.iter().try_fold(0, add) != Some(piece.data.len() as u64) || *bytes + piece.data.len() > MOST_BYTES
        {
            return;
        }
        let patience = match piece.waits {
            // Its writers may have met again at another lander.
            Waits { for_others, .. } if is_in_step => span(for_others),
            Waits { for_followers, .. } if is_patient && paces.is_followed(inode) => span(for_followers),
            Waits { for_others, .. } => paces.patience(inode, span(for_others)),
        };
        let deadline = last_deadline.min(Instant::now() + patience);
        let stretch = Stretch::of(&piece.runs, stride, share);
        paces.note_arrival(inode, stretch, lap_start);
        // Short laps of writers that are out of step may lie in one range.
        let mut in_range = batches.range((inode, piece.range, 0)..=(inode, piece.range, u64::MAX));
        let beside = in_range.find(|(_, batch)| batch.stretches[0].is_beside(stretch, stride));
        let (key, lander) = (beside.map_or((inode, piece.range, stretch.start), |(key, _)| *key), self.clone());
        if !batches.contains_key(&key) && spawn("lander", move || lander.land(key)).is_err() {
            return;
        }
        let batch = batches.entry(key).or_insert_with(|| Batch {
            path: path.into_vec(),
            pieces: Vec::new(),
            stretches: Vec::new(),
            share: 0.0,
            least: 1.0,
            passed: paces.share_ahead_of(inode, stretch),
            is_exact: true,
            deadline,
            began: Instant::now(),
            is_patient,
            changed: Arc::default(),
        });
        batch.stretches.push(stretch);
        batch.is_exact &= is_regular && piece.runs.iter().all(|run| run.1 as f64 / stride as f64 == share);
        *bytes += piece.data.len();
        (batch.share, batch.least) = (batch.share + share, batch.least.min(share));
        (batch.deadline, batch.is_patient) = (batch.deadline.min(deadline), batch.is_patient && is_patient);
        batch.pieces.push((piece, due));
        batch.changed.notify_one();
    }

    fn land(&self, key: Key) {
        let mut state = self.state.lock();
        let changed = state.batches[&key].changed.clone();
        while let Some(deadline) = state.deadline(key).filter(|&deadline| Instant::now() < deadline) {
            changed.wait_until(&mut state, deadline);
        }
        let mut batch = state.batches.remove(&key).expect("only this thread removes it");
        let is_catching_up = state.note_pace(key.0, &batch);
        drop(state);
        let len: usize = batch.pieces.iter().map(|(piece, _)| piece.data.len()).sum();
        batch.pieces.retain(|(_, due)| due.is_valid());
        let calls = self.write(key.0, &batch);
        let (has_gaps, count) = (!batch.fills_range(0.0), batch.pieces.len());
        for (_, due) in &mut batch.pieces {
            // Landing apart costs what plain writes do, and keeps a writer ready for partners that start late.
            let is_apart = has_gaps && due.is_regular && (due.has_peers || is_catching_up);
            due.outcome = match calls {
                // Writers stop buffering where it takes many calls, and these are to go on.
                Some(_) if is_apart => Outcome::Landed(0.0),
                Some(calls) => Outcome::Landed(calls as f64 / count as f64),
                None if is_apart => Outcome::Apart,
                None => Outcome::Returned,
            };
        }
        self.state.lock().bytes -= len;
        drop(batch);
        self.targets.close_when_idle(key.0);
    }

    /// Returns the number of calls. After a failure, the senders' own writes tell the cause.
    fn write(&self, inode: u64, batch: &Batch) -> Option<usize> {
        let mut runs = Vec::new();
        for (piece, _) in &batch.pieces {
            let mut data = &piece.data[..];
            runs.extend(piece.runs.iter().filter_map(|&(offset, len)| Some((offset, data.split_off(..len as usize)?))));
        }
        runs.sort_by_key(|&(offset, _)| offset);
        let writes: Vec<_> = runs.chunk_by(|left, right| left.0 + left.1.len() as u64 == right.0).collect();
        // Their senders make them side by side, and need no sync.
        let gains_nothing = writes.len() == runs.len() && batch.pieces.iter().all(|(_, due)| due.is_cheap_to_return);
        if self.is_on_network && (writes.len() > MOST_CALLS || gains_nothing) {
            return None;
        }
        let is_for_others = batch.pieces.iter().any(|(_, due)| due.is_withdrawn.is_some());
        let are_due = || batch.pieces.iter().all(|(_, due)| due.is_valid());
        let target = self.targets.open(inode, &batch.path, is_for_others, batch.is_patient)?;
        target.write(&writes, are_due).map(|()| writes.len())
    }
}
