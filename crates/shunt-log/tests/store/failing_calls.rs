//! ENOSPC, EDQUOT and EIO at each call to the backing file system in turn.

use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::rc::Rc;

use rustix::io::Errno;
use shunt_log::{Call, Options, Stat};

use crate::hook::with_hook;
use crate::script::*;
use crate::support::*;

/// A write that fails may have stored some of its bytes, or others.
fn scribble(log: BorrowedFd<'_>) {
    let name = std::fs::read_link(shunt_log::proc_path(log)).unwrap();
    if name.parent().is_some_and(|dir| dir.ends_with("files")) && name.extension().is_some() {
        rustix::io::pwrite(log, b"ShFr half of a frame", Stat::of(log).unwrap().size).unwrap();
    }
}

/// Fails `count` calls from number `first` on. Returns false if the steps make fewer calls.
fn run(steps: &[(usize, Step)], options: &Options, first: usize, count: usize, errno: Errno, context: &str) -> bool {
    let (dir, calls) = (scratch(), Rc::new(Cell::new(0)));
    let counter = calls.clone();
    let hook = move |call, target: BorrowedFd<'_>| {
        if !(first..first.saturating_add(count)).contains(&counter.replace(counter.get() + 1)) {
            return Ok(());
        }
        if call == Call::Write {
            scribble(target);
        }
        Err(errno)
    };
    let mut model = Vec::new();
    let truncated = with_hook(hook, || {
        let mut actors = Actors::new(dir.path(), options.clone());
        for (who, step) in steps {
            let (context, before) = (format!("{context}, {step}"), calls.get());
            let Err(error) = actors.take(*who, step, &model) else {
                model = step.after(&model);
                continue;
            };
            assert!(
                calls.get() > first && before < first.saturating_add(count),
                "{context}: {error} outlasts its cause"
            );
            assert_eq!(error.errno(), errno, "{context}: {error}");
            // Between hosts, a truncation whose claim has failed may yet take effect.
            if options.host.is_some() && matches!(step, Step::Truncate(_)) {
                return Some(step.after(&model));
            }
        }
        None
    });
    let model = truncated.filter(|truncated| contents(dir.path(), options).as_ref() == Ok(truncated)).unwrap_or(model);
    assert_sound(dir.path(), options, &model, context);
    calls.get() > first
}

fn fail_each_call(host: Option<&str>, count: usize) {
    for seed in seeds("SHUNT_FAULT_SEEDS", 2) {
        let mut steps = script(seed, 40);
        steps.extend([(0, Step::Compact), (1, Step::Append(vec![7; 100])), (1, Step::Sync), (0, Step::Flatten)]);
        let options = options(TINY, host);
        for first in 0.. {
            let errno = [Errno::NOSPC, Errno::DQUOT, Errno::IO][(first + seed as usize) % 3];
            if !run(&steps, &options, first, count, errno, &format!("seed {seed}, {errno} at call {first}")) {
                assert!(first > 100, "the hook saw too few calls");
                break;
            }
        }
    }
}

#[test]
fn one_failed_call_loses_nothing() {
    fail_each_call(None, 1);
}

#[test]
fn a_spell_of_failed_calls_loses_nothing() {
    fail_each_call(None, 12);
}

#[test]
fn a_disk_that_fails_for_good_keeps_what_was_accepted() {
    fail_each_call(None, usize::MAX);
}

#[test]
fn failed_calls_lose_nothing_in_a_file_for_several_hosts() {
    fail_each_call(Some("a"), 1);
}

#[test]
fn a_disk_that_fails_for_good_keeps_a_file_for_several_hosts() {
    fail_each_call(Some("a"), usize::MAX);
}

#[test]
fn a_failed_drain_keeps_its_bytes_and_fails_later_writes_fsync_and_close() {
    let dir = scratch();
    let process = Process::new(dir.path(), options(SMALL, None));
    let (handle, mut accepted) = (process.open(NAME), vec![1; 100]);
    handle.append(&accepted);
    let full = |call, _: BorrowedFd<'_>| if call == Call::Write { Err(Errno::NOSPC) } else { Ok(()) };
    with_hook(full, || {
        while handle.try_write(APPEND, &[2; 1000]).is_ok() {
            accepted.extend([2; 1000]);
        }
        assert!(accepted.len() > 10_000, "the ring took no writes");
        let later = [handle.try_write(shunt_log::At::Offset(0), b"x"), handle.sync(), handle.flush()];
        assert_eq!(later.map(|outcome| outcome.unwrap_err().errno()), [Errno::NOSPC; 3]);
        drop(handle);
        assert_same(&process.open(NAME).contents(), &accepted, "on the full disk");
    });
    assert_sound(dir.path(), &options(SMALL, None), &accepted, "with room again");
}
