//! The rights that a host holds: getting them for its processes, and giving them up.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use shunt_log::rights::{Ask, Grant, Need, Region, Standing, Subject, Want};

use super::files::{Files, Writes};
use super::shun_list::ShunList;
use crate::hosts::wire::{Company, FromArbiter, Landers, Link, Right, ToArbiter};

/// A host that keeps using a right keeps it this long, though another wants it.
const TURN: Duration = Duration::from_millis(250);
/// Where appenders keep each other waiting, turns grow to this. On CephFS each change of turn costs some 70 ms.
const LONGEST_TURN: Duration = Duration::from_secs(1);
/// It counts as idle after a pause of so much for each of its calls, or of a part of what getting the right took.
const PAUSE_A_CALL: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// A program that polls must not seem to be reading all the time.
const LONGEST_READERS_PAUSE: Duration = Duration::from_millis(4);
const FEWEST_CALLS: u64 = 8;
/// Rights that are older are given back unasked, so that nobody keeps track of all files for ever.
const OLD: Duration = Duration::from_secs(60);
/// A host that takes longer to give a right up has a stopped process in the way.
const STUCK: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// No process has needed the envoy yet.
    Dormant,
    Active(Standing),
    Left,
}

/// Who wants a right that this host has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rival {
    Nobody,
    Reader,
    Writer,
}

struct Held {
    since: Instant,
    /// How long the last grant was waited for.
    cost: Duration,
    /// All but its regions, which only the processes remember.
    right: Right,
    /// The kernel has forgotten what it knew of the file before the first grant.
    is_refreshed: bool,
    has_absent: bool,
    writes: Writes,
    /// The calls that have been granted something and are under way, and the parcels that are.
    users: usize,
    parcels: usize,
    /// Since when it is being given up, and whether that has gone too far for more calls.
    recalled: Option<Instant>,
    is_ending: bool,
    landers: HashMap<u32, Landers>,
}

impl Held {
    fn new() -> Self {
        let (cost, right, is_refreshed, has_absent, writes, users, parcels, recalled, is_ending, landers) =
            Default::default();
        Self {
            since: Instant::now(),
            cost,
            right,
            is_refreshed,
            has_absent,
            writes,
            users,
            parcels,
            recalled,
            is_ending,
            landers,
        }
    }

    /// What can be granted without the arbiter.
    fn right_for(&self, Ask { want, .. }: &Ask) -> Option<Right> {
        let Right { may_look, is_plain, is_whole, may_buffer, .. } = self.right;
        let is_held = is_whole || may_look && want.can_do_with(Need::Look) || is_plain && want.can_do_with(Need::Plain);
        (is_held && want.need != Need::Shun).then_some(Right { may_buffer: is_whole && may_buffer, ..self.right })
    }

    fn turn(&self, rival: Rival) -> Duration {
        let has_waited_a_turn = self.right.is_whole && rival == Rival::Writer && self.cost >= TURN;
        if has_waited_a_turn { LONGEST_TURN } else { TURN }
    }

    /// The longest pause after which this host's turn goes on. Writers of parts take no turns with each other.
    fn longest_pause(&self, rival: Rival) -> Option<Duration> {
        let writes = self.writes.is_in_kernel || self.writes.logged.is_some();
        match rival {
            Rival::Nobody => None,
            _ if self.right.is_whole => Some(LONGEST_PAUSE),
            Rival::Reader => Some(LONGEST_PAUSE),
            Rival::Writer => (!writes).then_some(LONGEST_READERS_PAUSE),
        }
    }

    fn note_user(&mut self, ask: &Ask, right: &Right) {
        self.users += 1;
        if ask.subject.logged.is_none() && !ask.subject.path.is_empty() {
            self.writes.path.clone_from(&ask.subject.path);
        }
        if right.may_write() {
            self.writes.logged = ask.subject.logged.or(self.writes.logged);
            self.writes.is_in_kernel |= ask.subject.logged.is_none() && !ask.subject.path.is_empty();
        }
    }
}

struct Waiter {
    ask: Option<Ask>,
    since: Instant,
    /// Gets the answer, and the table's count for the file at that moment.
    reply: Sender<(FromArbiter, u64)>,
}

struct State {
    stage: Stage,
    link: Option<Arc<Link>>,
    files: HashMap<u64, Held>,
    waiters: HashMap<u64, Waiter>,
    tickets: u64,
    shunned: BTreeSet<u64>,
}

pub struct Holdings {
    pub files: Files,
    pub shun_list: ShunList,
    state: Mutex<State>,
    changed: Condvar,
}

/// The host gives up no right to the file while this lives.
pub struct Use<'a>(&'a Holdings, u64);

