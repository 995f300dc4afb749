//! The arbiter: the one keeper of a store and user that grants rights.

mod ledger;
mod term;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::Result;

use self::ledger::Member;
pub use self::term::microseconds_now;
use self::term::{TICK, Term};
use super::roll::Roll;
use super::wire::{Card, FromArbiter, Link, ToArbiter};
use crate::thread::spawn;

const TICKS_A_LOOK: u32 = 2;
/// Hosts that start together call within this. Asking the roll about them sooner would hold them up.
const FIRST_TICK: Duration = Duration::from_millis(40);

enum Event {
    Stand { term: u64, card: Card, follows_another: bool, done: Sender<io::Result<()>> },
    Resign(Sender<io::Result<()>>),
    Joined(Arc<Link>, Card),
    Said(Member, Arc<Link>, ToArbiter),
    Broken(Member, Arc<Link>),
}

/// It sleeps while it has no term.
#[derive(Clone)]
pub struct Arbiter(Sender<Event>);

impl Arbiter {
    pub fn start(roll: Arc<Roll>) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        spawn("arbiter", move || serve(&roll, &events)).map(|()| Self(sender))
    }

    fn have(&self, event: impl FnOnce(Sender<io::Result<()>>) -> Event) -> io::Result<()> {
        let (done, outcome) = mpsc::channel();
        let _ = self.0.send(event(done));
        outcome.recv().map_err(io::Error::other)?
    }

    /// Begins `term`, unless another keeper is first. It `follows_another` in which this one took part.
    pub fn stand(&self, term: u64, card: Card, follows_another: bool) -> io::Result<()> {
        self.have(|done| Event::Stand { term, card, follows_another, done })
    }

    pub fn resign(&self) {
        let _ = self.have(Event::Resign);
    }

    /// Serves an envoy until its link breaks.
    pub fn attend(&self, link: Link, card: Card) {
        let (link, member) = (Arc::new(link), Member::from(&*card.name));
        let _ = self.0.send(Event::Joined(link.clone(), card));
        link.listen(|message| drop(self.0.send(Event::Said(member.clone(), link.clone(), message))));
        let _ = self.0.send(Event::Broken(member, link));
    }
}

fn begin(roll: &Arc<Roll>, number: u64, card: Card, follows_another: bool) -> io::Result<Option<(Term, Card)>> {
    let is_first = roll.begin_term(number, &card)?;
    is_first.then(|| Ok((Term::begin(roll.clone(), number, follows_another)?, card))).transpose()
}

fn serve(roll: &Arc<Roll>, events: &Receiver<Event>) {
    let (mut office, mut next_tick, mut ticks) = (None::<(Term, Card)>, Instant::now(), 0);
    loop {
        let patience =
            if office.is_some() { next_tick.saturating_duration_since(Instant::now()) } else { Duration::MAX };
        match (events.recv_timeout(patience), &mut office) {
            (Err(RecvTimeoutError::Disconnected), _) => return,
            (Ok(Event::Stand { term, card, follows_another, done }), _) => {
                let _ = done.send(begin(roll, term, card, follows_another).map(|begun| office = begun));
                next_tick = Instant::now() + if follows_another { Duration::ZERO } else { FIRST_TICK };
            }
            (Ok(Event::Resign(done)), _) => {
                office = None;
                let _ = done.send(Ok(()));
            }
            (Ok(Event::Joined(link, card)), Some((term, _))) => {
                link.send(&FromArbiter::Pong);
                term.join(link, card);
            }
            (Ok(Event::Joined(link, _)), None) => link.close(),
            (Ok(Event::Said(member, link, message)), Some((term, _))) => term.hear(&member, &link, message),
            (Ok(Event::Broken(member, link)), Some((term, _))) => term.lose(&member, &link),
            _ => {}
        }
        let Some((term, card)) = &mut office else { continue };
        if Instant::now() >= next_tick {
            ticks += 1;
            // Where the store fails for a moment, the next tick tries again.
            let _ = term.tick();
            if ticks % TICKS_A_LOOK == 0 {
                let _ = term.look_for_stranded();
                if roll.last_term().is_ok_and(|last| last != Some(term.number)) {
                    office = None;
                    continue;
                }
            }
            next_tick = Instant::now() + TICK;
        }
        if term.is_spent {
            // The new term is on the roll before the old links break.
            let returning = term.returning();
            office = begin(roll, term.number + 1, card.clone(), true).unwrap_or_default();
            office.iter_mut().for_each(|(term, _)| returning.iter().for_each(|member| term.wait_for(member.clone())));
        } else {
            term.advance();
        }
    }
}
