//! One term of an arbiter: it waits for every host on the roll, and then serves them.
//!
//! Silence is counted in ticks, so an arbiter that was paused itself blames nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use shunt_log::rights::{LEASE_MILLIS, Region, Want};

use super::ledger::{Bid, Ledger, Member, Order};
use crate::hosts::roll::{Life, Roll};
use crate::hosts::wire::{Card, Company, FromArbiter, Landers, Link, ToArbiter};

pub const TICK: Duration = Duration::from_millis(100);
/// For so many ticks a host may keep the others waiting without a word.
const MOST_SILENCE: u32 = 40;
/// After its mark of absence, a host may go on using its rights for so many.
const FADING: u32 = (LEASE_MILLIS / TICK.as_millis() as u64) as u32 + 3;
const PROBES_A_TICK: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// It may still have rights of an earlier term or link.
    Awaited,
    /// It has writes from before an absence, and waits for its turn to deal with them.
    Returning,
    Recovering,
    Ready,
    In,
    /// It has been marked as absent, and so many ticks are left of its lease.
    Fading(u32),
}

struct Seat {
    link: Option<(Arc<Link>, Card)>,
    stage: Stage,
    silence: u32,
}

pub struct Term {
    pub number: u64,
    roll: Arc<Roll>,
    seats: BTreeMap<Member, Seat>,
    ledger: Ledger,
    /// This keeper has seen the term before, so a host that is dead may have died just now.
    follows_another: bool,
    is_open: bool,
    is_stranded: bool,
    has_absent: bool,
    /// The buckets that are being announced, and the hosts that have yet to answer.
    announcing: (Vec<u16>, BTreeSet<Member>),
    /// All hosts must give up their rights, which a new term brings about.
    pub is_spent: bool,
}

pub fn microseconds_now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as i64)
}

impl Term {
    /// The term is on the roll already, so whoever is not listed now will find it.
    pub fn begin(roll: Arc<Roll>, number: u64, follows_another: bool) -> io::Result<Self> {
        let (members, absent, stranded) = (roll.members()?, roll.absent()?, roll.stranded()?);
        let (seats, ledger, announcing, is_open, is_spent) = Default::default();
        let (is_stranded, has_absent) = (any_lives(&roll, &stranded)?, !absent.is_empty());
        let mut term = Self {
            number,
            roll,
            seats,
            ledger,
            follows_another,
            is_open,
            is_stranded,
            has_absent,
            announcing,
            is_spent,
        };
        let awaited = members.into_iter().filter(|member| !absent.contains(member) && !stranded.contains(member));
        awaited.for_each(|member| term.wait_for(member.into()));
        Ok(term)
    }

    /// The hosts that have come back from an absence, and that the next term must wait for.
    pub fn returning(&self) -> Vec<Member> {
        self.seats.iter().filter(|(_, seat)| seat.stage == Stage::Returning).map(|(member, _)| member.clone()).collect()
    }

    pub fn wait_for(&mut self, member: Member) {
        self.seats.insert(member, Seat { link: None, stage: Stage::Awaited, silence: 0 });
    }

    fn send(&self, member: &str, message: &FromArbiter) {
        self.seats.get(member).and_then(|seat| seat.link.as_ref()).inspect(|(link, _)| link.send(message));
    }

    fn seat_of(&mut self, member: &str, link: &Arc<Link>) -> Option<&mut Seat> {
        self.seats.get_mut(member).filter(|seat| seat.link.as_ref().is_some_and(|(own, _)| Arc::ptr_eq(own, link)))
    }

    pub fn join(&mut self, link: Arc<Link>, card: Card) {
        let member = Member::from(&*card.name);
        self.ledger.forget(&member, false, Instant::now());
        self.announcing.1.remove(&member);
        let old = self.seats.insert(member, Seat { link: Some((link, card)), stage: Stage::Awaited, silence: 0 });
        old.and_then(|seat| seat.link).inspect(|(link, _)| link.close());
    }

