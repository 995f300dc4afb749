//! A host is killed before each of its calls to the file system in turn, and another takes over.

use std::io::Write;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::io::Errno;
use rustix::process::Signal;
use shunt_log::{Call, Environment};

use crate::host;
use crate::support::*;

struct Countdown(AtomicUsize);

impl Environment for Countdown {
    fn before(&self, _: Call, _: BorrowedFd<'_>) -> Result<(), Errno> {
        if self.0.fetch_sub(1, Relaxed) == 0 {
            rustix::process::kill_process(rustix::process::getpid(), Signal::KILL)
        } else {
            Ok(())
        }
    }
}

/// Runs `victim` in a copy of the calling test that dies at its first call, then at its second,
/// and so on until it survives. `check` gets the number of steps that it had reported as done.
fn kill_at_each_call(prepare: impl Fn(&Path), victim: impl Fn(&Path, &dyn Fn()), check: impl Fn(&Path, usize, &str)) {
    if let Some((calls, root)) = std::env::var("SHUNT_VICTIM").ok().as_deref().and_then(|text| text.split_once(' ')) {
        shunt_log::set_environment(Box::leak(Box::new(Countdown(AtomicUsize::new(calls.parse().unwrap())))));
        return victim(Path::new(root), &|| std::io::stderr().write_all(b"\x01").unwrap());
    }
    let test = std::thread::current().name().unwrap().to_owned();
    for calls in 0.. {
        let dir = scratch();
        prepare(dir.path());
        let mut copy = Command::new(std::env::current_exe().unwrap());
        let output = copy
            .args(["--exact", &test])
            .env("SHUNT_VICTIM", format!("{calls} {}", dir.path().display()))
            .output()
            .unwrap();
        assert!(output.status.code().is_none_or(|code| code == 0), "{}", String::from_utf8_lossy(&output.stdout));
        check(dir.path(), output.stderr.iter().filter(|&&byte| byte == 1).count(), &format!("killed at call {calls}"));
        if output.status.success() {
            return assert!(calls > 30, "the victim made only {calls} calls");
        }
    }
}

/// Flattening needs every mark of the dead host gone, and frees every log that it knows of.
fn flatten_and_compare(root: &Path, expected: &[u8], context: &str) {
    let process = host(root, "last");
    if process.placeholder("f").is_some() {
        let handle = process.open("f");
        assert_eq!(handle.file.verify(&mut |_| Ok(())), Ok(vec![]), "{context}");
        handle.file.flatten(&mut |_| Ok(())).expect(context);
    }
    assert_same(&std::fs::read(root.join("f")).unwrap(), expected, context);
}

/// Every third record is too large for a ring.
fn record(number: usize) -> Vec<u8> {
    vec![b'a' + number as u8; if number % 3 == 2 { 5000 } else { 10 }]
}

/// Enough claims that the next host to leave merges them.
fn seven_claims(root: &Path) {
    let handle = host(root, "b").open("f");
    for _ in 0..7 {
        handle.append(b"-");
        handle.flush().unwrap();
    }
}

#[test]
fn accepted_appends_appear_once_and_in_order() {
    let victim = |root: &Path, done: &dyn Fn()| {
        let handle = host(root, "a").open("f");
        for number in 0..7 {
            handle.append(&record(number));
            done();
            if number == 3 {
                handle.sync().unwrap();
            }
        }
    };
    kill_at_each_call(seven_claims, victim, |root, accepted, context| {
        let handle = host(root, "b").open("f");
        let (seen, with) =
            (handle.contents(), |count| [b"-------".into(), (0..count).flat_map(record).collect::<Vec<_>>()].concat());
        assert!(seen == with(accepted) || seen == with(accepted + 1), "{context}: {} bytes", seen.len());
        handle.append(b"end");
        drop(handle);
        flatten_and_compare(root, &[&seen[..], b"end"].concat(), context);
    });
}

#[test]
fn a_dead_hosts_writes_do_not_cover_those_made_after_its_death() {
    let victim = |root: &Path, done: &dyn Fn()| {
        let handle = host(root, "a").open("f");
        handle.write(0, b"dead dead");
        done();
    };
    kill_at_each_call(seven_claims, victim, |root, accepted, context| {
        host(root, "b").open("f").write(0, b"LIVE");
        let seen = host(root, "a").open("f").contents();
        assert!(seen == b"LIVE dead" || accepted == 0 && seen == b"LIVE---", "{context}: {seen:?}");
        flatten_and_compare(root, &seen, context);
    });
}

#[test]
fn a_compaction_between_a_dead_hosts_open_and_its_write_does_not_void_the_write() {
    let prepare = |root: &Path| host(root, "b").open("f").write(0, b"old");
    let victim = |root: &Path, done: &dyn Fn()| {
        let handle = host(root, "a").open("f");
        host(root, "b").open("f").file.compact(&mut |_| Ok(())).unwrap();
        handle.write(0, b"new");
        done();
    };
    kill_at_each_call(prepare, victim, |root, accepted, context| {
        let seen = host(root, "c").open("f").contents();
        assert!(seen == b"new" || accepted == 0 && seen == b"old", "{context}: {seen:?}");
    });
}

#[test]
fn a_host_that_dies_while_recovering_another_leaves_it_to_the_next() {
    let prepare = |root: &Path| {
        seven_claims(root);
        // A copy has the files of a host at work, and none of its locks.
        let (handle, copy) = (host(root, "a").open("f"), scratch());
        (0..4).for_each(|number| handle.append(&record(number)));
        assert!(Command::new("cp").arg("-a").arg(root.join(".shunt")).arg(copy.path()).status().unwrap().success());
        drop(handle);
        std::fs::remove_dir_all(root.join(".shunt")).unwrap();
        std::fs::rename(copy.path().join(".shunt"), root.join(".shunt")).unwrap();
    };
    let expected = [b"-------".into(), (0..4).flat_map(record).collect::<Vec<_>>()].concat();
    let victim = |root: &Path, _: &dyn Fn()| assert_eq!(host(root, "b").open("f").contents(), expected);
    kill_at_each_call(prepare, victim, |root, _, context| {
        assert_same(&host(root, "c").open("f").contents(), &expected, context);
        flatten_and_compare(root, &expected, context);
    });
}

#[test]
fn a_dead_compactor_or_flattener_holds_nobody_up() {
    let victim = |root: &Path, _: &dyn Fn()| {
        let handle = host(root, "a").open("f");
        handle.file.compact(&mut |_| Ok(())).unwrap();
        handle.file.flatten(&mut |_| Ok(())).unwrap();
    };
    kill_at_each_call(seven_claims, victim, |root, _, context| {
        let process = host(root, "b");
        let is_logged = process.placeholder("f").is_some();
        if is_logged {
            process.open("f").append(b"end");
        }
        flatten_and_compare(root, if is_logged { b"-------end" } else { b"-------" }, context);
    });
}
