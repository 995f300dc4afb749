//! The first phase of landing between hosts: sending each range of a parcel to the host that lands it.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use parking_lot::Mutex;
use shunt_log::Sharing;
use shunt_log::admin::Facts;
use shunt_log::rights::{Answer, Parcel};

use super::lander::{Lander, milliseconds_now};
use super::patience::{MOST_WHEN_URGENT, Patience, Shape};
use super::wire::{Card, Company, Landers, Link, Network, Opening, Outcome, Piece, Receipt, Shipment};
use crate::thread::spawn;

/// A range is the file's stripe, within these bounds.
const SMALLEST_RANGE: u64 = 1 << 20;
const LARGEST_RANGE: u64 = 16 << 20;
/// CephFS caches nothing of a file that two hosts write, so there it counts more that many land at once.
const LARGEST_ON_CEPHFS: u64 = 2 << 20;
/// With fewer rows to a range, a row is shared out among landers.
const FEWEST_ROWS: u64 = 4;
/// A lander begins no write of a shipment later than this after its sending, and a sender waits twice as long.
const WINDOW: Duration = Duration::from_secs(3);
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

    fn ship(&self, shipment: &Shipment, receipt: Sender<Outcome>) {
        let is_linked = self.waiting.lock().as_mut().map(|all| all.insert(shipment.ticket, receipt.clone())).is_some();
        if is_linked {
            self.link.send_with(shipment, &shipment.piece.data);
        } else {
            let _ = receipt.send(Outcome::Returned);
        }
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
    patience: Patience,
    largest_range: u64,
    peers: Mutex<HashMap<u64, Called>>,
}

impl Courier {
    pub fn new(lander: Arc<Lander>, facts: &Facts) -> Self {
        let largest_range = if facts.sharing == Sharing::LosesAppends { LARGEST_ON_CEPHFS } else { LARGEST_RANGE };
        Self { lander, patience: Patience::new(facts.is_on_network), largest_range, peers: Mutex::default() }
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

    /// Once this returns, no lander will write any more of the parcel, which lies in `request`. `None` leaves it to its writer.
    pub fn deliver(
        &self,
        network: &Network,
        (parcel, request): (&Parcel<'_>, &Bytes),
        landers_of: impl Fn(u32) -> Option<Landers>,
    ) -> Option<Answer> {
        let Shape { stride, share, is_regular } = Shape::of(&parcel.runs)?;
        let (unit, mut data, mut company) =
            (parcel.stripe.clamp(SMALLEST_RANGE, self.largest_range), parcel.data, Company::Nobody);
        let (mut pieces, mut cards) = (Vec::new(), BTreeMap::new());
        // A write belongs to one range, so that it never waits for two. Laps end with a row, so a short one is not cut either.
        let row = if stride <= unit / FEWEST_ROWS { stride } else { 1 };
        let range_of = |run: &(u64, u64)| (run.0 - run.0 % row) / unit;
        for runs in parcel.runs.chunk_by(|left, right| range_of(left) == range_of(right)) {
            let (range, bytes) = (range_of(&runs[0]), data.split_off(..runs.iter().map(|run| run.1 as usize).sum())?);
            let landers = landers_of((range + 1).ilog2()).filter(|landers| !landers.cards.is_empty())?;
            let card = &landers.cards[(range % landers.cards.len() as u64) as usize];
            let piece = Piece { range, runs: runs.into(), data: request.slice_ref(bytes), waits: Default::default() };
            pieces.push((card.id, piece));
            cards.entry(card.id).or_insert_with(|| card.clone());
            company = company.max(landers.company);
        }
        let (longest, count) = (pieces.iter().map(|(_, piece)| piece.runs.len()).max()?, pieces.len());
        let is_hurried = self.lander.is_hurried(parcel.inode);
        let peers: BTreeMap<_, _> =
            cards.iter().filter_map(|(&id, card)| Some((id, self.peer(network, card)?))).collect();
        let ((sender, receipts), own_clock, sent) = (mpsc::channel(), milliseconds_now(), Instant::now());
        // The first range lands while the others travel. Only that one makes the file longer, which can take a call of its own.
        for (lander, mut piece) in pieces.into_iter().rev() {
            piece.waits =
                self.patience.for_piece(parcel, is_regular, company, piece.runs.len() as f64 / longest as f64);
            if is_hurried {
                piece.waits.cut_to(MOST_WHEN_URGENT);
            }
            let (peer, sender) = (peers.get(&lander), sender.clone());
            let now = peer.map_or(own_clock, |(since, peer)| peer.clock + (sent - *since).as_millis() as u64);
            let shipment = Shipment {
                ticket: fastrand::u64(..),
                inode: parcel.inode,
                path: parcel.path.to_vec().into(),
                share,
                stride,
                is_regular,
                has_peers: company == Company::Peers,
                is_patient: parcel.is_patient,
                is_in_step: parcel.is_in_step,
                is_cheap_to_return: longest == parcel.runs.len() || parcel.is_patient && !parcel.is_in_step,
                not_after: now + WINDOW.as_millis() as u64,
                lap_start: cards.remove(&lander).map(|_| parcel.runs[0].0),
                piece,
            };
            match peer {
                None => self.lander.take(shipment, None, move |outcome| _ = sender.send(outcome)),
                Some((_, peer)) => peer.ship(&shipment, sender),
            }
        }
        let receive = |_| receipts.recv_timeout((sent + 2 * WINDOW).saturating_duration_since(Instant::now()));
        let Ok(outcomes) = (0..count).map(receive).collect::<Result<Vec<_>, _>>() else {
            peers.values().for_each(|(_, peer)| peer.link.close());
            return None;
        };
        let calls = |outcome: &Outcome| if let Outcome::Landed(calls) = outcome { Some(*calls) } else { None };
        let is_apart = outcomes.iter().any(|outcome| matches!(outcome, Outcome::Apart));
        let calls = outcomes.iter().map(calls).sum::<Option<f64>>();
        let answer = calls.map(|calls| Answer::Landed(calls.ceil() as u64)).or(is_apart.then_some(Answer::Apart));
        self.patience.note(parcel, answer.as_ref());
        answer
    }
}
