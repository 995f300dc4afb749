//! Power fails at a random call, again and again, in recovery too.

use std::cell::RefCell;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;

use shunt_log::{Call, Options, Tuning};

use crate::disk::Disk;
use crate::hook::{seed_store, with_hook};
use crate::script::*;
use crate::support::*;

struct Machine {
    disk: Disk,
    calls_left: usize,
}

impl Machine {
    /// Returns false once the power is off. What runs on after that reaches no disk.
    fn tick(&mut self) -> bool {
        if self.calls_left > 0 {
            self.disk.look();
            self.calls_left -= 1;
        }
        self.calls_left > 0
    }
}

/// What the file has held since its last sync.
struct Past {
    states: Vec<Vec<u8>>,
    was_synced: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mix {
    Everything,
    /// Between hosts an append has no offset until its claim, and moves down if what precedes it is lost.
    NoAppends,
    OnlyAppends,
}

impl Mix {
    fn adapt(self, step: Step, model: &[u8]) -> Step {
        match (self, step) {
            (Self::NoAppends, Step::Append(data)) => Step::Write(model.len() as u64, data),
            (Self::OnlyAppends, Step::Write(_, data)) => Step::Append(data),
            (Self::OnlyAppends, Step::Truncate(_) | Step::Punch(..)) => Step::Close,
            (_, step) => step,
        }
    }
}

impl Past {
    #[track_caller]
    fn assert_explains(&self, found: &[u8], mix: Mix, context: &str) {
        if mix == Mix::OnlyAppends {
            let records = self.states.windows(2).map(|pair| &pair[1][pair[0].len()..]);
            let unsynced = found.strip_prefix(&self.states[0][..]).expect(context);
            let rest = records.fold(unsynced, |rest, record| rest.strip_prefix(record).unwrap_or(rest));
            return assert!(rest.is_empty(), "{context}: {} bytes are no whole append", rest.len());
        }
        let sizes = || self.states.iter().map(Vec::len);
        let range = sizes().min().unwrap()..=sizes().max().unwrap();
        assert!(range.contains(&found.len()), "{context}: the size is {}, not in {range:?}", found.len());
        let is_explained = |at: &usize| self.states.iter().any(|state| *state.get(*at).unwrap_or(&0) == found[*at]);
        assert_eq!((0..found.len()).find(|at| !is_explained(at)), None, "{context}: a byte is neither old nor new");
    }
}

/// Runs from a restart until the power fails.
fn live(root: &Path, options: &Options, machine: &RefCell<Machine>, past: &mut Past, mix: Mix, seed: u64) {
    let context = &format!("script {seed}");
    let is_on = || machine.borrow_mut().tick();
    let mut model = match contents(root, options) {
        Ok(found) => found,
        // Without a journal, a file that was never synced can outlive the names of its logs.
        Err(_) if !past.was_synced => return std::fs::remove_file(root.join(NAME)).unwrap(),
        Err(error) => panic!("{context}: {error}"),
    };
    past.assert_explains(&model, mix, context);
    if !is_on() || root.join(NAME).exists() && !is_logged(root) {
        return;
    }
    // What was found after a restart is on the disk, and must not change at the next one.
    *past = Past { states: vec![model.clone()], was_synced: root.join(NAME).exists() };
    let mut actors = Actors::new(root, options.clone());
    let mut steps = script(seed, 60);
    steps.insert(if seed.is_multiple_of(8) { 10 } else { 60 }, (0, Step::Flatten));
    for (who, step) in steps {
        let step = mix.adapt(step, &model);
        past.states.push(step.after(&model));
        assert_eq!(actors.take(who, &step, &model), Ok(()), "{context}, then {step}");
        model = step.after(&model);
        if !is_on() || matches!(step, Step::Flatten) {
            return;
        }
        if matches!(step, Step::Sync) {
            for path in [root.join(NAME), root.into()] {
                machine.borrow_mut().disk.sync(File::open(path).unwrap().as_fd());
            }
            *past = Past { states: vec![model.clone()], was_synced: true };
        }
    }
}

fn run(seed: u64, tuning: Tuning, host: Option<&str>, garbles: bool, mix: Mix) {
    const BOOTS: u64 = 6;
    let (dir, mut random) = (scratch(), fastrand::Rng::with_seed(seed));
    seed_store(random.fork());
    let root = dir.path().join("store");
    std::fs::create_dir(&root).unwrap();
    let in_boot = |boot| Options { boot: Some(boot), ..options(tuning, host) };
    Process::new(&root, in_boot(1)).store.prepare(me()).unwrap();
    let mut past = Past { states: vec![Vec::new()], was_synced: false };

    for boot in 1..=BOOTS {
        let most_calls = [10, 60, 200][random.usize(..3)];
        let machine = Machine { disk: Disk::new(&root, host.is_some()), calls_left: random.usize(1..most_calls) };
        let machine = Rc::new(RefCell::new(machine));
        let hooked = machine.clone();
        let hook = move |call, target: BorrowedFd<'_>| {
            let mut machine = hooked.borrow_mut();
            if call == Call::Open && machine.calls_left > 0 {
                machine.disk.hide_attic();
            }
            if !matches!(call, Call::Open | Call::Read | Call::Map) && machine.tick() && call == Call::Sync {
                machine.disk.sync(target);
            }
            Ok(())
        };
        with_hook(hook, || live(&root, &in_boot(boot), &machine, &mut past, mix, seed * 10 + boot));
        machine.borrow_mut().tick();
        machine.borrow().disk.lose_power(&mut random, garbles);
    }
    let (options, context) = (in_boot(BOOTS + 1), format!("seed {seed}, in the end"));
    match contents(&root, &options) {
        Ok(found) => {
            past.assert_explains(&found, mix, &context);
            assert_sound(&root, &options, &found, &context);
        }
        Err(error) => assert!(!past.was_synced, "{context}: {error}"),
    }
}

fn run_all(host: Option<&str>, garbles: bool, mix: Mix) {
    seeds("SHUNT_POWER_SEEDS", 60).for_each(|seed| run(seed, [TINY, SMALL][seed as usize % 2], host, garbles, mix));
}

#[test]
fn dropped_writes_leave_old_or_new_bytes() {
    run_all(None, false, Mix::Everything);
}

#[test]
fn garbled_writes_leave_old_or_new_bytes() {
    run_all(None, true, Mix::Everything);
}

#[test]
fn dropped_writes_leave_old_or_new_bytes_in_a_file_for_several_hosts() {
    run_all(Some("a"), false, Mix::NoAppends);
}

#[test]
fn garbled_writes_leave_old_or_new_bytes_in_a_file_for_several_hosts() {
    run_all(Some("a"), true, Mix::NoAppends);
}

#[test]
fn appends_between_hosts_survive_whole_and_in_order() {
    run_all(Some("a"), true, Mix::OnlyAppends);
}

#[test]
fn a_lost_sessions_appends_are_published_once() {
    run(278, TINY, Some("a"), true, Mix::OnlyAppends);
}

#[test]
fn a_control_file_that_comes_back_after_a_compaction_does_not_reuse_its_logs_numbers() {
    run(624, TINY, Some("a"), true, Mix::NoAppends);
}