    pub fn lose(&mut self, member: &Member, link: &Arc<Link>) {
        if let Some(seat) = self.seat_of(member, link) {
            (seat.link, seat.stage) = (None, Stage::Awaited);
            self.ledger.forget(member, false, Instant::now());
        }
    }

    fn remove(&mut self, member: &Member) {
        self.seats.remove(member).and_then(|seat| seat.link).inspect(|(link, _)| link.close());
        self.announcing.1.remove(member);
        self.ledger.forget(member, true, Instant::now());
    }

    pub fn hear(&mut self, member: &Member, link: &Arc<Link>, message: ToArbiter) {
        let (now, hosts) = (Instant::now(), self.seats.len());
        let Some(seat) = self.seat_of(member, link) else { return };
        seat.silence = 0;
        match message {
            ToArbiter::Ready { must_recover, shunned } => {
                seat.stage = if must_recover { Stage::Returning } else { Stage::Ready };
                self.is_spent |= must_recover && self.is_open;
                shunned.into_iter().for_each(|inode| self.ledger.shun(inode));
                self.ledger.forget(member, true, now);
                if self.is_open && !must_recover {
                    self.welcome(member);
                }
            }
            ToArbiter::Ask { ticket, inode, want, wish, is_logged } => {
                let (want, wish) = (Want::from_words(want), Region::from_words(wish));
                self.ledger.ask(inode, Bid { member: member.clone(), ticket, want, wish, is_logged }, now);
            }
            ToArbiter::Released { inode, was_busy } => self.ledger.release(member, inode, was_busy, now),
            ToArbiter::Spare { inode } => self.ledger.recall(member, inode, true),
            ToArbiter::Watching => drop(self.announcing.1.remove(member)),
            ToArbiter::Landers { ticket, inode, stretch } => {
                let card_of = |member: Member| Some(self.seats.get(&member)?.link.as_ref()?.1.clone());
                let cards = self.ledger.landers(inode, stretch).into_iter().filter_map(card_of).collect();
                let company = match hosts {
                    _ if self.ledger.has_peers(inode) => Company::Peers,
                    2.. => Company::Neighbours,
                    _ => Company::Nobody,
                };
                link.send(&FromArbiter::Landers { ticket, landers: Landers { cards, company } });
            }
            ToArbiter::Survey { ticket } => {
                link.send(&FromArbiter::Surveyed { ticket, hosts, time: microseconds_now() })
            }
            ToArbiter::Ping => link.send(&FromArbiter::Pong),
            ToArbiter::Bye => self.remove(member),
        }
    }

    fn welcome(&mut self, member: &Member) {
        let watched = self.ledger.watched().chain(self.announcing.0.iter().copied()).collect();
        let Self { number: term, is_stranded, has_absent, .. } = *self;
        self.send(member, &FromArbiter::Welcome { term, watched, is_stranded, has_absent });
        self.seats.entry(member.clone()).and_modify(|seat| seat.stage = Stage::In);
    }

    /// Does what has become possible.
    pub fn advance(&mut self) {
        if !self.is_open && self.seats.values().all(|seat| matches!(seat.stage, Stage::Ready | Stage::Returning)) {
            match self.seats.iter_mut().find(|(_, seat)| seat.stage == Stage::Returning) {
                Some((_, seat)) => {
                    seat.stage = Stage::Recovering;
                    seat.link.iter().for_each(|(link, _)| link.send(&FromArbiter::Recover));
                }
                None => {
                    self.is_open = true;
                    self.seats.keys().cloned().collect::<Vec<_>>().iter().for_each(|member| self.welcome(member));
                }
            }
        }
        // One announcement is under way at a time, for all buckets that are wanted by then.
        if self.announcing.1.is_empty() {
            self.ledger.note_watched(&std::mem::take(&mut self.announcing.0), Instant::now());
            self.announcing.0.extend(self.ledger.wanted());
            // A host that has joined and is not in yet will be told when it is.
            let may_be_in = |seat: &Seat| seat.stage == Stage::In || seat.link.is_none();
            for (member, _) in self.seats.iter().filter(|(_, seat)| !self.announcing.0.is_empty() && may_be_in(seat)) {
                self.send(member, &FromArbiter::Watch(self.announcing.0.clone()));
                self.announcing.1.insert(member.clone());
            }
        }
        for order in self.ledger.take_orders() {
            match order {
                Order::Grant { member, ticket, right } => {
                    self.send(&member, &FromArbiter::Grant { ticket, right, has_absent: self.has_absent })
                }
                Order::Recall { member, inode, is_total, is_for_reader }
                    if self.seats.get(&member).is_some_and(|seat| seat.stage == Stage::In) =>
                {
                    self.send(&member, &FromArbiter::Recall { inode, is_total, is_for_reader })
                }
                Order::Recall { .. } => {}
            }
        }
    }

