//! Every byte of a file's logs is changed in turn. A read gives the right bytes or EIO, and a check says which.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use shunt_log::{Call, Error, Options};

use crate::hook::with_hook;
use crate::script::*;
use crate::support::*;

/// Makes a synced file with a compaction, a summary, scattered writes and a hole behind it.
fn build(root: &Path, options: &Options) -> Vec<u8> {
    let (mut actors, mut model, mut random) =
        (Actors::new(root, options.clone()), Vec::new(), fastrand::Rng::with_seed(1));
    let mut write = |who, at, len| (who, Step::Write(at, random_bytes(&mut random, len)));
    let mut steps = vec![write(0, 0, 300), write(1, 100, 300)];
    steps.extend((0..40).map(|n| write(n as usize % 2, n * n * 37 % 900, 20)));
    steps.extend([write(1, 2000, 5000), (0, Step::Punch(50, 70)), (1, Step::Truncate(6500)), (0, Step::Sync)]);
    for (who, step) in steps {
        actors.take(who, &step, &model).unwrap();
        model = step.after(&model);
    }
    model
}

/// Returns whether any of the file is lost.
fn assert_right_or_eio(root: &Path, options: &Options, model: &[u8], context: &str) -> bool {
    let process = Process::new(root, options.clone());
    let is_damage = |error: &Error| matches!(error, Error::Damaged(_));
    match process.attributes(NAME) {
        Ok(attributes) => assert_eq!(attributes.size, model.len() as u64, "{context}"),
        Err(error) => assert!(is_damage(&error), "{context}: {error}"),
    }
    let handle = match process.try_open(NAME) {
        Err(error) if is_damage(&error) => return true,
        other => other.expect(context),
    };
    let reported = handle.file.verify(&mut |_| Ok(())).expect(context);
    let mut is_lost = false;
    for (at, expected) in (0..).step_by(512).zip(model.chunks(512)) {
        let is_reported = reported.iter().filter_map(|damage| damage.bytes.clone()).any(|bytes| bytes.contains(&at));
        match handle.try_read(at, 512) {
            Ok(bytes) => assert_same(&bytes, expected, context),
            Err(error) => {
                assert!(is_damage(&error) && (is_reported || !reported.is_empty()), "{context}: {error}, {reported:?}");
                is_lost = true;
            }
        }
    }
    assert_eq!(is_lost, reported.iter().any(|damage| damage.bytes.is_some()), "{context}: {reported:?}");
    is_lost
}

struct Backup(Vec<(PathBuf, Vec<u8>)>);

impl Backup {
    fn of(root: &Path) -> Self {
        let logs = files_under(root).into_iter().filter(|path| path.parent().unwrap().ends_with("files"));
        Self(logs.map(|path| (path.clone(), fs::read(path).unwrap())).collect())
    }

    fn restore(&self) {
        self.0.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }
}

/// Calls `check` with each kind of damage at each place.
fn with_each_damage(root: &Path, mut check: impl FnMut(&Path, usize, &str)) {
    let backup = Backup::of(root);
    for (path, bytes) in &backup.0 {
        let mut try_with = |damaged: &[u8], at, what: &str| {
            fs::write(path, damaged).unwrap();
            check(path, at, &format!("{what} at {at} of {}", path.file_name().unwrap().display()));
            backup.restore();
        };
        // Rows are mostly unused, and data is all alike.
        for at in (0..bytes.len()).filter(|&at| at < 1600 || at % 7 == 0) {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1 << (at / 8 % 8);
            try_with(&flipped, at, "a flipped bit");
        }
        for at in (0..bytes.len()).step_by(512) {
            let mut zeroed = bytes.clone();
            zeroed.iter_mut().skip(at).take(512).for_each(|byte| *byte = 0);
            try_with(&zeroed, at, "a zeroed sector");
            try_with(&bytes[..at], at, "a cut");
        }
    }
}

fn damage_is_noticed(host: Option<&str>, boot: u64) {
    let (dir, mut losses) = (scratch(), 0);
    let in_boot = |boot| Options { boot: Some(boot), ..options(TINY, host) };
    let model = build(dir.path(), &in_boot(1));
    with_each_damage(dir.path(), |_, at, context| {
        // After a restart, a control file that has lost its first page is like one that never reached the disk.
        if boot == 1 || at >= 4096 || !context.starts_with("a cut") {
            losses += usize::from(assert_right_or_eio(dir.path(), &in_boot(boot), &model, context));
        }
    });
    assert!(losses > 500, "only {losses} kinds of damage were noticed");
}

#[test]
fn damage_is_never_wrong_bytes() {
    damage_is_noticed(None, 1);
}

#[test]
fn damage_to_synced_bytes_is_not_taken_for_tearing_after_a_restart() {
    damage_is_noticed(None, 2);
}

