//! Programs outside Shunt read, append to and truncate a buffered file.

use crate::harness::Scratch;
use crate::{HELPERS, compile};

#[test]
fn the_file_is_whole_after_a_pause_an_fsync_or_a_close() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}seq 1000 >whole
        pending 'wait_for("go")' & soon cmp -s whole s/f; touch go; wait $!; rm s/f go
        for call in fsync close; do
            # With the keeper stopped.
            pending "os.kill(os.getppid(), 19); os.$call(fd); tell('done'); wait_for('go'); os.kill(os.getppid(), 18)" &
            soon test -e done; cp s/f found; touch go; wait $!; cmp whole found; rm s/f go done
        done"#
    ));
}

#[test]
fn inotify_tells_of_a_close_only_when_the_writer_closes() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}cat >watch.py <<'E'
import contextlib, ctypes, fcntl
libc, CLOSE_WRITE = ctypes.CDLL(None), 8
watch = libc.inotify_init1(os.O_NONBLOCK)
libc.inotify_add_watch(watch, b"s/f", CLOSE_WRITE)
def closes():
    with contextlib.suppress(BlockingIOError): return bool(os.read(watch, 4096))
    return False
def write(step, count):
    for n in range(count): os.pwrite(fd, b"x" * 100, n * step)
for step in 100, 200:
    for call in lambda: os.stat("s/f"), lambda: open("s/f").read(), lambda: os.system(":"), lambda: time.sleep(1.6):
        # The first lands through its writer's mapping, if it has gaps, and the second stays pending.
        write(step, 20000); write(step, 1000); call()
print(closes())
os.close(fd)
print(closes())
fd = os.open("s/f", os.O_WRONLY); write(200, 20000); os.system(":")
print(fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK))
E
            pending "$(<watch.py)""#
        ),
        &["False", "True", "0"],
    );
}

#[test]
fn a_reader_sees_only_what_the_file_has_been() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}seq 600000 >whole; mkdir s; touch s/f
        pending 'lines(1001, 600000); tell("done")' &
        tail -c +1 -f --pid $! -s 0.05 s/f >followed &
        until [[ -e done ]]; do cp s/f copy; cmp -n "$(stat -c %s copy)" copy whole; done
        wait; cmp followed whole"#
    ));
}

#[test]
fn appends_from_outside_and_inside_are_all_kept() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}APPEND=1 pending 'lines(1001, 400000); tell("done")' &
        soon test -e s/f; count=0
        until [[ -e done ]]; do echo "outside $((++count))" >>s/f; done
        wait $!; cmp <(grep -v outside s/f) <(seq 400000); (($(grep -c outside s/f) == count))"#
    ));
}

#[test]
fn a_truncation_from_outside_raises_no_signal() {
    Scratch::new().sh(&format!(
        r#"{}mkdir s; for round in {{1..5}}; do
            rm -f counts; shunt run s -- ./records write strided s/f counts 3 400000 &
            while kill -0 $! 2>/dev/null; do : >s/f; done
            wait $!
        done"#,
        compile("records")
    ));
}

#[test]
fn other_users_use_the_file_as_its_mode_allows() {
    as_root!().expect(
        &format!(
            r#"{HELPERS}chmod 777 .; mkdir -m 1777 s; umask 0; export APPEND=1; export -f pending
            as 2001 pending 'tell("first"); wait_for("joined"); lines(1001, 2000); tell("second"); wait_for("go")' &
            soon test -e first
            as 2002 shunt run s -- bash -c 'wc -l <s/f; touch joined; soon test -e second; wc -l <s/f
                echo theirs | dd of=s/f oflag=append conv=notrunc,nocreat status=none'
            touch go; wait $!; as 2003 tail -n 2 s/f"#
        ),
        &["1000", "2000", "2000", "theirs"],
    );
}

#[test]
fn no_command_starts_without_the_keeper_that_lands_its_writes_in_time() {
    as_root!().expect(
        r#"mkdir -m 1777 s cache; export XDG_CACHE_HOME=$PWD/cache
        for limit in 3 4; do status as 2077 prlimit --nproc=$limit shunt run s -- touch s/ran; done; ls s"#,
        &["shunt: cannot start the keeper…", "status 125", "shunt: cannot start a thread…", "status 125"],
    );
}