    /// Asks the roll about the hosts that have no link.
    fn probe(&mut self) -> io::Result<()> {
        let is_missing = |seat: &Seat| seat.link.is_none() && seat.stage == Stage::Awaited;
        let missing = self.seats.iter().filter(|(_, seat)| is_missing(seat)).map(|(member, _)| member.clone());
        for member in fastrand::choose_multiple(missing, PROBES_A_TICK) {
            match self.roll.life_of(&member)? {
                Life::Gone => self.remove(&member),
                // Its programs may live on without their keeper.
                Life::Dead => self.expel(&member, if self.is_open || self.follows_another { FADING } else { 0 })?,
                Life::Alive(_) => {}
            }
        }
        Ok(())
    }

    fn expel(&mut self, member: &Member, ticks: u32) -> io::Result<()> {
        self.roll.set_absent(member, true)?;
        self.has_absent = true;
        self.ledger.forget(member, false, Instant::now());
        let seat = Seat { link: None, stage: Stage::Fading(ticks), silence: 0 };
        self.seats.insert(member.clone(), seat).and_then(|old| old.link).inspect(|(link, _)| link.close());
        if ticks == 0 {
            self.remove(member);
            self.seats
                .iter()
                .find(|(_, seat)| seat.stage == Stage::In)
                .inspect(|(each, _)| self.send(each, &FromArbiter::Absent));
        }
        Ok(())
    }

    pub fn tick(&mut self) -> io::Result<()> {
        let mut due = Vec::new();
        for (member, seat) in &mut self.seats {
            let is_awaited = matches!(seat.stage, Stage::Awaited | Stage::Recovering)
                || self.ledger.is_in_debt(member)
                || self.announcing.1.contains(member);
            seat.silence = if is_awaited { seat.silence + 1 } else { 0 };
            match &mut seat.stage {
                Stage::Fading(0) => due.push((member.clone(), 0)),
                Stage::Fading(ticks) => *ticks -= 1,
                _ if seat.silence > MOST_SILENCE => due.push((member.clone(), FADING)),
                _ => {}
            }
        }
        due.iter().try_for_each(|(member, ticks)| self.expel(member, *ticks))?;
        self.probe()
    }

    /// While a host cannot reach the arbiter, no host may keep anything pending.
    pub fn look_for_stranded(&mut self) -> io::Result<()> {
        let stranded = self.roll.stranded()?;
        self.is_spent |= any_lives(&self.roll, &stranded)? != self.is_stranded;
        for member in &stranded {
            // It gave up its rights before it made its mark.
            if self.seats.get(member.as_str()).is_some_and(|seat| seat.link.is_none()) {
                self.remove(&member.as_str().into());
            }
            if self.is_open && self.is_stranded && !self.roll.is_acknowledged(member)? {
                self.roll.acknowledge(member)?;
            }
        }
        Ok(())
    }
}

fn any_lives(roll: &Roll, members: &[String]) -> io::Result<bool> {
    for member in members {
        match roll.life_of(member)? {
            Life::Alive(_) => return Ok(true),
            _ => roll.set_stranded(member, false)?,
        }
    }
    Ok(false)
}

impl Drop for Term {
    fn drop(&mut self) {
        self.seats.values().filter_map(|seat| seat.link.as_ref()).for_each(|(link, _)| link.close());
    }
}
