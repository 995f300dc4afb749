//! Answers quick requests on the processor that made them.
//!
//! Waking a thread on another processor costs more than most answers, and the scheduler does just
//! that, twice for each request, whenever one is idle. An escort is pinned to its caller's processor,
//! in the idle class. It runs the moment the caller waits; and since its processor counts as idle,
//! the reply wakes the caller right there. A round trip is then two switches and no interrupt.
//!
//! Any other thread also goes before an escort. So while escorts are on duty an ordinary worker
//! guards them: it lifts one that is held up into the ordinary class, and takes a request that has
//! waited for a tick. Each such miss is charged against the requests that escorts have served, and
//! when they do not pay their way the ordinary workers take over for a while.
//!
//! A [`Crowd`] keeps all processors awake anyway, and giving way after each reply would only double
//! the switches. So for one, escorts take turns with their callers, and answer a whole queue in each.
//!
//! Invariant: an escort in the idle class takes a request only while there is a guard, and the guard
//! waits for no lock that an escort takes.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::thread::{CpuSet, Pid};
use shunt_vfs::Errno;

use super::buffer::Buffer;
use super::crowd::Crowd;
use super::desk::{Desk, Service};
use super::scheduler::{self, Manner, Usual};
use crate::kernel::device::Device;

const TICK: Duration = Duration::from_millis(1);
/// After so many ticks without a request, the escorts go off duty.
const QUIET_TICKS: u32 = 10;
/// An escort that seems only to wait for its caller may have been stopped just short of its reply.
const TICKS_UNSEEN: u32 = 20;
/// In requests served, each of which saves some tens of microseconds.
const MISS_COST: i64 = 25;
const FIRST_CREDIT: i64 = 3 * MISS_COST;
const MOST_CREDIT: i64 = 20 * MISS_COST;
/// Others should not queue behind a request that takes this long: it may be waiting for a disk.
const SLOW: Duration = Duration::from_micros(100);
const SLOW_COST: i64 = 5;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How often at most an escort asks where a caller runs; and if nothing suggests that it has moved.
const LOCATE_SOON: Duration = Duration::from_micros(500);
const LOCATE_ANYWAY: Duration = Duration::from_millis(10);
/// An escort that is woken so often in a row for requests that another takes is not needed.
const WOKEN_IN_VAIN: u32 = 2;
/// So many callers for each escort are a crowd.
const CROWD_FOR_EACH: usize = 3;
/// Requests that nobody waits for, such as the forgets that free deleted files, are worth another processor if they
/// take this long on average. A helper is woken by every request, which costs more than a quick one.
const WORTH_HELP: Duration = Duration::from_micros(40);

pub(super) struct Escorts {
    /// It does not wait for a request.
    pub(super) device: Arc<Device>,
    service: Arc<dyn Service>,
    usual: Usual,
    /// By processor.
    seats: Vec<Seat>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    pub(super) most_threads: usize,
    on_duty: AtomicBool,
    /// A processor whose escort has no thread yet, which only an ordinary thread may start.
    wanted: AtomicUsize,
    ended: AtomicBool,
    credit: AtomicI64,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
#[repr(align(128))]
struct Seat {
    thread: OnceLock<Thread>,
    id: OnceLock<Pid>,
    summoned: AtomicBool,
    /// Pinned and in its class, as far as the guard has left it.
    seated: AtomicBool,
    /// Asleep, with no request in hand.
    waiting: AtomicBool,
    /// Somebody waits for it to go on.
    working: AtomicBool,
    /// How often it has looked for a request, and how often it has found one.
    looks: AtomicU64,
    served: AtomicU64,
}

/// What the guards remember.
struct Ledger {
    /// For each seat, its looks at the last tick, and for how many ticks they have stood still.
    seen: Vec<(u64, u32)>,
    served: u64,
    quiet_ticks: u32,
    resume_at: Instant,
    pause: Duration,
}

/// Why a guard leaves its post.
pub(super) enum Alarm {
    /// A request waits, which no escort has taken.
    Unattended,
    /// The escorts are not needed, or not worth it.
    Done,
}

impl Escorts {
    /// None where they cannot work, or cannot gain.
    pub(super) fn new(device: &Device, service: &Arc<dyn Service>, budget: usize) -> Option<Arc<Self>> {
        let usual = Usual::of_this_thread()?;
        let processors = usual.processors;
        let most_threads = budget.min(processors.count() as usize);
        if most_threads < 2 {
            return None;
        }
        let count = (0..CpuSet::MAX_CPU).rfind(|processor| processors.is_set(*processor))? + 1;
        let seen = vec![(0, 0); count];
        let ledger = Ledger { seen, served: 0, quiet_ticks: 0, resume_at: Instant::now(), pause: SHORTEST_PAUSE };
        Some(Arc::new(Self {
            device: Arc::new(device.impatient_twin().ok()?),
            service: service.clone(),
            usual,
            seats: std::iter::repeat_with(Seat::default).take(count).collect(),
            threads: Mutex::default(),
            most_threads,
            on_duty: AtomicBool::new(false),
            wanted: AtomicUsize::new(usize::MAX),
            ended: AtomicBool::new(false),
            credit: AtomicI64::new(0),
            ledger: Mutex::new(ledger),
        }))
    }

