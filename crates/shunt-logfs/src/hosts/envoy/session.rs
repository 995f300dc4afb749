//! An envoy's life: finding the arbiter, or becoming it, and following it until the link breaks.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use shunt_log::rights::Standing;

use super::holdings::{Holdings, Rival, Stage};
use crate::hosts::arbiter::Arbiter;
use crate::hosts::lander::Lander;
use crate::hosts::roll::{Life, host_of, is_gone};
use crate::hosts::wire::{Buffer, Card, FromArbiter, Link, Network, Opening, ToArbiter};
use crate::stores::{self, warn};
use crate::thread::spawn;

const OUT: Stage = Stage::Active(Standing::Out);
const STRANDED: Stage = Stage::Active(Standing::Stranded);

/// While anything is open between them, an envoy pings its arbiter so often, and leaves it after so many in vain.
const BEAT: Duration = Duration::from_millis(500);
const MOST_UNANSWERED: u32 = 6;
const BEATS_A_LOOK: u32 = 2;
const BEATS_A_TIDYING: u32 = 10;
/// How often the roll is looked at while another keeper is to act. The counts below are of such looks.
const POLL: Duration = Duration::from_millis(20);
/// An arbiter that refuses calls for less than this is just ending.
const REFUSALS: u32 = 15;
/// One that does not answer a stranded host's mark within this is paused.
const UNSEEN: u32 = 150;
const RETRY: Duration = Duration::from_secs(10);
const USE_SYNC: &str = ". Where hosts cannot reach each other, use --sync";

/// How the host has last tried to reach the arbiter.
#[derive(Clone, Default)]
pub struct Route {
    pub arbiter: String,
    pub way: String,
    pub trouble: Option<String>,
}

pub struct Session {
    pub holdings: Arc<Holdings>,
    pub network: Network,
    pub arbiter: Arbiter,
    pub lander: Arc<Lander>,
    pub route: Mutex<Route>,
    /// The last envoy on this host was killed, so nobody knows what rights the host has.
    pub is_heir: AtomicBool,
    pub link: Mutex<Option<Arc<Link>>>,
}

/// Giving up all rights, in a thread of its own, so that the arbiter hears of this host meanwhile.
struct Flushing(mpsc::Receiver<()>);

impl Flushing {
    fn is_done(&self, patience: Duration) -> bool {
        self.0.recv_timeout(patience) == Err(mpsc::RecvTimeoutError::Disconnected)
    }
}

impl Session {
    fn has_left(&self) -> bool {
        self.holdings.stage() == Stage::Left
    }

    /// Runs until the host leaves, and then gives up all rights.
    pub fn run(&self) {
        let files = &self.holdings.files;
        let mut is_enrolled = false;
        while !self.has_left() {
            let mut serve = || {
                if !is_enrolled {
                    files.roll.enroll(&files.member, self.network.id())?;
                    is_enrolled = true;
                }
                self.serve()
            };
            if let Err(error) = serve() {
                self.holdings.set_stage(OUT, None);
                self.holdings.give_up_all();
                if !error.downcast_ref().is_some_and(is_gone) {
                    let is_full = error.downcast_ref::<io::Error>().is_some_and(|error| {
                        matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
                    });
                    self.tell_trouble(format!("{error:#}"), if is_full { "" } else { USE_SYNC });
                }
                self.holdings.set_stage(STRANDED, None);
                self.holdings.wait_out(STRANDED, RETRY);
            }
        }
        self.holdings.give_up_all();
        if files.rights.is_absent() == Ok(true) {
            files.end_absence();
        }
        files.roll.withdraw();
        self.link.lock().take().inspect(|link| link.send(&ToArbiter::Bye));
        self.arbiter.resign();
    }

    fn tell_trouble(&self, trouble: String, advice: &str) {
        let store = stores::path_of(&self.holdings.files.store).display();
        if self.route.lock().trouble.replace(trouble.clone()).is_none() {
            warn(format_args!("{store}: {trouble}; files stay plain{advice}"));
        }
    }

