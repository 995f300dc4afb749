//! Space comes back without anyone asking.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use shunt_log::Tuning;

use crate::support::*;

const HOSTS: [Option<&str>; 2] = [None, Some("a")];
/// Overwriting may leave 32 times this.
const SLACK: u64 = 8 << 10;
const TUNING: Tuning = Tuning { garbage_slack: SLACK, ..SMALL };

/// The blocks of all logs and control files, in bytes.
fn used(root: &Path) -> u64 {
    let logs = files_under(root).into_iter().filter(|path| path.parent().unwrap().ends_with("files"));
    logs.map(|path| path.metadata().unwrap().blocks() * 512).sum()
}

#[test]
fn unlinking_frees_the_logs_after_the_last_name_and_the_last_descriptor() {
    for host in HOSTS {
        let dir = scratch();
        let [one, two] = [(); 2].map(|()| Process::new(dir.path(), options(TUNING, host)));
        one.open("closed").write(0, &[1; 200_000]);
        two.remove("closed");
        assert_eq!(used(dir.path()), 0);

        let open = one.open("open");
        open.write(0, &[2; 200_000]);
        fs::hard_link(dir.path().join("open"), dir.path().join("other")).unwrap();
        two.remove("open");
        assert_eq!(two.open("other").contents(), [2; 200_000]);
        two.remove("other");
        assert_eq!(two.tidy(), Ok(vec![]));
        open.append(b"still here");
        assert_eq!(open.contents(), [&[2; 200_000][..], b"still here"].concat());
        drop(open);
        assert_eq!(two.tidy(), Ok(vec![]));
        assert!(two.area().inventory().unwrap().is_empty());
    }
}

#[test]
fn unlinking_a_copy_of_a_placeholder_frees_nothing() {
    let dir = scratch();
    let process = Process::new(dir.path(), options(TUNING, None));
    process.open("f").write(0, b"the original's");
    fs::copy(dir.path().join("f"), dir.path().join("copy")).unwrap();
    process.remove("copy");
    assert_eq!(process.tidy(), Ok(vec![]));
    assert_eq!(process.open("f").contents(), b"the original's");
}

#[test]
fn truncating_frees_what_it_cuts_off_while_others_have_the_file_open() {
    for host in HOSTS {
        let dir = scratch();
        let [one, two] = [(); 2].map(|()| Process::new(dir.path(), options(TUNING, host)));
        let (writer, cutter) = (one.open("f"), two.open("f"));
        (0..1000).for_each(|n| writer.write(n * 1000, &[3; 1000]));
        for size in [100_000, 0] {
            cutter.truncate(size).unwrap();
            assert!(used(dir.path()) <= size + (16 << 10), "{} bytes for {size}", used(dir.path()));
            assert_eq!(writer.contents(), vec![3; size as usize]);
        }
    }
}

#[test]
fn the_keeper_frees_punched_holes() {
    for host in HOSTS {
        let dir = scratch();
        let process = Process::new(dir.path(), options(TUNING, host));
        let handle = process.open("f");
        handle.write(0, &vec![4; 1 << 20]);
        handle.punch_hole(4096, 1 << 20).unwrap();
        assert_eq!(process.tidy(), Ok(vec![]));
        assert!(used(dir.path()) < 32 << 10, "{} bytes", used(dir.path()));
    }
}

/// Writes 6 MiB over the same 16 KiB at `start`, and returns the most space that this ever took.
fn peak_while_overwriting(host: Option<&str>, start: u64, len: usize, reopens: bool, has_keeper: bool) -> u64 {
    let (dir, mut random) = (scratch(), fastrand::Rng::with_seed(start));
    let process = Process::new(dir.path(), options(TUNING, host));
    let (mut handle, mut model, mut peak) = (process.open("f"), Vec::new(), 0);
    for round in 0..(6 << 20) / len {
        let (at, data) = (random.usize(..=(16 << 10) - len), random_bytes(&mut random, len));
        handle.write(start + at as u64, &data);
        write_into(&mut model, at, &data);
        if reopens {
            drop(handle);
            handle = process.open("f");
        }
        if round % ((64 << 10) / len) == 0 {
            peak = peak.max(used(dir.path()));
            assert!(!has_keeper || process.tidy().unwrap().is_empty());
        }
    }
    assert_same(&handle.try_read(start, 16 << 10).unwrap(), &model, "after overwriting");
    peak
}

#[test]
fn a_file_overwritten_for_ever_stays_small_even_without_a_keeper() {
    for (len, reopens) in [(100, false), (10_000, false), (10_000, true)] {
        for host in HOSTS {
            let peak = peak_while_overwriting(host, 0, len, reopens, false);
            assert!(peak < 64 * SLACK, "{peak} bytes with writes of {len} on {host:?}");
        }
    }
}

#[test]
fn so_does_one_whose_size_is_mostly_holes() {
    for (start, reopens) in [(1 << 40, false), (1 << 40, true), (3 << 20, false)] {
        for host in HOSTS {
            let peak = peak_while_overwriting(host, start, 10_000, reopens, true);
            assert!(peak < 256 * SLACK, "{peak} bytes at {start} on {host:?}");
        }
    }
}

#[test]
fn only_a_few_small_files_get_rings_and_any_large_one_does() {
    let dir = scratch();
    let process = Process::new(dir.path(), options(Tuning::default(), None));
    let gets_ring = |file: &Handle| {
        (0..20).for_each(|_| file.append(&[5; 50]));
        file.file.handle.try_write(APPEND, &[b"more"])
    };
    let mut files: Vec<_> = (0..30).map(|n| process.open(&format!("f{n}"))).collect();
    assert_eq!(files.iter().filter(|file| gets_ring(file)).count(), 8);
    files[29].append(&vec![5; 1 << 20]);
    assert!(gets_ring(&files[29]));
    files.remove(0);
    assert_eq!([&files[20], &files[21]].map(gets_ring), [true, false]);
}

#[test]
fn a_counter_that_is_reopened_for_each_step_keeps_a_short_index() {
    for is_held_open in [false, true] {
        let dir = scratch();
        let [process, other] = [(); 2].map(|()| Process::new(dir.path(), options(Tuning::default(), None)));
        process.open("f").write(0, &0u64.to_le_bytes());
        let _held = is_held_open.then(|| other.open("f"));
        for count in 0..1000u64 {
            let file = process.open("f");
            assert_eq!(file.contents(), count.to_le_bytes());
            let entries = file.file.info().unwrap().unwrap().index_entries;
            assert!(entries < 260, "{entries} entries after {count} steps");
            file.write(0, &(count + 1).to_le_bytes());
        }
    }
}
