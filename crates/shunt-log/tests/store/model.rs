//! Seeded random operations from several writers, against a vector of bytes.

use rustix::fs::SeekFrom;
use shunt_log::{At, Tuning};

use crate::support::*;

struct Writer {
    handle: Handle,
    /// Where the model says that its position is.
    at: usize,
}

impl Writer {
    fn open(process: &Process) -> Self {
        let handle = process.open("f");
        Self { handle: handle.with_position(), at: 0 }
    }
}

/// With `hosts`, each change of host is a close and an open, which is all that hosts promise.
fn run(seed: u64, tuning: Tuning, hosts: [Option<&str>; 3], steps: usize) {
    let dir = scratch();
    let mut random = fastrand::Rng::with_seed(seed);
    let processes = hosts.map(|host| Process::new(dir.path(), options(tuning, host)));
    let mut writers = processes.each_ref().map(|process| Some(Writer::open(process)));
    let span = [300, 5000, 200_000][seed as usize % 3];
    let (mut model, mut who) = (Vec::new(), 0);

    for step in 0..steps {
        let context = format!("seed {seed}, step {step}");
        let before = who;
        if hosts[0].is_none() || random.u8(..4) == 0 {
            who = random.usize(..3);
        }
        if hosts[who] != hosts[before] {
            writers.iter().flatten().for_each(|writer| writer.handle.flush().unwrap());
            writers.iter().flatten().for_each(|writer| writer.handle.refresh().unwrap());
        }
        let writer = writers[who].get_or_insert_with(|| Writer::open(&processes[who]));
        let (handle, offset) = (&writer.handle, random.usize(..span));
        let most = [8, 100, span / 3][random.usize(..3)];
        let len = random.usize(1..=most);
        let data = random_bytes(&mut random, len);

        match random.u8(..100) {
            0..30 => {
                handle.write(offset as u64, &data);
                write_into(&mut model, offset, &data);
            }
            30..38 => {
                let (len, stride) = (len.min(40), len.min(40) + random.usize(..30));
                for at in (offset..).step_by(stride).take(random.usize(1..60)) {
                    let data = random_bytes(&mut random, len);
                    handle.write(at as u64, &data);
                    write_into(&mut model, at, &data);
                }
            }
            38..46 => {
                handle.try_write(At::End { moves: true }, &data).unwrap();
                model.extend(&data);
                writer.at = model.len();
            }
            46..54 => {
                let (front, back) = data.split_at(len / 2);
                handle.file.handle.write(handle.base(), At::Position, &[front, &[], back]).unwrap();
                write_into(&mut model, writer.at, &data);
                writer.at += len;
            }
            54..57 => {
                assert_eq!(handle.seek(SeekFrom::Current(0)), Ok(writer.at as u64), "{context}");
                writer.at = handle.seek(SeekFrom::Start(offset as u64)).unwrap() as usize;
            }
            57..61 => {
                let size = if random.u8(..4) == 0 { 0 } else { offset };
                handle.truncate(size as u64).unwrap();
                model.resize(size, 0);
            }
            61..64 => {
                handle.punch_hole(offset as u64, (offset + len) as u64).unwrap();
                model.iter_mut().skip(offset).take(len).for_each(|byte| *byte = 0);
            }
            64 => {
                handle.grow(offset as u64).unwrap();
                model.resize(model.len().max(offset), 0);
            }
            65 => handle.sync().unwrap(),
            66..68 => match handle.file.compact(&mut |_| Ok(())) {
                Err(error) if hosts[0].is_some() => {
                    assert!(error.to_string().contains("is writing the file"), "{context}: {error}")
                }
                other => other.unwrap(),
            },
            68..73 => writers[who] = None,
            73 => writers = [None, None, None],
            74 => assert_eq!(processes[who].tidy(), Ok(vec![])),
            75..78 => {
                let attributes = processes[who].attributes("f");
                assert_eq!(attributes.unwrap().size, model.len() as u64, "{context}");
                let data_at = handle.seek(SeekFrom::Data(offset as u64)).map_or(model.len(), |at| at as usize);
                assert!(model.iter().take(data_at).skip(offset).all(|&byte| byte == 0), "{context}");
                let hole_at = handle.seek(SeekFrom::Hole(offset as u64)).map_or(model.len(), |at| at as usize);
                assert!(model.get(hole_at).is_none_or(|&byte| byte == 0), "{context}");
                writer.at = handle.seek(SeekFrom::Start(offset as u64)).unwrap() as usize;
            }
            78..82 => assert_same(&handle.contents(), &model, &context),
            _ => {
                let stride = len + if random.bool() { 0 } else { random.usize(..30) };
                for at in (offset..).step_by(stride).take(random.usize(1..40)) {
                    let expected = &model[at.min(model.len())..(at + len).min(model.len())];
                    assert_same(&handle.try_read(at as u64, len).unwrap(), expected, &context);
                }
            }
        }
    }

    drop(writers);
    let last = Process::new(dir.path(), options(tuning, None));
    let handle = last.open("f");
    assert_same(&handle.contents(), &model, &format!("seed {seed}, at rest"));
    assert_eq!(handle.file.verify(&mut |_| Ok(())), Ok(vec![]));
    handle.file.flatten(&mut |_| Ok(())).unwrap();
    assert_same(&std::fs::read(dir.path().join("f")).unwrap(), &model, &format!("seed {seed}, flattened"));
    drop(handle);
    assert_eq!(stored_bytes(dir.path()), 0, "seed {seed}: {:?}", files_under(dir.path()));
}