    fn serve(&self) -> Result<()> {
        self.holdings.set_stage(OUT, None);
        let ((done, flushing), holdings) = (mpsc::channel(), self.holdings.clone());
        let (is_heir, flushing) = (self.is_heir.swap(false, Ordering::AcqRel), Flushing(flushing));
        spawn("flush", move || {
            let _done = done;
            holdings.give_up_all();
            if is_heir {
                holdings.files.flush_everything();
            }
        })?;
        let followed = self.find_arbiter(&flushing).map(|link| {
            let Some(link) = link else { return };
            *self.link.lock() = Some(link.clone());
            if self.follow(&link, &flushing).is_err() {
                link.close();
            }
        });
        while self.has_left() && !flushing.is_done(RETRY) {}
        followed
    }

    /// `None` if the host leaves first.
    fn find_arbiter(&self, flushing: &Flushing) -> Result<Option<Arc<Link>>> {
        let files = &self.holdings.files;
        let (roll, mut refusals, mut is_marked) = (&files.roll, 0, false);
        // The term that this keeper has just stood for. Whoever has that lived a moment ago.
        let mut contested = None;
        while !self.has_left() {
            let (term, is_new) = match contested.take() {
                Some(term) => (Some(term), true),
                None => (roll.last_term()?, false),
            };
            let card = term.map(|term| roll.arbiter_of(term)).transpose()?.flatten();
            let lives = |card: &Card| is_new || roll.life_of(&card.name).is_ok_and(|life| life == Life::Alive(card.id));
            let next = term.map_or(0, |term| term + 1);
            let stand = || self.arbiter.stand(next, self.network.card(), self.link.lock().is_some());
            let Some(card) = card.filter(lives) else {
                if term.is_none() || roll.last_term()? == term {
                    stand()?;
                    contested = Some(next);
                }
                continue;
            };
            self.network.meet(&card);
            let began = Instant::now();
            let trouble = match self.call(&card) {
                Ok(link) => {
                    if is_marked {
                        self.holdings.set_stage(OUT, None);
                        roll.set_stranded(&files.member, false)?;
                    }
                    return Ok(Some(link));
                }
                Err(error) => error,
            };
            // An arbiter that thousands call at once may be slow with one of them.
            refusals += (1 + began.elapsed().as_millis() / POLL.as_millis()).min((REFUSALS - 1).into()) as u32;
            if card.id == self.network.id() && refusals >= REFUSALS {
                return Err(trouble.context("cannot reach its own arbiter"));
            } else if card.id == self.network.id() || self.network.is_shut_out_by(&card) {
                stand()?;
            } else if refusals < REFUSALS {
                std::thread::sleep(POLL);
            } else {
                while !flushing.is_done(RETRY) {}
                if !std::mem::replace(&mut is_marked, true) {
                    roll.set_stranded(&files.member, true)?;
                }
                let trouble = format!("cannot reach host {}: {trouble:#}", host_of(&card.name));
                if !self.stay_stranded(term, &card, trouble)? {
                    stand()?;
                }
            }
        }
        Ok(None)
    }

    fn call(&self, card: &Card) -> Result<Arc<Link>> {
        let (link, way) = self.network.connect(card)?;
        link.send(&Opening::Join(self.network.card()));
        link.expect::<FromArbiter>()?;
        *self.route.lock() = Route { arbiter: host_of(&card.name).into(), way, trouble: None };
        Ok(Arc::new(link))
    }

    /// Does without rights, once the arbiter has seen to it that no host has any. Returns false if it seems to be paused.
    fn stay_stranded(&self, term: Option<u64>, arbiter: &Card, trouble: String) -> Result<bool> {
        let files = &self.holdings.files;
        let is_same = || {
            Ok::<_, io::Error>(
                files.roll.last_term()? == term && files.roll.life_of(&arbiter.name)? == Life::Alive(arbiter.id),
            )
        };
        for _ in 0..UNSEEN {
            if files.roll.is_acknowledged(&files.member)? {
                if files.is_absent() {
                    files.end_absence();
                }
                self.tell_trouble(trouble, USE_SYNC);
                self.holdings.set_stage(STRANDED, None);
                let since = Instant::now();
                while since.elapsed() < RETRY && !self.has_left() && is_same()? {
                    self.holdings.wait_out(STRANDED, BEAT);
                }
                return Ok(true);
            }
            if self.has_left() || !is_same()? {
                return Ok(true);
            }
            std::thread::sleep(POLL);
        }
        Ok(false)
    }

