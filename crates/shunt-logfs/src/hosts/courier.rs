//! The first phase of landing between hosts: sending each range of a parcel to the host that lands it.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use shunt_log::Sharing;
use shunt_log::admin::Facts;
use shunt_log::rights::{Answer, Parcel};

use super::lander::{Lander, milliseconds_now};
use super::pace::Stretch;
use super::wire::{Card, Landers, Link, Network, Opening, Outcome, Piece, Receipt, Shipment};
use crate::thread::spawn;

/// A range is the file's stripe, within these bounds.
const SMALLEST_RANGE: u64 = 1 << 20;
const LARGEST_RANGE: u64 = 16 << 20;
/// CephFS caches nothing of a file that two hosts write, so there it counts more that many land at once.
const LARGEST_ON_CEPHFS: u64 = 2 << 20;
/// A lander begins no write of a shipment later than this after its sending, and a sender waits twice as long.
const WINDOW: Duration = Duration::from_secs(3);
/// Waiting for other writers may cost about as much as landing without them: so much for each small write.
const SLOW_WRITE: Duration = Duration::from_millis(4);
const QUICK_WRITE: Duration = Duration::from_micros(200);
/// On a network a short lap counts as one of so many bytes, since that is what follows once it has been joined.
/// The very shortest does not: its partners may have had too few writes to send.
const USUAL_LAP: f64 = (4 << 20) as f64;
const LEAST_PATIENCE: Duration = Duration::from_millis(50);
const MOST_PATIENCE: Duration = Duration::from_secs(1);
/// For rings that a call or the keeper wants landed. Their partners are on their way, or will not come.
const MOST_WHEN_URGENT: Duration = Duration::from_millis(250);
/// A lander's clock is read again after this, and one that has failed is left alone as long.
const PEER_LIFE: Duration = Duration::from_secs(30);

type Waiting = Arc<Mutex<Option<HashMap<u64, Sender<Outcome>>>>>;

/// A link to a lander.
struct Peer {
    link: Arc<Link>,
    /// Its clock when the link was new, or a little before.
    clock: u64,
    /// `None` once the link has broken.
    waiting: Waiting,
}

impl Peer {
    fn connect(network: &Network, card: &Card) -> Result<Self> {
        let link = Arc::new(network.connect(card)?.0);
        link.send(&Opening::Land);
        let peer = Self { clock: link.expect()?, link: link.clone(), waiting: Arc::new(Some(HashMap::new()).into()) };
        let waiting = peer.waiting.clone();
        spawn("receipts", move || {
            let error = link.listen(|Receipt { ticket, outcome }| {
                waiting.lock().as_mut().and_then(|all| all.remove(&ticket)).inspect(|sender| _ = sender.send(outcome));
            });
            // A lander that has closed its end writes no more. After any other failure it still may.
            let unanswered = waiting.lock().take().unwrap_or_default();
            unanswered
                .values()
                .filter(|_| error.kind() == io::ErrorKind::UnexpectedEof)
                .for_each(|sender| _ = sender.send(Outcome::Returned));
        })?;
        Ok(peer)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.link.close();
    }
}

/// When a lander was called, and the link if that has worked.
type Called = Arc<Mutex<Option<(Instant, Option<Arc<Peer>>)>>>;

pub struct Courier {
    lander: Arc<Lander>,
    is_on_network: bool,
    largest_range: u64,
    peers: Mutex<HashMap<u64, Called>>,
}

impl Courier {
    pub fn new(lander: Arc<Lander>, facts: &Facts) -> Self {
        let largest_range = if facts.sharing == Sharing::LosesAppends { LARGEST_ON_CEPHFS } else { LARGEST_RANGE };
        Self { lander, is_on_network: facts.is_on_network, largest_range, peers: Mutex::default() }
    }

    /// `None` leaves the range to this host.
    fn peer(&self, network: &Network, card: &Card) -> Option<(Instant, Arc<Peer>)> {
        let called = (card.id != network.id()).then(|| self.peers.lock().entry(card.id).or_default().clone())?;
        let mut called = called.lock();
        if called.as_ref().is_none_or(|(since, _)| since.elapsed() > PEER_LIFE) {
            let peer = Peer::connect(network, card).ok().map(Arc::new);
            *called = Some((Instant::now(), peer));
        }
        let (since, peer) = called.clone()?;
        Some((since, peer.filter(|peer| peer.waiting.lock().is_some())?))
    }

