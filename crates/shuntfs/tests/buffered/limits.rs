//! A program can use all that its limits allow, and no more.

use crate::HELPERS;
use crate::harness::Scratch;

/// `most(make)` counts the calls of `make` that succeed while eight files are buffered.
const SHORTAGE: &str = r#"cat >short.py <<'E'
import ctypes, errno, fcntl, os, resource, socket
LIMIT, libc = 64, ctypes.CDLL(None, use_errno=True)
resource.setrlimit(resource.RLIMIT_NOFILE, (LIMIT, LIMIT))
os.closerange(3, LIMIT)
server = socket.socket(socket.AF_UNIX); server.bind("socket"); server.listen(100)
for _ in range(100): client = socket.socket(socket.AF_UNIX); client.connect("socket"); client.close()
def checked(result):
    if result < 0: raise OSError(ctypes.get_errno(), "")
def onto(count): os.dup2(0, 12 + count) if 12 + count < LIMIT else os.dup(0)
def most(make):
    files = [os.open(f"s/f{n}", os.O_WRONLY | os.O_CREAT | os.O_APPEND) for n in range(8)]
    def lines(): [os.write(file, b"line\n") for file in files for _ in range(1000)]
    lines()
    for count in range(LIMIT):
        try: make(count)
        except OSError as error: assert error.errno == errno.EMFILE; break
    lines(); os.closerange(4, LIMIT)
    return count
print(*map(most, [
    lambda _: os.open("/dev/null", os.O_RDONLY), lambda n: os.open(f"s/new{n}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC),
    lambda _: checked(libc.dup(0)), lambda _: fcntl.fcntl(0, fcntl.F_DUPFD), onto,
    lambda _: socket.socket(socket.AF_UNIX).detach(), lambda _: server.accept()[0].detach(), lambda _: os.eventfd(0),
    lambda _: checked(libc.epoll_create1(0)), lambda _: os.memfd_create("m"), lambda _: os.pipe()]))
E
"#;

#[test]
fn buffering_takes_none_of_the_descriptors_that_a_program_may_have() {
    for option in ["", "--eager"] {
        Scratch::new().expect(
            &format!("{SHORTAGE}shunt run s {option} -- python3 short.py; cat s/f? | wc -l"),
            &["52 52 52 52 52 52 52 52 52 52 26", "176000"],
        );
    }
}

#[test]
fn a_limit_on_sizes_that_another_process_sets_fails_the_write_that_meets_it() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}APPEND=1 pending 'import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
if os.fork() == 0: wait_for("ready"); resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (20000, 20000)); os._exit(0)
lines(1001, 2000); tell("ready"); os.wait()
try: lines(2001, 100000)
except OSError as error: print(error.strerror)
os.close(fd)'; cmp s/f <(head -c 20000 <<<"$(seq 5000)")"#
        ),
        &["File too large"],
    );
}

#[test]
fn a_process_with_no_descriptor_and_no_child_to_spare_sees_each_write() {
    as_root!().expect(
        &format!(
            r#"{HELPERS}chmod 777 .; as 1234 shunt run s --eager -- python3 pending.py 'import resource
if os.fork() == 0:
    for limit, most in (resource.RLIMIT_NPROC, 0), (resource.RLIMIT_NOFILE, 64): resource.setrlimit(limit, (most, most))
    for number in range(fd + 1, 64): os.dup2(0, number)
    wait_for("written"); print(os.stat("s/f").st_size); sys.exit()
fd = os.open("s/f", os.O_WRONLY | os.O_APPEND); lines(1001, 3000); tell("written"); os.wait()'"#
        ),
        &["13893"],
    );
}
