//! Positions that several processes share through one description.

use rustix::fs::{SeekFrom, tell};
use rustix::io::Errno;
use shunt_log::{At, may_be_token};

use crate::support::*;

fn close(handle: Handle) {
    handle.file.handle.close(handle.base(), true).unwrap();
}

fn processes<const N: usize>(dir: &tempfile::TempDir) -> [Process; N] {
    [(); N].map(|()| Process::new(dir.path(), options(SMALL, None)))
}

#[test]
fn the_last_holder_gives_the_position_back_to_the_kernel() {
    let dir = scratch();
    let [one, two] = processes(&dir);
    let parent = one.open("f").with_position();
    let (child, idle) = (two.inherit(&parent), parent.file.base.try_clone().unwrap());
    parent.try_write(At::Position, b"four").unwrap();
    close(parent);
    assert!(may_be_token(tell(&idle).unwrap()));
    child.try_write(At::Position, b"more").unwrap();
    close(child);
    assert_eq!(tell(&idle), Ok(8));
}

#[test]
fn no_keeper_frees_the_position_of_a_holder_that_was_killed_or_that_it_cannot_see() {
    let dir = scratch();
    let [one, two, keeper] = processes(&dir);
    let parent = one.open("f").with_position();
    parent.try_write(At::Position, b"AAAAAAAA").unwrap();
    let many: Vec<_> = (0..600).map(|_| keeper.open("many").with_position()).collect();
    (0..3).for_each(|_| assert_eq!(keeper.tidy(), Ok(vec![])));
    many.into_iter().for_each(close);
    let child = two.inherit(&parent);
    std::mem::forget(parent);
    child.try_write(At::Position, b"BBBB").unwrap();
    assert_eq!(child.contents(), b"AAAAAAAABBBB");
}

#[test]
fn a_position_that_was_freed_and_taken_again_is_refused() {
    let dir = scratch();
    let [one, two] = processes(&dir);
    let parent = one.open("f").with_position();
    let child = two.inherit(&parent);
    child.try_write(At::Position, b"AAAAAAAA").unwrap();
    // As if its descriptor had been taken behind its back.
    parent.file.handle.close(parent.base(), false).unwrap();
    let next = one.open("g").with_position();
    for at in [At::Position, At::End { moves: true }] {
        assert_eq!(child.try_write(at, b"BBBB").map_err(|error| error.errno()), Err(Errno::STALE));
    }
    assert_eq!(child.contents(), b"AAAAAAAA");
    assert!(!child.file.handle.try_read(None, &mut [0; 2]));
    assert_eq!(child.file.handle.try_seek(SeekFrom::Start(3)), None);
    assert_eq!(next.seek(SeekFrom::Current(0)), Ok(0));
}

#[test]
fn a_position_among_the_tokens_survives_its_last_holder() {
    let dir = scratch();
    let [one, two] = processes(&dir);
    for offset in [1 << 33, (1 << 39) + 5] {
        let parent = one.open("f").with_position();
        parent.seek(SeekFrom::Start(offset)).unwrap();
        parent.file.handle.close(parent.base(), true).unwrap();
        assert_eq!(two.inherit(&parent).seek(SeekFrom::Current(0)), Ok(offset));
    }
}

#[test]
fn a_handle_goes_on_from_its_position_when_another_process_flattens_the_file() {
    let dir = scratch();
    let [one, two] = processes(&dir);
    let handle = one.open("f").with_position();
    handle.try_write(At::Position, b"logged ").unwrap();
    two.open("f").file.flatten(&mut |_| Ok(())).unwrap();
    handle.try_write(At::Position, b"plain").unwrap();
    assert_eq!((tell(handle.base()), handle.seek(SeekFrom::Current(0))), (Ok(12), Ok(12)));
    handle.truncate(10).unwrap();
    handle.punch_hole(0, 1).unwrap();
    handle.append(b"!");
    assert_eq!(handle.contents(), b"\0ogged pla!");
    assert_eq!(std::fs::read(dir.path().join("f")).unwrap(), b"\0ogged pla!");
}