impl Drop for Use<'_> {
    fn drop(&mut self) {
        self.0.change(self.1, |held| held.users -= 1);
    }
}

impl Holdings {
    pub fn new(files: Files, shun_list: ShunList) -> Self {
        let (link, held, waiters, tickets, shunned) = Default::default();
        let state = State { stage: Stage::Dormant, link, files: held, waiters, tickets, shunned };
        Self { files, shun_list, state: state.into(), changed: Condvar::new() }
    }

    fn change<T>(&self, inode: u64, change: impl FnOnce(&mut Held) -> T) -> Option<T> {
        let changed = self.state.lock().files.get_mut(&inode).map(change);
        self.changed.notify_all();
        changed
    }

    pub fn stage(&self) -> Stage {
        self.state.lock().stage
    }

    /// Takes all rights from the processes, and fails what waits for the arbiter. Nothing follows [`Stage::Left`].
    pub fn set_stage(&self, stage: Stage, link: Option<Arc<Link>>) {
        let mut state = self.state.lock();
        if state.stage != Stage::Left {
            self.files.rights.set_standing(if let Stage::Active(standing) = stage { standing } else { Standing::Out });
            (state.stage, state.link) = (stage, link);
            state.waiters.clear();
            self.changed.notify_all();
        }
    }

    /// Only the keeper that `is_in_office` may touch the table.
    pub fn leave(&self, is_in_office: bool) {
        if is_in_office { self.set_stage(Stage::Left, None) } else { self.state.lock().stage = Stage::Left }
    }

    /// Waits while the stage is `stage`, or for `patience`.
    pub fn wait_out(&self, stage: Stage, patience: Duration) {
        self.changed.wait_while_for(&mut self.state.lock(), |state| state.stage == stage, patience);
    }