    pub(super) fn are_rested(&self) -> bool {
        self.ledger.try_lock().is_some_and(|ledger| Instant::now() >= ledger.resume_at)
    }

    /// The processor of `caller`, with an escort ready there. For ordinary threads only.
    pub(super) fn prepare_for(self: &Arc<Self>, caller: u32) -> Option<usize> {
        scheduler::processor_of(caller).filter(|processor| self.start_thread(*processor))
    }

    fn start_thread(self: &Arc<Self>, processor: usize) -> bool {
        let Some(seat) = self.seats.get(processor).filter(|_| self.usual.processors.is_set(processor)) else {
            return false;
        };
        let mut threads = self.threads.lock();
        if seat.thread.get().is_none() && threads.len() < self.most_threads && !self.ended.load(SeqCst) {
            let escorts = self.clone();
            if let Ok(thread) =
                thread::Builder::new().name("shunt-escort".into()).spawn(move || escorts.live(processor))
            {
                seat.thread.get_or_init(|| thread.thread().clone());
                threads.push(thread);
            }
        }
        seat.thread.get().is_some()
    }

    /// The caller must become their guard.
    pub(super) fn begin_duty(&self) {
        self.credit.fetch_max(FIRST_CREDIT, Relaxed);
        self.on_duty.store(true, SeqCst);
    }

    pub(super) fn summon(&self, processor: usize) {
        match self.seats.get(processor).and_then(|seat| Some((seat, seat.thread.get()?))) {
            Some((seat, thread)) => {
                seat.summoned.store(true, SeqCst);
                thread.unpark();
            }
            None => self.wanted.store(processor, Relaxed),
        }
    }

    pub(super) fn charge_a_miss(&self) {
        self.credit.fetch_sub(MISS_COST, Relaxed);
    }

    fn lift(&self, seat: &Seat) {
        if let Some(id) = seat.id.get() {
            self.usual.restore(*id);
            seat.seated.store(false, SeqCst);
        }
    }

    /// Looks in at every tick, until there is something to do.
    pub(super) fn guard(self: &Arc<Self>) -> Alarm {
        let mut ledger = self.ledger.lock();
        while self.credit.load(Relaxed) >= 0 && ledger.quiet_ticks < QUIET_TICKS {
            thread::sleep(TICK);
            let wanted = self.wanted.swap(usize::MAX, Relaxed);
            if self.start_thread(wanted) {
                self.summon(wanted);
            }
            self.lift_those_held_up(&mut ledger);
            let served: u64 = self.seats.iter().map(|seat| seat.served.load(Relaxed)).sum();
            let news = served - std::mem::replace(&mut ledger.served, served);
            if self.credit.fetch_add(news as i64, Relaxed) >= MOST_CREDIT {
                self.credit.store(MOST_CREDIT, Relaxed);
                ledger.pause = SHORTEST_PAUSE;
            }
            if news == 0 && self.device.has_request() {
                ledger.quiet_ticks = 0;
                return Alarm::Unattended;
            }
            ledger.quiet_ticks = if news == 0 { ledger.quiet_ticks + 1 } else { 0 };
        }
        ledger.quiet_ticks = 0;
        if self.credit.load(Relaxed) < 0 {
            ledger.resume_at = Instant::now() + ledger.pause;
            ledger.pause = (ledger.pause * 4).min(LONGEST_PAUSE);
        }
        Alarm::Done
    }

    fn lift_those_held_up(&self, ledger: &mut Ledger) {
        for (seat, (looks, ticks)) in self.seats.iter().zip(&mut ledger.seen) {
            let now = seat.looks.load(Relaxed);
            *ticks = if std::mem::replace(looks, now) == now { ticks.saturating_add(1) } else { 0 };
            if *ticks == 0 || !seat.seated.load(SeqCst) || seat.waiting.load(SeqCst) {
                continue;
            }
            if seat.working.load(SeqCst) {
                self.charge_a_miss();
                self.lift(seat);
            } else if *ticks >= TICKS_UNSEEN {
                self.lift(seat);
            }
        }
    }

