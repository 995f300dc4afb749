//! All processes die just before each call to the backing file system in turn.

use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::SeqCst;

use shunt_log::Call;

use crate::child::{Child, shared_counters, take_turn};
use crate::hook::with_hook;
use crate::script::*;
use crate::support::*;

/// Runs `work` in a child that dies before its change number `number`. Returns false if it got through.
fn dies_at(number: usize, work: impl FnOnce()) -> bool {
    let mut left = number;
    let hook = move |call, _: BorrowedFd<'_>| {
        if !matches!(call, Call::Open | Call::Read) {
            if left == 0 {
                rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)?;
            }
            left -= 1;
        }
        Ok(())
    };
    Child::spawn(|| with_hook(hook, work)).wait()
}

fn die_at_each_call(host: Option<&str>) {
    let (_turn, steps_done, options) = (take_turn(), &shared_counters(1)[0], options(TINY, host));
    for seed in seeds("SHUNT_FAULT_SEEDS", 3) {
        let mut steps = script(seed, 50);
        steps.extend([(0, Step::Compact), (1, Step::Append(vec![7; 100])), (0, Step::Flatten)]);
        let mut states = vec![Vec::new()];
        steps.iter().for_each(|(_, step)| states.push(step.after(&states[states.len() - 1])));
        for number in 0.. {
            let dir = scratch();
            steps_done.store(0, SeqCst);
            let has_died = dies_at(number, || {
                let mut actors = Actors::new(dir.path(), options.clone());
                for ((who, step), model) in steps.iter().zip(&states) {
                    actors.take(*who, step, model).unwrap();
                    steps_done.fetch_add(1, SeqCst);
                }
            });
            // Whoever clears up may die too.
            dies_at(number % 7, || drop(contents(dir.path(), &options).unwrap()));
            let (done, context) = (steps_done.load(SeqCst) as usize, format!("seed {seed}, call {number}"));
            let found = contents(dir.path(), &options).expect(&context);
            let expected = states.get(done + 1).filter(|after| **after == found).unwrap_or(&states[done]);
            assert_sound(dir.path(), &options, expected, &context);
            if !has_died {
                assert!(number > 50, "the hook saw too few calls");
                break;
            }
        }
    }
}

#[test]
fn a_step_happens_wholly_or_not_at_all() {
    die_at_each_call(None);
}

#[test]
fn a_step_happens_wholly_or_not_at_all_in_a_file_for_several_hosts() {
    die_at_each_call(Some("a"));
}

#[test]
fn a_killed_unlink_leaves_the_whole_file_or_logs_that_can_be_freed() {
    let _turn = take_turn();
    for (host, is_open) in [(None, false), (None, true), (Some("a"), false), (Some("a"), true)] {
        for number in 0.. {
            let (dir, options) = (scratch(), options(SMALL, host));
            let (process, path) = (Process::new(dir.path(), options.clone()), dir.path().join(NAME));
            process.open(NAME).write(0, &[5; 100_000]);
            let has_died = dies_at(number, || {
                let process = Process::new(dir.path(), options.clone());
                let _handle = is_open.then(|| process.open(NAME));
                process.remove(NAME);
            });
            assert_eq!(process.tidy(), Ok(vec![]));
            if path.exists() {
                assert_sound(dir.path(), &options, &[5; 100_000], "before the unlink");
            }
            for (id, leftover) in process.area().inventory().unwrap() {
                assert!(has_died && process.area().discard(id, &leftover).unwrap());
            }
            assert_eq!(stored_bytes(dir.path()), 0);
            if !has_died {
                break;
            }
        }
    }
}
