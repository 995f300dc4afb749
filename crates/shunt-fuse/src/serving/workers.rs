//! Keeps few workers awake when few are needed.
//!
//! The kernel serves the threads that read the device in turn, so that with many each request finds
//! a cold one. Here a worker that has answered parks itself if enough others are reading, and the
//! last reader to take a request wakes the worker that parked most recently, or starts one. So one
//! caller is served by the same few threads, 128 slow calls get 128 threads, and no thread ends
//! while the mount lives.
//!
//! While one thread makes quick requests, one worker does all the work: the kernel would wake a
//! second reader for each request, only for it to find nothing. A guard looks in at every tick, and
//! starts reading if that worker is held up. Where there are [`Escorts`], a run of quick requests
//! goes to them instead, and no worker reads.
//!
//! Invariant: while any worker is parked, another is reading, guarding, or on its way to either. Its
//! exit is how the parked ones learn that the connection has ended.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use shunt_vfs::{Errno, Result};

use super::buffer::Buffer;
use super::desk::{Desk, Service};
use super::escorts::{Alarm, Escorts};
use super::watch::Watch;
use crate::kernel::device::Device;

/// With fewer, a caller's `release` and its next request would park and wake a worker each time.
const READERS: usize = 8;
/// After so many quick requests in a row from one thread, the rest are left to one worker.
const STREAK: u32 = 16;
const QUICK: Duration = Duration::from_micros(400);
/// Waiting out a request this short is cheaper than waking another worker.
const BRIEF: Duration = Duration::from_micros(30);
/// A second caller waits at most two of these behind a request that turns out to be slow.
const TICK: Duration = Duration::from_micros(500);
/// After so many quick requests in a row from anybody, the escorts take over.
const RUN: u32 = 8;

pub(crate) struct Workers {
    device: Arc<Device>,
    service: Arc<dyn Service>,
    most_threads: usize,
    state: Mutex<State>,
    watch: Watch,
    escorts: Option<Arc<Escorts>>,
}

#[derive(Default)]
struct State {
    /// All but the first worker, which is the thread that called `serve`.
    threads: Vec<JoinHandle<()>>,
    parked: Vec<Arc<Condvar>>,
    reading: usize,
    /// Why reading stopped.
    ended: Option<Errno>,
    begun: u64,
    last_caller: u32,
    streak: u32,
    run: u32,
    lone_caller_is_guarded: bool,
    escorted: bool,
    escorts_are_guarded: bool,
}

enum Turn {
    Read,
    GuardEscorts,
}

impl State {
    fn has_lone_caller(&self) -> bool {
        self.streak >= STREAK
    }

    fn count(&mut self, caller: u32) -> u64 {
        self.begun += 1;
        // A release or a forget comes from nobody.
        if caller != 0 && std::mem::replace(&mut self.last_caller, caller) != caller {
            self.streak = 0;
        }
        self.begun
    }

    /// Asynchronous I/O is how one thread's requests overlap, and they should then run at once.
    fn judge(&mut self, took: Duration, overlapped: bool) {
        self.run = if took >= QUICK { 0 } else { self.run.saturating_add(1) };
        self.streak = match took {
            _ if took >= QUICK => 0,
            _ if took >= BRIEF && overlapped => self.streak.saturating_sub(STREAK / 4),
            _ => (self.streak + 1).min(2 * STREAK),
        };
    }
}

impl Workers {
    pub(crate) fn new(
        device: Arc<Device>,
        service: Arc<dyn Service>,
        threads: usize,
        wants_escorts: bool,
    ) -> Arc<Self> {
        let escorts = wants_escorts.then(|| Escorts::new(&device, &service, threads / 8)).flatten();
        let most_threads = threads - escorts.as_ref().map_or(0, |escorts| escorts.most_threads);
        Arc::new(Self { device, service, most_threads, state: Mutex::default(), watch: Watch::new(), escorts })
    }

    pub(crate) fn has_escorts(&self) -> bool {
        self.escorts.is_some()
    }

    /// Returns when the connection has ended and every operation has.
    pub(crate) fn serve(self: Arc<Self>) -> io::Result<()> {
        self.work();
        let threads = std::mem::take(&mut self.state.lock().threads);
        threads.into_iter().for_each(|thread| _ = thread.join());
        self.escorts.iter().for_each(|escorts| escorts.dismiss());
        self.state.lock().ended.filter(|error| *error != Errno::NODEV).map_or(Ok(()), |error| Err(error.into()))
    }