#[test]
fn one_host_matches_the_model() {
    for tuning in [TINY, SMALL, Tuning::default()] {
        seeds("SHUNT_MODEL_SEEDS", 24).for_each(|seed| run(seed, tuning, [None; 3], 1000));
    }
}

#[test]
fn several_hosts_match_the_model() {
    for tuning in [TINY, SMALL, Tuning::default()] {
        seeds("SHUNT_MODEL_SEEDS", 24).for_each(|seed| run(seed, tuning, [Some("a"), Some("a"), Some("b")], 500));
    }
}

/// Enough scattered writes that the last writer sorts them, through two levels of buckets in the largest file.
#[test]
fn scattered_writes_are_sorted_into_few_items_and_match_the_model() {
    let tuning = Tuning { ring_bytes: 8192, ring_records: 100, ..TINY };
    for (seed, hosts) in (0..12).zip([[None; 2], [Some("a"), Some("b")]].into_iter().cycle()) {
        let (dir, mut random, mut model) = (scratch(), fastrand::Rng::with_seed(seed), Vec::new());
        let processes = hosts.map(|host| Process::new(dir.path(), options(tuning, host)));
        let (writers, span) =
            (processes.each_ref().map(|process| process.open("f")), [6000, 90_000, 6 << 20][seed as usize % 3]);
        let mut who = 0;
        for step in 0..4000 {
            if random.u32(..if hosts[0].is_some() { 500 } else { 3 }) == 0 {
                writers.iter().filter(|_| hosts[0].is_some()).for_each(|writer| writer.flush().unwrap());
                who = 1 - who;
                writers[who].refresh().unwrap();
            }
            let (at, len) = (random.usize(..span), random.usize(1..if step % 400 == 0 { 20_000 } else { 60 }));
            match random.u32(..1500) {
                0 if step < 2000 => {
                    writers[who].truncate(at as u64).unwrap();
                    model.resize(at, 0);
                }
                1..6 => {
                    writers[who].punch_hole(at as u64, (at + span / 50) as u64).unwrap();
                    model.iter_mut().skip(at).take(span / 50).for_each(|byte| *byte = 0);
                }
                _ => {
                    let data = random_bytes(&mut random, len);
                    writers[who].write(at as u64, &data);
                    write_into(&mut model, at, &data);
                }
            }
        }
        // Two of the seeds flatten with writes still in the rings.
        if seed % 8 == 0 {
            writers[who].file.flatten(&mut |_| Ok(())).unwrap();
            assert_same(&std::fs::read(dir.path().join("f")).unwrap(), &model, &format!("seed {seed}, flattened"));
            continue;
        }
        drop(writers);
        let reader = processes[0].open("f");
        assert_same(&reader.contents(), &model, &format!("seed {seed}"));
        let items = reader.file.info().unwrap().unwrap().index_entries;
        assert!(items < 10 || span < 10_000, "seed {seed}: {items} items");
    }
}

