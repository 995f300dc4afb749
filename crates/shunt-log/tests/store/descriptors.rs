//! A process that is short of descriptors closes those of idle files, and nobody can tell.

use std::fs;
use std::path::Path;

use shunt_log::Options;

use crate::support::*;

fn cramped(root: &Path) -> Process {
    Process::new(root, Options { max_descriptors: Some(0), ..options(SMALL, None) })
}

/// The descriptors on control files and logs.
fn descriptors(root: &Path) -> usize {
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.filter(|path| path.starts_with(root) && path.parent().unwrap().ends_with("files")).count()
}

/// Writes "first" to a new file, and then has other files take its place.
fn idle_file(process: &Process) -> Handle {
    let file = process.open("f");
    file.append(b"first");
    let others = ["a", "b"].map(|name| process.open(name));
    assert_eq!(descriptors(&process.root), others.len());
    file
}

#[test]
fn threads_write_and_read_many_files_through_few_descriptors() {
    let dir = scratch();
    let process = cramped(dir.path());
    let files: Vec<_> = (0..12).map(|n| process.open(&format!("f{n}"))).collect();
    let work = |thread: u8| {
        let (mut random, mut lengths) = (fastrand::Rng::with_seed(thread.into()), [0; 12]);
        for _ in 0..1000 {
            let (n, data) = (random.usize(..files.len()), vec![thread; random.usize(1..3000)]);
            let at = u64::from(thread) << 20 | lengths[n];
            files[n].write(at, &data);
            assert_eq!(files[n].try_read(at, data.len()).unwrap(), data);
            lengths[n] += data.len() as u64;
        }
        (thread, lengths)
    };
    let written = std::thread::scope(|scope| {
        [1, 2, 3].map(|thread| scope.spawn(move || work(thread))).map(|thread| thread.join().unwrap())
    });
    let last = ["a", "b"].map(|name| process.open(name));
    assert_eq!(descriptors(dir.path()), last.len());
    drop(files);
    for n in 0..12 {
        let mut model = Vec::new();
        for (thread, lengths) in written {
            write_into(&mut model, usize::from(thread) << 20, &vec![thread; lengths[n] as usize]);
        }
        assert_same(&process.open(&format!("f{n}")).contents(), &model, "after closing");
    }
}

#[test]
fn a_writer_without_its_descriptor_still_counts_as_alive() {
    let dir = scratch();
    let (process, other) = (cramped(dir.path()), cramped(dir.path()));
    let file = idle_file(&process);
    let is_busy = || {
        other.open("f").file.flatten_unless_busy(&mut |_| Ok(())).unwrap();
        other.placeholder("f").is_some()
    };
    assert!(is_busy());
    file.append(b" second");
    assert!(is_busy());
    drop(file);
    assert!(!is_busy());
    assert_eq!(fs::read(dir.path().join("f")).unwrap(), b"first second");
}

#[test]
fn an_idle_file_can_be_flattened() {
    let dir = scratch();
    let (process, other) = (cramped(dir.path()), cramped(dir.path()));
    let (file, theirs) = (idle_file(&process), other.open("f"));
    theirs.file.handle.flatten(theirs.base(), "the test asks").unwrap();
    file.append(b" second");
    assert_eq!(fs::read(dir.path().join("f")).unwrap(), b"first second");
}

#[test]
fn an_idle_file_that_is_unlinked_lasts_until_it_is_closed() {
    let dir = scratch();
    let (process, other) = (cramped(dir.path()), cramped(dir.path()));
    let file = idle_file(&process);
    ["f", "a", "b"].into_iter().for_each(|name| other.remove(name));
    assert_eq!(other.tidy(), Ok(vec![]));
    file.append(b" second");
    assert_eq!(file.contents(), b"first second");
    drop(file);
    assert_eq!(other.tidy(), Ok(vec![]));
    assert!(other.area().inventory().unwrap().is_empty());
}