    /// Once this returns, no lander will write any more of the parcel. `None` leaves it to its writer.
    pub fn deliver(
        &self,
        network: &Network,
        parcel: &Parcel<'_>,
        landers_of: impl Fn(u32) -> Option<Landers>,
    ) -> Option<Answer> {
        let (count, (stride, share)) = (parcel.runs.len() as f64, stride_and_share(&parcel.runs)?);
        let (unit, mut data, mut has_peers) =
            (parcel.stripe.clamp(SMALLEST_RANGE, self.largest_range), parcel.data, false);
        let mut loads = BTreeMap::<u64, (Card, Vec<Piece>)>::new();
        // A write belongs to the range in which it starts, so that it never waits for two.
        for runs in parcel.runs.chunk_by(|left, right| left.0 / unit == right.0 / unit) {
            let (range, bytes) = (runs[0].0 / unit, data.split_off(..runs.iter().map(|run| run.1 as usize).sum())?);
            let landers = landers_of((range + 1).ilog2()).filter(|landers| !landers.cards.is_empty())?;
            let card = &landers.cards[(range % landers.cards.len() as u64) as usize];
            let piece = Piece { range, runs: runs.into(), data: bytes.to_vec().into(), patience: 0 };
            loads.entry(card.id).or_insert_with(|| (card.clone(), Vec::new())).1.push(piece);
            has_peers |= landers.has_peers;
        }
        if !has_peers && !parcel.has_company {
            self.lander.note_alone(parcel.inode, Stretch::of(&parcel.runs, stride, share));
            return None;
        }
        let cost = if has_peers && self.is_on_network { SLOW_WRITE } else { QUICK_WRITE };
        let leads_to_more = self.is_on_network && parcel.is_patient && parcel.runs.len() > Parcel::FEWEST_RUNS;
        let laps = if leads_to_more { USUAL_LAP / parcel.data.len() as f64 } else { 1.0 };
        let writes = count * laps.max(1.0);
        let longest = loads.values().flat_map(|(_, pieces)| pieces).map(|piece| piece.runs.len()).max()?;
        let most = if parcel.is_patient { MOST_PATIENCE } else { MOST_WHEN_URGENT };
        // The few writes at a lap's edge may have no partners, and cost little without them.
        for piece in loads.values_mut().flat_map(|(_, pieces)| pieces) {
            let worth = cost.mul_f64(writes * piece.runs.len() as f64 / longest as f64);
            piece.patience = worth.clamp(LEAST_PATIENCE, most).as_millis() as u64;
        }
        let peers: Vec<_> = loads.values().map(|(card, _)| self.peer(network, card)).collect();
        let ((sender, receipts), sent) = (mpsc::channel(), Instant::now());
        for ((_, pieces), peer) in loads.into_values().zip(&peers) {
            let now = peer
                .as_ref()
                .map_or_else(milliseconds_now, |(since, peer)| peer.clock + (sent - *since).as_millis() as u64);
            let shipment = Shipment {
                ticket: fastrand::u64(..),
                inode: parcel.inode,
                path: parcel.path.to_vec().into(),
                share,
                stride,
                is_patient: parcel.is_patient,
                not_after: now + WINDOW.as_millis() as u64,
                pieces,
            };
            let sender = sender.clone();
            match peer {
                None => self.lander.take(shipment, None, move |outcome| _ = sender.send(outcome)),
                Some((_, peer))
                    if peer
                        .waiting
                        .lock()
                        .as_mut()
                        .map(|all| all.insert(shipment.ticket, sender.clone()))
                        .is_some() =>
                {
                    peer.link.send(&shipment)
                }
                Some(_) => drop(sender.send(Outcome::Returned)),
            }
        }
        let receive = |_| receipts.recv_timeout((sent + 2 * WINDOW).saturating_duration_since(Instant::now()));
        let Ok(outcomes) = (0..peers.len()).map(receive).collect::<Result<Vec<_>, _>>() else {
            peers.iter().flatten().for_each(|(_, peer)| peer.link.close());
            return None;
        };
        let calls = |outcome: &Outcome| if let Outcome::Landed(calls) = outcome { Some(*calls) } else { None };
        let is_apart = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Apart));
        outcomes.iter().map(calls).sum::<Option<u64>>().map(Answer::Landed).or(is_apart.then_some(Answer::Apart))
    }
}

/// How far apart ascending runs are, and what part of the file they fill there. A few leaps, as from a header to
/// its array, do not count.
fn stride_and_share(runs: &[(u64, u64)]) -> Option<(u64, f64)> {
    const MOST_LEAPS: usize = 4;
    let mut steps: Vec<_> = runs.windows(2).map(|pair| (pair[1].0 - pair[0].0, pair[0].1)).collect();
    steps.sort_unstable();
    if steps.len() >= 4 * MOST_LEAPS {
        let (widest, _) = steps[steps.len() - 1 - MOST_LEAPS];
        steps.retain(|&(step, _)| step / 2 <= widest);
    }
    let (span, bytes) = steps.iter().fold((0, 0), |(span, bytes), (step, len)| (span + step, bytes + len));
    Some((span.checked_div(steps.len() as u64)?, bytes as f64 / span as f64))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strides(phases: &[u64], stride: u64) -> Vec<(u64, u64)> {
        (1000..1100).flat_map(|row| phases.iter().map(move |phase| (row * stride + phase, 100))).collect()
    }

    #[test]
    fn headers_do_not_change_a_writers_share() {
        let array = strides(&[0], 400);
        assert_eq!(stride_and_share(&array), Some((400, 0.25)));
        assert_eq!(stride_and_share(&[&[(96, 40)], &array[..], &[(1 << 30, 8)]].concat()), Some((400, 0.25)));
        assert_eq!(stride_and_share(&array[..1]), None);
    }

    #[test]
    fn wide_steps_count_if_each_stride_has_one() {
        let (_, share) = stride_and_share(&strides(&[0, 200, 400], 100_000)).unwrap();
        assert!((share / 0.003 - 1.0).abs() < 0.01, "{share}");
    }
}
