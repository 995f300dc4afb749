//! Living hosts: what they see of each other, and what they may do to a file that another uses.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::SeekFrom;
use shunt_log::At;

use crate::host;
use crate::support::*;

#[test]
fn the_later_publication_wins_whatever_the_hosts_are_called() {
    for names in [["a", "b"], ["b", "a"]] {
        let dir = scratch();
        let [first, second] = names.map(|name| host(dir.path(), name).open("f"));
        for round in 0..5 {
            for (writer, reader, byte) in [(&first, &second, round), (&second, &first, 100 + round)] {
                writer.write(0, &[byte; 10]);
                writer.sync().unwrap();
                reader.refresh().unwrap();
                assert_eq!(reader.contents(), [byte; 10]);
            }
        }
    }
}

#[test]
fn an_appenders_position_is_where_its_bytes_are() {
    let dir = scratch();
    let [a, b] = ["a", "b"].map(|name| host(dir.path(), name).open("f"));
    let a = a.with_position();
    a.try_write(At::End { moves: true }, b"mine").unwrap();
    b.append(b"theirs ");
    b.flush().unwrap();
    assert_eq!(a.seek(SeekFrom::Current(0)), Ok(11));
    assert_eq!(a.contents(), b"theirs mine");
}

#[test]
fn truncating_to_nothing_cuts_what_another_host_has_closed_since() {
    let dir = scratch();
    let early = host(dir.path(), "a").open("f");
    assert_eq!(early.contents(), b"");
    host(dir.path(), "b").open("f").write(0, b"closed");
    early.truncate(0).unwrap();
    assert_eq!(host(dir.path(), "c").open("f").contents(), b"");
}

/// Without the first `count` claims, only a merged index can tell where the bytes are.
fn remove_claims(root: &std::path::Path, count: usize) {
    let claims = root.join(format!(
        ".shunt/{}/claims/{}",
        rustix::process::geteuid().as_raw(),
        placeholder_at(&root.join("f")).unwrap().id
    ));
    (0..count).for_each(|number| std::fs::remove_file(claims.join(number.to_string())).unwrap());
}

#[test]
fn hosts_that_leave_at_once_leave_one_index() {
    const HOSTS: usize = 16;
    for _ in 0..10 {
        let (dir, together) = (scratch(), Barrier::new(HOSTS));
        drop(host(dir.path(), "first").open("f"));
        std::thread::scope(|scope| {
            for number in 0..HOSTS {
                let (root, together) = (dir.path(), &together);
                scope.spawn(move || {
                    let handle = host(root, &format!("h{number}")).open("f");
                    handle.write(number as u64, &[number as u8]);
                    handle.flush().unwrap();
                    together.wait();
                });
            }
        });
        let reader = host(dir.path(), "reader").open("f");
        remove_claims(dir.path(), HOSTS);
        assert_eq!(reader.contents(), (0..HOSTS as u8).collect::<Vec<_>>());
    }
}

#[test]
fn hosts_that_go_on_writing_merge_their_indexes() {
    let dir = scratch();
    let writers = ["a", "b"].map(|name| host(dir.path(), name).open("f"));
    for byte in 0..100 {
        let writer = &writers[usize::from(byte % 2)];
        writer.append(&[byte]);
        writer.sync().unwrap();
    }
    let reader = host(dir.path(), "reader").open("f");
    remove_claims(dir.path(), 90);
    assert_eq!(reader.contents(), (0..100).collect::<Vec<_>>());
}

#[test]
fn flattening_and_compacting_refuse_while_another_host_writes() {
    let dir = scratch();
    let [writer, other] = ["a", "b"].map(|name| host(dir.path(), name).open("f"));
    writer.write(0, b"staged");
    let refusals = [other.file.compact(&mut |_| Ok(())), other.file.flatten(&mut |_| Ok(()))];
    assert_eq!(refusals.map(|refusal| refusal.unwrap_err().to_string()), ["host a is writing the file"; 2]);
    drop(writer);
    other.file.flatten(&mut |_| Ok(())).unwrap();
    assert_eq!(std::fs::read(dir.path().join("f")).unwrap(), b"staged");
}

#[test]
fn a_reader_outlives_another_hosts_compaction_and_learns_of_its_flattening() {
    let dir = scratch();
    host(dir.path(), "a").open("f").write(0, b"first");
    let [reader, other] = ["b", "c"].map(|name| host(dir.path(), name).open("f"));
    assert_eq!(reader.size(), Ok(5));
    other.file.compact(&mut |_| Ok(())).unwrap();
    assert_eq!(reader.contents(), b"first");
    other.file.flatten(&mut |_| Ok(())).unwrap();
    reader.write(0, b"F");
    assert!(reader.file.handle.is_plain());
    assert_eq!(std::fs::read(dir.path().join("f")).unwrap(), b"First");
}

#[test]
fn a_file_of_a_placeholders_size_is_plain_after_another_hosts_flattening() {
    for size in [331, (1 << 20) + 331] {
        let (dir, bytes) = (scratch(), vec![b'x'; size]);
        host(dir.path(), "a").open("f").write(0, &bytes);
        let [reader, writer, other] = ["b", "c", "d"].map(|name| host(dir.path(), name).open("f"));
        other.file.flatten(&mut |_| Ok(())).unwrap();
        assert_eq!(reader.contents(), bytes);
        writer.append(b"!");
        assert_eq!(std::fs::read(dir.path().join("f")).unwrap(), [&bytes[..], b"!"].concat());
    }
}

#[test]
fn unlocking_publishes_whichever_process_wrote_and_whatever_its_store_is() {
    let dir = scratch();
    let reader = host(dir.path(), "b").open("f");
    // Neither has a host name, so to them the store is local.
    let [writer, holder] = [(); 2].map(|()| Process::new(dir.path(), options(SMALL, None)).open("f"));
    writer.write(0, b"under the lock");
    holder.file.handle.lock(holder.base(), shunt_log::Locking::Releasing).unwrap();
    reader.refresh().unwrap();
    assert_eq!(reader.contents(), b"under the lock");
}

#[test]
fn compacting_among_appenders_and_readers_loses_nothing() {
    const LINES: usize = 150;
    let (dir, appenders) = (scratch(), AtomicUsize::new(2));
    let root = dir.path();
    drop(host(root, "first").open("f"));
    let check = |text: Vec<u8>| {
        let mut next = [0; 2];
        for line in String::from_utf8(text).unwrap().lines() {
            let writer: usize = line[..1].parse().unwrap();
            assert_eq!(line, format!("{writer} {}", next[writer]));
            next[writer] += 1;
        }
        next
    };
    std::thread::scope(|scope| {
        let appending = [0, 1].map(|writer| {
            scope.spawn(move || {
                let process = host(root, &format!("writer{writer}"));
                (0..LINES).for_each(|line| process.open("f").append(format!("{writer} {line}\n").as_bytes()));
            })
        });
        scope.spawn(|| {
            while appenders.load(Relaxed) > 0 {
                let outcome = host(root, "compactor").open("f").file.compact(&mut |_| Ok(()));
                assert!(
                    outcome.as_ref().err().is_none_or(|error| error.errno() == rustix::io::Errno::BUSY),
                    "{outcome:?}"
                );
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
        });
        scope.spawn(|| {
            while appenders.load(Relaxed) > 0 {
                check(host(root, "reader").open("f").try_read(0, 4096).unwrap());
            }
        });
        let outcomes = appending.map(|thread| thread.join());
        appenders.store(0, Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    assert_eq!(check(host(root, "last").open("f").contents()), [LINES; 2]);
}