/// Runs `case` with two writers under each tuning, and checks the result while open and at rest.
fn expect(expected: &[u8], case: impl Fn(&Handle, &Handle)) {
    for tuning in [TINY, SMALL, Tuning::default()] {
        let dir = scratch();
        let [one, two] = [(); 2].map(|()| Process::new(dir.path(), options(tuning, None)));
        let (first, second) = (one.open("f"), two.open("f"));
        case(&first, &second);
        assert_same(&second.contents(), expected, "while open");
        drop((first, second));
        assert_same(&one.open("f").contents(), expected, "at rest");
    }
}

#[test]
fn truncating_an_overwritten_file_keeps_both_layers() {
    expect(&[[b'a'; 1000], [b'b'; 1000], [b'a'; 1000]].concat(), |first, second| {
        first.write(0, &[b'a'; 4000]);
        second.write(1000, &[b'b'; 1000]);
        first.truncate(3000).unwrap();
    });
}

#[test]
fn truncating_after_writes_out_of_order_leaves_the_exact_size() {
    expect(&[[b'a'; 500], [b'b'; 500]].concat(), |first, _| {
        first.write(1000, &[b'c'; 500]);
        first.write(0, &[b'a'; 500]);
        first.write(500, &[b'b'; 500]);
        first.truncate(1000).unwrap();
    });
}

#[test]
fn joining_adjacent_writes_does_not_make_old_bytes_newer() {
    expect(b"aBaaBa", |first, second| {
        first.write(0, b"aa");
        second.write(1, b"B");
        first.write(2, b"aa");
        second.write(3, b"x");
        first.write(3, b"aaa");
        second.write(4, b"B");
    });
}

#[test]
fn a_late_creator_erases_nothing() {
    let dir = scratch();
    let [early, late] = [(); 2].map(|()| Process::new(dir.path(), options(SMALL, None)));
    early.open("f").write(0, b"early");
    let root = std::fs::File::open(dir.path()).unwrap();
    let created = late.store.create(root, c"f", rustix::fs::OFlags::WRONLY, rustix::fs::Mode::RWXU);
    assert!(created.is_err_and(|error| error.errno() == rustix::io::Errno::EXIST));
    assert_eq!(late.open("f").contents(), b"early");
    assert_eq!(late.area().inventory().unwrap().len(), 1);
}

#[test]
fn a_readers_index_does_not_hide_later_writes() {
    expect(b"newer", |first, second| {
        first.write(0, b"old");
        for at in 0..3 {
            assert_eq!(second.try_read(at, 1).unwrap(), [b"old"[at as usize]]);
        }
        first.write(0, b"newer");
    });
}

#[test]
fn a_writer_that_never_closes_loses_nothing_and_its_child_goes_on_from_its_position() {
    for tuning in [TINY, SMALL, Tuning::default()] {
        let dir = scratch();
        let [one, two] = [(); 2].map(|()| Process::new(dir.path(), options(tuning, None)));
        let parent = one.open("f").with_position();
        let child = two.inherit(&parent);
        for (writer, text) in [(&parent, "parent "), (&child, "child "), (&parent, "parent")] {
            writer.try_write(At::Position, text.as_bytes()).unwrap();
        }
        std::mem::forget(parent);
        drop(child);
        assert_eq!(two.open("f").contents(), b"parent child parent");
    }
}

#[test]
fn appends_from_many_threads_and_processes_are_whole_and_in_order() {
    for hosts in [[None, None], [Some("a"), Some("b")]] {
        let dir = scratch();
        let processes = hosts.map(|host| Process::new(dir.path(), options(SMALL, host)));
        let handles = processes.each_ref().map(|process| process.open("log"));
        std::thread::scope(|scope| {
            for (writer, handle) in handles.iter().cycle().take(4).enumerate() {
                scope.spawn(move || {
                    for number in 0..20_000 {
                        handle.append(format!("{writer} {number} {}\n", "x".repeat(number % 50)).as_bytes());
                        if number % 3001 == 0 {
                            handle.sync().unwrap();
                        }
                    }
                });
            }
        });
        drop(handles);
        let mut next = [0; 4];
        for line in String::from_utf8(processes[0].open("log").contents()).unwrap().lines() {
            let writer: usize = line[..1].parse().unwrap();
            assert_eq!(line, format!("{writer} {} {}", next[writer], "x".repeat(next[writer] % 50)));
            next[writer] += 1;
        }
        assert_eq!(next, [20_000; 4]);
    }
}