#[test]
fn damage_is_never_wrong_bytes_in_a_file_for_several_hosts() {
    damage_is_noticed(Some("a"), 1);
}

#[test]
fn a_repair_mends_any_damage_to_the_control_words_and_hides_no_other() {
    let (dir, options) = (scratch(), options(TINY, None));
    let model = build(dir.path(), &options);
    with_each_damage(dir.path(), |path, at, context| {
        let process = Process::new(dir.path(), options.clone());
        let _ = process.area().repair(&process.placeholder(NAME).unwrap());
        let is_lost = assert_right_or_eio(dir.path(), &options, &model, context);
        let is_in_words = path.extension().is_none() && at < 4096 && !context.starts_with("a cut");
        assert!(!(is_lost && is_in_words), "{context}");
    });
}

#[test]
fn a_missing_log_is_damage_and_stays_so_after_a_repair() {
    for host in [None, Some("a")] {
        let (dir, options) = (scratch(), options(TINY, host));
        let model = build(dir.path(), &options);
        let (backup, away) = (Backup::of(dir.path()), dir.path().join("away"));
        for (path, _) in &backup.0 {
            fs::rename(path, &away).unwrap();
            let process = Process::new(dir.path(), options.clone());
            let _ = process.area().repair(&process.placeholder(NAME).unwrap());
            assert!(assert_right_or_eio(dir.path(), &options, &model, &format!("without {}", path.display())));
            fs::rename(&away, path).unwrap();
        }
        assert_sound(dir.path(), &options, &model, "with all logs back");
    }
}

#[test]
fn a_damaged_block_costs_only_its_own_bytes_and_can_be_overwritten() {
    let (dir, mut random) = (scratch(), fastrand::Rng::with_seed(2));
    let (process, data) = (Process::new(dir.path(), options(SMALL, None)), random_bytes(&mut random, 1 << 20));
    process.open(NAME).write(0, &data);
    let (path, mut log) = Backup::of(dir.path()).0.pop().unwrap();
    log[500_000] ^= 1;
    fs::write(path, log).unwrap();

    let handle = process.open(NAME);
    let damaged =
        || handle.file.verify(&mut |_| Ok(())).unwrap().into_iter().map(|damage| damage.bytes).collect::<Vec<_>>();
    assert_eq!(damaged(), [Some(499_712..503_808)]);
    assert_eq!(handle.try_read(0, 499_712).unwrap(), data[..499_712]);
    assert!(matches!(handle.file.compact(&mut |_| Ok(())), Err(Error::Damaged(_))));
    assert!(matches!(handle.file.flatten(&mut |_| Ok(())), Err(Error::Damaged(_))));
    assert_eq!(shunt_log::Stat::of(handle.base()).unwrap().size, shunt_log::PLACEHOLDER_LEN);

    handle.write(499_712, &data[499_712..503_808]);
    assert_eq!(damaged(), [None]);
    handle.file.compact(&mut |_| Ok(())).unwrap();
    assert_eq!((damaged(), handle.contents()), (vec![], data));
}

#[test]
fn a_stale_cache_is_no_damage() {
    let (dir, options) = (scratch(), options(SMALL, None));
    let data = random_bytes(&mut fastrand::Rng::with_seed(3), 100_000);
    Process::new(dir.path(), options.clone()).open(NAME).write(0, &data);
    let (path, log) = Backup::of(dir.path()).0.pop().unwrap();
    let direct = rustix::fs::open(&path, OFlags::DIRECT, Mode::empty());
    if direct.and_then(|direct| rustix::io::pread(direct, &mut [0], 1)).is_err() {
        return eprintln!("SKIPPED: needs unaligned direct I/O in /dev/shm, which Linux 6.6 has");
    }

    let show_zeros_unless_direct = move |call, target: std::os::fd::BorrowedFd<'_>| {
        if call == Call::Read {
            let is_direct = rustix::fs::fcntl_getfl(target)?.contains(OFlags::DIRECT);
            fs::write(&path, if is_direct { log.clone() } else { vec![0; log.len()] }).unwrap();
        }
        Ok(())
    };
    with_hook(show_zeros_unless_direct, || {
        let handle = Process::new(dir.path(), options).open(NAME);
        assert_eq!(handle.try_read(5, 10).unwrap(), data[5..15]);
        assert_same(&handle.contents(), &data, "past the cache");
    });
}

#[test]
fn a_newer_store_is_refused_by_name() {
    let dir = scratch();
    drop(Process::new(dir.path(), Options::default()).open(NAME));
    fs::write(dir.path().join(".shunt/format"), "2\n").unwrap();
    let error = Process::try_new(dir.path(), Options::default()).err().unwrap();
    assert_eq!(error.to_string(), "store format 2 is newer than this shunt reads (1); upgrade shunt");
}