    fn follow(&self, link: &Arc<Link>, flushing: &Flushing) -> Result<()> {
        let (holdings, files) = (&self.holdings, &self.holdings.files);
        let (mut is_ready, mut term, mut unanswered, mut beats) = (false, None, 0, 0);
        let mut next_beat = Instant::now() + BEAT;
        while !self.has_left() {
            if !is_ready && flushing.is_done(POLL) {
                link.send(&ToArbiter::Ready { must_recover: files.must_recover(), shunned: holdings.shunned() });
                is_ready = true;
            }
            let patience = if is_ready { next_beat.saturating_duration_since(Instant::now()) } else { Duration::ZERO };
            if let Some(message) = link.receive(patience)? {
                unanswered = 0;
                if let FromArbiter::Welcome { term: number, .. } = message {
                    term = Some(number);
                }
                self.obey(link, message)?;
            }
            if Instant::now() < next_beat {
                continue;
            }
            (next_beat, beats) = (Instant::now() + BEAT, beats + 1);
            if (term.is_none() || holdings.is_busy()) && !holdings.is_stuck() {
                anyhow::ensure!(unanswered < MOST_UNANSWERED, "the arbiter is silent");
                link.send(&ToArbiter::Ping);
                unanswered += 1;
            }
            if beats % BEATS_A_LOOK == 0 && term.is_some() {
                anyhow::ensure!(files.roll.last_term()? == term, "another term has begun");
            }
            if beats % BEATS_A_TIDYING == 0 {
                Buffer::free_spares();
                self.aside(link, |holdings, link| holdings.tidy(link))?;
            }
        }
        Ok(())
    }

    /// Runs `work` in a thread of its own, so that the link is still read.
    fn aside(&self, link: &Arc<Link>, work: impl FnOnce(&Holdings, &Link) + Send + 'static) -> Result<()> {
        let (holdings, link) = (self.holdings.clone(), link.clone());
        spawn("envoy", move || work(&holdings, &link))
    }

    fn obey(&self, link: &Arc<Link>, message: FromArbiter) -> Result<()> {
        let (holdings, files) = (&self.holdings, &self.holdings.files);
        match message {
            FromArbiter::Recover => self.aside(link, |holdings, link| {
                holdings.files.end_absence();
                link.send(&ToArbiter::Ready { must_recover: false, shunned: Vec::new() });
            })?,
            FromArbiter::Welcome { watched, is_stranded, has_absent, .. } => {
                if has_absent && files.is_absent() {
                    anyhow::ensure!(!files.must_recover(), "the others have gone on without this host");
                    files.end_absence();
                }
                watched.iter().for_each(|&bucket| files.rights.watch(bucket));
                if has_absent {
                    files.watch_files_of_absent();
                }
                holdings
                    .set_stage(if is_stranded { STRANDED } else { Stage::Active(Standing::In) }, Some(link.clone()));
            }
            FromArbiter::Recall { inode, is_total, is_for_reader } => {
                let (lander, rival) = (self.lander.clone(), if is_for_reader { Rival::Reader } else { Rival::Writer });
                self.aside(link, move |holdings, link| {
                    let give_up = || holdings.give_up(inode, is_total, rival);
                    let was_busy = if is_total { lander.while_hurried(inode, give_up) } else { give_up() };
                    link.send(&ToArbiter::Released { inode, was_busy });
                })?
            }
            FromArbiter::Watch(buckets) => {
                buckets.iter().for_each(|&bucket| files.rights.watch(bucket));
                link.send(&ToArbiter::Watching);
            }
            FromArbiter::Absent => {
                self.aside(link, |holdings, _| holdings.files.report(holdings.files.recovery().at_once()))?
            }
            FromArbiter::Grant { ticket, .. }
            | FromArbiter::Landers { ticket, .. }
            | FromArbiter::Surveyed { ticket, .. } => holdings.deliver(ticket, message),
            FromArbiter::Pong => {}
        }
        Ok(())
    }
}