    /// Waits until the host knows where it stands.
    fn settled(&self) -> MutexGuard<'_, State> {
        let is_absent = self.stage() == Stage::Active(Standing::In) && self.files.rights.is_absent() == Ok(true);
        let mut state = self.state.lock();
        if state.stage == Stage::Dormant || is_absent && state.stage == Stage::Active(Standing::In) {
            state.stage = Stage::Active(Standing::Out);
            state.link.take().inspect(|link| link.close());
            self.changed.notify_all();
        }
        self.changed.wait_while(&mut state, |state| state.stage == Stage::Active(Standing::Out));
        state
    }

    pub fn attend(&self) -> Stage {
        self.settled().stage
    }

    /// Sends what `message` makes of a ticket, and waits for the answer. `None` if the link breaks first.
    fn call(&self, message: impl FnOnce(u64) -> ToArbiter) -> Option<FromArbiter> {
        Self::send(self.state.lock(), None, message)?.recv().ok().map(|(answer, _)| answer)
    }

    /// The same for a right to `file`.
    fn bid(&self, state: MutexGuard<'_, State>, ask: &Ask, file: Option<&OwnedFd>) -> Option<(FromArbiter, u64)> {
        let (inode, want, wish, is_logged) =
            (ask.inode, ask.want.words(), ask.wish.words(), ask.subject.logged.is_some());
        let answer =
            Self::send(state, Some(ask.clone()), |ticket| ToArbiter::Ask { ticket, inode, want, wish, is_logged })?;
        loop {
            match answer.recv_timeout(LONGEST_TURN + TURN) {
                Err(RecvTimeoutError::Timeout) => file.into_iter().for_each(|file| self.files.wake_writers(file)),
                outcome => return outcome.ok(),
            }
        }
    }

    fn send(
        mut state: MutexGuard<'_, State>,
        ask: Option<Ask>,
        message: impl FnOnce(u64) -> ToArbiter,
    ) -> Option<Receiver<(FromArbiter, u64)>> {
        let (link, (reply, answer)) = (state.link.clone()?, mpsc::channel());
        state.tickets += 1;
        let ticket = state.tickets;
        state.waiters.insert(ticket, Waiter { ask, since: Instant::now(), reply });
        drop(state);
        link.send(&message(ticket));
        Some(answer)
    }

    pub fn survey(&self) -> Option<FromArbiter> {
        self.call(|ticket| ToArbiter::Survey { ticket })
    }

    /// For the thread that reads the link: a grant is noted before the recall that may follow it.
    pub fn deliver(&self, ticket: u64, answer: FromArbiter) {
        let mut state = self.state.lock();
        let Some(Waiter { ask, since, reply }) = state.waiters.remove(&ticket) else { return };
        let mut recalls = 0;
        if let (Some(ask), FromArbiter::Grant { right, .. }) = (&ask, &answer) {
            let held = state.files.entry(ask.inode).or_insert_with(Held::new);
            if right.region.is_none() {
                held.landers.clear();
            }
            if held.writes.logged.is_none() && !held.writes.is_in_kernel {
                held.since = Instant::now();
            }
            held.cost = held.cost.max(since.elapsed());
            held.note_user(ask, right);
            recalls = self.files.rights.recalls(ask.inode);
        }
        let _ = reply.send((answer, recalls));
    }

    /// Gets a right for a process. Otherwise it returns the stage in which there are none.
    pub fn obtain(&self, ask: &Ask, file: Option<OwnedFd>) -> Result<(Grant, Use<'_>), Stage> {
        let Ask { inode, want, .. } = *ask;
        loop {
            let mut state = self.settled();
            if state.stage != Stage::Active(Standing::In) {
                return Err(state.stage);
            }
            if want.need == Need::Shun && state.shunned.insert(inode) {
                self.files.report(self.shun_list.add(inode));
            }
            let held = state.files.get_mut(&inode).filter(|held| !held.is_ending);
            let local = held.and_then(|held| {
                let right = held.right_for(ask).inspect(|right| held.note_user(ask, right))?;
                Some((right, held.has_absent, self.files.rights.recalls(inode)))
            });
            let (right, has_absent, recalls) = match local {
                Some(local) => {
                    drop(state);
                    local
                }
                None => match self.bid(state, ask, file.as_ref()) {
                    Some((FromArbiter::Grant { right, has_absent, .. }, recalls)) => (right, has_absent, recalls),
                    _ => continue,
                },
            };
            let using = Use(self, inode);
            let doubt = if local.is_some() { String::new() } else { self.prepare(ask, file, &right, has_absent) };
            let may_buffer = right.may_buffer && ask.want.to_buffer && doubt.is_empty() && self.mark(inode);
            let (Right { may_look, is_plain, is_whole, .. }, region) =
                (right, right.region.map_or(Region::NONE, Region::from_words));
            return Ok((Grant { recalls, may_look, is_plain, is_whole, may_buffer, region, has_absent, doubt }, using));
        }
    }

    /// Makes a new right fit for use. Returns a silent host that may have writes to the file, or nothing.
    fn prepare(&self, ask: &Ask, file: Option<OwnedFd>, right: &Right, has_absent: bool) -> String {
        let fetched = if has_absent { self.files.fetch_from_absent(ask) } else { Ok(None) };
        let doubt = fetched.unwrap_or_else(|error| {
            self.files.report(Err(error));
            None
        });
        let has_no_pages = ask.subject.is_empty && !right.may_look;
        let was_refreshed = has_no_pages || self.change(ask.inode, |held| held.is_refreshed) == Some(true);
        let is_needed = self.files.is_stale_for(right, has_absent, was_refreshed);
        if let Some(file) = file.filter(|_| is_needed) {
            self.files.pages.refresh(ask.inode, &file, right.may_write());
        }
        self.change(ask.inode, |held| {
            held.is_refreshed |= is_needed || has_no_pages;
            held.right.may_look |= right.may_look && doubt.is_none();
            held.right.is_plain |= right.is_plain && doubt.is_none();
            held.right.is_whole |= right.is_whole && doubt.is_none();
            held.right.may_buffer |= right.may_buffer;
            held.has_absent = has_absent;
        });
        doubt.unwrap_or_default()
    }

    /// Returns whether the roll says that this host may buffer the file.
    fn mark(&self, inode: u64) -> bool {
        self.change(inode, |held| held.writes.is_marked) == Some(true)
            || self.files.roll.mark_pending(&self.files.member, inode).is_ok()
                && self.change(inode, |held| held.writes.is_marked = true).is_some()
    }

    /// Runs `deliver`, which can ask who lands a stretch of the file. No right to it is given up meanwhile.
    pub fn with_landers<T>(
        &self,
        inode: u64,
        deliver: impl FnOnce(&dyn Fn(u32) -> Option<Landers>) -> Option<T>,
    ) -> Option<T> {
        let ask = |stretch| match self.call(|ticket| ToArbiter::Landers { ticket, inode, stretch })? {
            // They may yet come.
            FromArbiter::Landers { landers, .. } if landers.company != Company::Peers => Some(landers),
            FromArbiter::Landers { landers, .. } => {
                self.change(inode, |held| held.landers.insert(stretch, landers.clone())).map(|_| landers)
            }
            _ => None,
        };
        self.change(inode, |held| held.parcels += 1)?;
        let outcome = deliver(&|stretch| {
            self.change(inode, |held| held.landers.get(&stretch).cloned())?.or_else(|| ask(stretch))
        });
        self.change(inode, |held| held.parcels -= 1);
        outcome
    }

    fn wait_until(&self, state: &mut MutexGuard<'_, State>, inode: u64, is_so: impl Fn(&Held) -> bool) {
        self.changed.wait_while(state, |state| state.files.get(&inode).is_some_and(|held| !is_so(held)));
    }

    /// Gives up the rights to look at a file and to write it plainly, and the others too if it `is_total`. For a `rival`,
    /// the processes here may first fill their turn. Returns whether they did.
    pub fn give_up(&self, inode: u64, is_total: bool, rival: Rival) -> bool {
        let mut state = self.state.lock();
        self.wait_until(&mut state, inode, |held| held.recalled.is_none());
        let Some(held) = state.files.get_mut(&inode) else { return false };
        held.recalled = Some(Instant::now());
        // Whoever has just been granted something gets to use it. Only then does `held` show that right.
        let first_use_by = held.since + TURN;
        self.changed.wait_while_until(&mut state, |state| state.files[&inode].users > 0, first_use_by);
        let held = &state.files[&inode];
        let (turn_ends, pause) = (held.since + held.turn(rival), held.cost / 4);
        let longest = held.longest_pause(rival).filter(|_| is_total);
        let was_busy = longest
            .is_some_and(|longest| MutexGuard::unlocked(&mut state, || self.linger(inode, pause, longest, turn_ends)));

        state.files.entry(inode).and_modify(|held| held.is_ending = true);
        self.wait_until(&mut state, inode, |held| held.users == 0);
        self.files.rights.recall(inode);
        let (writes, is_plain) = (state.files[&inode].writes.clone(), state.files[&inode].right.is_plain);
        if is_total {
            MutexGuard::unlocked(&mut state, || self.files.flush(inode, &writes));
            self.wait_until(&mut state, inode, |held| held.parcels == 0);
            self.files.rights.take_uses(inode);
        } else if is_plain {
            MutexGuard::unlocked(&mut state, || drop(self.files.rights.hold_calls(inode, true)));
        }
        if state.stage != Stage::Left {
            MutexGuard::unlocked(&mut state, || self.files.forget_pages(inode, &writes.path));
        }
        if is_total {
            state.files.remove(&inode);
        }
        if let Some(held) = state.files.get_mut(&inode) {
            (held.right.may_look, held.right.is_plain, held.recalled, held.is_ending) = (false, false, None, false);
        }
        self.changed.notify_all();
        was_busy
    }

    /// Waits while the file is used, and no pause is longer than `pause` or than its calls have earned.
    /// Returns whether there were many.
    fn linger(&self, inode: u64, pause: Duration, longest: Duration, turn_ends: Instant) -> bool {
        let rights = &self.files.rights;
        let mut calls = rights.take_uses(inode);
        while Instant::now() < turn_ends {
            drop(rights.hold_calls(inode, true));
            std::thread::sleep(pause.max(PAUSE_A_CALL * calls as u32).min(longest));
            match rights.take_uses(inode) {
                0 if self.change(inode, |held| held.users) == Some(0) => break,
                more => calls += more,
            }
        }
        calls >= FEWEST_CALLS
    }

    pub fn inodes(&self) -> Vec<u64> {
        self.state.lock().files.keys().copied().collect()
    }

    pub fn give_up_all(&self) {
        self.inodes().into_iter().for_each(|inode| _ = self.give_up(inode, true, Rival::Nobody));
    }

    /// Tells the other hosts again what the envoys before this one have.
    pub fn shun_again(&self, inodes: BTreeSet<u64>) {
        self.state.lock().shunned.extend(&inodes);
        let want = Want::only(Need::Shun);
        for inode in inodes {
            let _ = self.obtain(&Ask { inode, want, wish: Region::NONE, subject: Subject::default() }, None);
        }
    }

    pub fn shunned(&self) -> Vec<u64> {
        self.state.lock().shunned.iter().copied().collect()
    }

    /// Whether this host waits for the arbiter, or the arbiter for it.
    pub fn is_busy(&self) -> bool {
        let state = self.state.lock();
        !state.waiters.is_empty() || state.files.values().any(|held| held.recalled.is_some())
    }

    pub fn is_stuck(&self) -> bool {
        self.state.lock().files.values().any(|held| held.recalled.is_some_and(|since| since.elapsed() > STUCK))
    }

    /// Offers old rights back, and lets programs outside Shunt see what is written under the others.
    pub fn tidy(&self, link: &Link) {
        let all: Vec<_> =
            self.state.lock().files.iter().map(|(&inode, held)| (inode, held.since, held.writes.clone())).collect();
        for (inode, since, writes) in all {
            // Giving a part up would leave gaps in what the other hosts land.
            if since.elapsed() > OLD && self.files.rights.take_uses(inode) == 0 {
                link.send(&ToArbiter::Spare { inode });
            } else {
                self.files.write_back(inode, &writes);
            }
        }
    }
}