    fn work(self: &Arc<Self>) {
        let (mut desk, bell) = (Desk::new(&self.service, Buffer::new()), Arc::default());
        while let Some(turn) = self.next_turn(&bell) {
            let outcome = match (turn, &self.escorts) {
                (Turn::GuardEscorts, Some(escorts)) => self.guard_escorts(escorts, &mut desk),
                _ => self.read(&mut desk),
            };
            if let Err(error) = outcome {
                let mut state = self.state.lock();
                state.ended.get_or_insert(error);
                state.parked.drain(..).for_each(|bell| _ = bell.notify_one());
            }
        }
    }

    /// Waits until this worker is needed. None once the connection has ended.
    fn next_turn(&self, bell: &Arc<Condvar>) -> Option<Turn> {
        let mut state = self.state.lock();
        while state.ended.is_none() {
            if state.escorted {
                if !std::mem::replace(&mut state.escorts_are_guarded, true) {
                    return Some(Turn::GuardEscorts);
                }
            } else if state.reading < if state.has_lone_caller() { 1 } else { READERS } {
                state.reading += 1;
                return Some(Turn::Read);
            } else if state.has_lone_caller() && !state.lone_caller_is_guarded {
                guard_lone_caller(&mut state);
                continue;
            }
            state.parked.push(bell.clone());
            bell.wait(&mut state);
        }
        // The escorts' guard may have been on its way.
        self.escorts.iter().for_each(|escorts| escorts.end_duty());
        None
    }

    /// Has another worker look for its turn. False if there can be no other.
    fn relieve(self: &Arc<Self>, state: &mut State) -> bool {
        if let Some(bell) = state.parked.pop() {
            return bell.notify_one();
        }
        if state.ended.is_some() || state.threads.len() + 1 >= self.most_threads {
            return false;
        }
        let workers = self.clone();
        let started = thread::Builder::new().name("shunt-worker".into()).spawn(move || workers.work());
        started.map(|thread| state.threads.push(thread)).is_ok()
    }

    fn read(self: &Arc<Self>, desk: &mut Desk) -> Result<()> {
        self.watch.before_read(&self.device);
        let caller = desk.receive(&self.device)?;
        let mut state = self.state.lock();
        let begun = state.count(caller);
        state.reading -= 1;
        if state.reading == 0 && !state.escorted && !(state.has_lone_caller() && state.lone_caller_is_guarded) {
            self.relieve(&mut state);
        }
        drop(state);

        let took = desk.serve(&self.device, |_, _| {});
        let has_queue = (BRIEF..QUICK).contains(&took) && self.watch.has_queue(&self.device);
        let mut state = self.state.lock();
        let overlapped = has_queue || state.begun != begun;
        state.judge(took, overlapped);
        if let Some(escorts) = self.escorts.as_ref().filter(|_| state.run >= RUN && !state.escorted && caller != 0) {
            state.run = 0;
            drop(state);
            self.hand_over(escorts, caller);
        }
        Ok(())
    }

    fn hand_over(&self, escorts: &Arc<Escorts>, caller: u32) {
        if let Some(processor) = escorts.are_rested().then(|| escorts.prepare_for(caller)).flatten() {
            let mut state = self.state.lock();
            if state.ended.is_none() {
                state.escorted = true;
                escorts.begin_duty();
                escorts.summon(processor);
            }
        }
    }

    fn guard_escorts(self: &Arc<Self>, escorts: &Arc<Escorts>, desk: &mut Desk) -> Result<()> {
        let received = loop {
            match escorts.guard() {
                Alarm::Done => break Ok(None),
                Alarm::Unattended => match desk.receive(&escorts.device) {
                    Err(Errno::AGAIN) => {}
                    outcome => break outcome.map(Some),
                },
            }
        };
        let mut state = self.state.lock();
        state.escorts_are_guarded = false;
        if !(matches!(received, Ok(Some(_))) && self.relieve(&mut state)) {
            (state.escorted, state.run, state.streak) = (false, 0, 0);
            escorts.end_duty();
        }
        drop(state);
        if let Some(caller) = received? {
            desk.serve(&escorts.device, |_, _| {});
            // Nobody waits for a release or a forget.
            if caller != 0 {
                escorts.charge_a_miss();
                escorts.prepare_for(caller).into_iter().for_each(|processor| escorts.summon(processor));
            }
        }
        Ok(())
    }
}

/// Returns once a tick has passed without a request, or the caller has company.
fn guard_lone_caller(state: &mut MutexGuard<State>) {
    state.lone_caller_is_guarded = true;
    while state.has_lone_caller() {
        let before = state.begun;
        MutexGuard::unlocked(state, || thread::sleep(TICK));
        if state.begun == before {
            state.streak = 0;
        }
    }
    state.lone_caller_is_guarded = false;
}
