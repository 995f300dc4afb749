//! Locks that are forwarded to the source.

const HELPERS: &str = "
import errno, fcntl, os, signal, struct, time
def child(action):
    if (pid := os.fork()) == 0:
        try: os._exit(action() or 0)
        except OSError as error: os._exit(error.errno)
        finally: os._exit(99)
    return pid
def result(pid): return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
def attempt(lock, path, *range):
    return result(child(lambda: lock(os.open(path, os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB, *range)))
def wait_until_blocked(pid):
    while 'request_wait' not in open(f'/proc/{pid}/wchan').read() and time.monotonic() < deadline: time.sleep(0.01)
    time.sleep(0.2)
deadline = time.monotonic() + 5
";

fn check(program: &str) {
    let t = scratch!();
    t.sh("touch s/f; shunt mount mirror s m -o locks=source,workers=4");
    t.python(&format!("{HELPERS}{program}"));
}

#[test]
fn a_lock_on_one_side_excludes_both_until_it_is_closed() {
    check(
        "for lock in fcntl.flock, fcntl.lockf:
    for side in 'm/f', 's/f':
        f = os.open(side, os.O_RDWR); lock(f, fcntl.LOCK_EX)
        assert attempt(lock, 'm/f') == attempt(lock, 's/f') == errno.EAGAIN
        os.close(f)
        assert attempt(lock, 'm/f') == 0
        result(child(lambda: lock(os.open('s/f', os.O_RDWR), fcntl.LOCK_EX)))
for _ in range(300):
    with open('m/f') as f: fcntl.flock(f, fcntl.LOCK_EX | fcntl.LOCK_NB)",
    );
}

#[test]
fn ranges_belong_to_the_process_and_name_it() {
    check(
        "reader, writer = os.open('m/f', os.O_RDONLY), os.open('m/f', os.O_RDWR)
fcntl.lockf(reader, fcntl.LOCK_SH, 10, 10); fcntl.lockf(writer, fcntl.LOCK_EX, 10, 10)
assert (attempt(fcntl.lockf, 'm/f', 10, 0), attempt(fcntl.lockf, 'm/f', 1, 19)) == (0, errno.EAGAIN)
def ask():
    held = struct.unpack('hhqqi', fcntl.fcntl(writer, fcntl.F_GETLK, struct.pack('hhqqi', fcntl.F_RDLCK, 0, 0, 0, 0)))
    assert held == (fcntl.F_WRLCK, 0, 10, 10, os.getppid())
assert result(child(ask)) == 0
os.close(os.open('m/f', os.O_RDONLY))
assert attempt(fcntl.lockf, 'm/f') == 0",
    );
}

#[test]
fn waiters_hold_no_worker_and_can_be_interrupted() {
    check(
        "f = os.open('s/f', os.O_RDWR); fcntl.lockf(f, fcntl.LOCK_EX)
waiters = [child(lambda: fcntl.lockf(os.open('m/f', os.O_RDWR), fcntl.LOCK_EX)) for _ in range(12)]
wait_until_blocked(waiters[-1]); os.mkdir('m/still-answers')
os.kill(waiters[0], signal.SIGTERM)
assert result(waiters[0]) == -signal.SIGTERM
fcntl.lockf(f, fcntl.LOCK_UN)
assert [result(waiter) for waiter in waiters[1:]] == [0] * 11",
    );
}

#[test]
fn a_deadlock_is_refused() {
    check(
        "(ready, tell), (go, release) = os.pipe(), os.pipe()
def cross(first):
    f = os.open('m/f', os.O_RDWR); fcntl.lockf(f, fcntl.LOCK_EX, 1, first)
    os.write(tell, b'.'); os.read(go, 1); fcntl.lockf(f, fcntl.LOCK_EX, 1, 1 - first)
pair = [child(lambda: cross(first)) for first in (0, 1)]
os.read(ready, 1); os.read(ready, 1); os.write(release, b'..')
assert sorted(map(result, pair)) == [0, errno.EDEADLK]",
    );
}