    /// After this no guard is needed.
    pub(super) fn end_duty(&self) {
        self.on_duty.store(false, SeqCst);
        for seat in &self.seats {
            seat.summoned.store(false, SeqCst);
            if !seat.waiting.load(SeqCst) {
                self.lift(seat);
            }
        }
    }

    /// Waits for their threads, once the connection has ended and no worker is left.
    pub(super) fn dismiss(&self) {
        self.seats.iter().for_each(|seat| self.lift(seat));
        self.ended.store(true, SeqCst);
        for thread in std::mem::take(&mut *self.threads.lock()) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }

    fn is_needed(&self, seat: &Seat) -> bool {
        self.on_duty.load(SeqCst) && seat.summoned.load(SeqCst)
    }

    fn live(&self, processor: usize) {
        let (seat, mut desk) = (&self.seats[processor], Desk::new(&self.service, Buffer::for_a_busy_thread()));
        seat.id.get_or_init(rustix::thread::gettid);
        self.usual.keep_disk_priority();
        while !self.ended.load(SeqCst) {
            if self.is_needed(seat) {
                self.attend(processor, &mut desk);
            } else {
                seat.sleep(thread::park);
            }
        }
    }

    fn attend(&self, processor: usize, desk: &mut Desk) {
        let seat = &self.seats[processor];
        let (mut empty_looks, mut located_at, mut unawaited) = (0, Instant::now(), Duration::ZERO);
        let (mut crowd, mut manner) = (Crowd::of_at_least(CROWD_FOR_EACH * self.most_threads), None);
        while self.is_needed(seat) {
            let due = if crowd.has_formed() { Manner::InTurns } else { Manner::Yielding };
            let has_changed = manner.replace(due) != Some(due);
            if !seat.seated.swap(true, SeqCst) || has_changed {
                self.usual.pin(processor, due);
                // The guard may have lifted us just before, which only the class would show.
                seat.seated.store(true, SeqCst);
                continue;
            }
            seat.looks.fetch_add(1, Relaxed);
            seat.working.store(true, SeqCst);
            let received = desk.receive(&self.device);
            let mut took = Duration::ZERO;
            if received.is_ok() {
                seat.served.fetch_add(1, Relaxed);
                took = desk.serve(&self.device, |took, has_more_to_do| {
                    if took >= SLOW && self.device.has_request() {
                        self.credit.fetch_sub(SLOW_COST, Relaxed);
                    }
                    seat.working.store(has_more_to_do, SeqCst);
                });
            }
            seat.working.store(false, SeqCst);
            match received {
                Ok(0) => {
                    unawaited = (unawaited * 7 + took.min(2 * WORTH_HELP)) / 8;
                    if unawaited >= WORTH_HELP {
                        empty_looks = 0;
                        self.summon_help(processor);
                    }
                }
                Ok(caller) => {
                    crowd.note(caller, took);
                    if crowd.has_many_callers() {
                        self.summon_help(processor);
                    }
                    // Having had to wait suggests a caller on another processor.
                    let interval = if std::mem::take(&mut empty_looks) > 0 { LOCATE_SOON } else { LOCATE_ANYWAY };
                    if located_at.elapsed() >= interval {
                        located_at = Instant::now();
                        scheduler::processor_of(caller).into_iter().for_each(|found| self.summon(found));
                    }
                }
                Err(Errno::AGAIN) => {
                    empty_looks += 1;
                    self.wait(seat, empty_looks);
                }
                // The guard will meet the same error.
                Err(_) => seat.summoned.store(false, SeqCst),
            }
        }
    }

    fn has_company(&self) -> bool {
        self.seats.iter().filter(|seat| seat.summoned.load(SeqCst)).count() > 1
    }

    fn summon_help(&self, processor: usize) {
        let mut others = (processor + 1..self.seats.len()).chain(0..processor);
        if let Some(next) = others.find(|other| self.usual.processors.is_set(*other)).filter(|_| !self.has_company()) {
            self.summon(next);
        }
    }

    fn wait(&self, seat: &Seat, empty_looks: u32) {
        match empty_looks {
            // A caller in another scheduling group does not go before us by itself.
            1 => thread::yield_now(),
            _ if empty_looks >= 2 + WOKEN_IN_VAIN && self.has_company() => seat.summoned.store(false, SeqCst),
            _ => seat.sleep(|| self.device.wait_for_request()),
        }
    }
}

impl Seat {
    fn sleep(&self, sleep: impl FnOnce()) {
        self.waiting.store(true, SeqCst);
        sleep();
        self.waiting.store(false, SeqCst);
    }
}
