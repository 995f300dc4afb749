//! Under Shunt a buffered file is POSIX: each call sees all that came before it, and the later write wins.

use crate::harness::Scratch;
use crate::{HELPERS, compile};

/// `SHUNT_MODEL_SEEDS` lengthens the run.
pub fn take_turns() -> String {
    let seeds = std::env::var("SHUNT_MODEL_SEEDS").unwrap_or("2".into());
    let script = r#"for option in "" --eager; do
        shunt run s $option --stats -- ./turns s/f model $seed 2>stats || { cat stats; false; }
        cmp model s/f; (($(saved) > 10000))
    done"#;
    format!("{HELPERS}{}for seed in $(seq {seeds}); do {script}; done", compile("turns"))
}

#[test]
fn random_calls_of_several_processes_match_a_plain_file() {
    Scratch::new().sh(&take_turns());
}

#[test]
fn writers_that_work_at_once_lose_and_tear_nothing() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}{}
        for case in {{strided,append}}' '{{'4 60000','70 3000'}} 'threads 4 40000' 'signals 2 300000' 'forks 4 5000'; do
            for option in "" --eager; do
                set -- $case; rm -f s/f counts; echo "$case $option"
                shunt run s $option --stats -- ./records write $1 s/f counts $2 $3 2>stats || {{ cat stats; false; }}
                ./records check $1 s/f counts $2 $3
                [[ $1 == forks ]] || (($(saved) > 10000))
            done
        done"#,
        compile("records")
    ));
}

#[test]
fn many_writers_land_together_in_the_order_of_their_writes() {
    Scratch::new().sh(r#"cat >many.py <<'E'
import multiprocessing, os, sys
WRITERS, ROWS, LEN = 24, 1000, int(sys.argv[2])
barrier = multiprocessing.Barrier(WRITERS)
def write(rank):
    fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)
    for turn, rows in enumerate([range(ROWS - 20 * rank), range(ROWS // 2, ROWS)]):
        barrier.wait()
        place = (rank + turn) % WRITERS
        for row in rows: os.pwrite(fd, (b"%d %d %d " % (turn, rank, row)).ljust(LEN), (row * WRITERS + place) * LEN)
ranks = [multiprocessing.Process(target=write, args=[rank]) for rank in range(WRITERS)]
for rank in ranks: rank.start()
for rank in ranks: rank.join()
E
        for len in 1000 4096; do
            rm -f s/f model; python3 many.py model $len
            shunt run s -- strace -f --seccomp-bpf -o trace -e trace=preadv python3 many.py s/f $len
            cmp model s/f; grep -q preadv trace
        done"#);
}

#[test]
fn writers_without_one_stride_are_buffered_and_land_in_the_order_of_their_writes() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}cat >shapes.py <<'E'
import itertools, multiprocessing, os, random, sys
path, shape, WRITERS = sys.argv[1], sys.argv[2], int(sys.argv[3])
barrier, COUNT = multiprocessing.Barrier(WRITERS), 128000 // WRITERS
def cube(place): return [(((row // 32 * WRITERS // 2 + place // 2) * 32 + row % 32) * 600 + place % 2 * 300, 300) for row in range(COUNT)]
def segments(place): return [((row // 16 * WRITERS + place) * 16 * 512 + row % 16 * 512, 512) for row in range(COUNT)]
def uneven(place):
    sizes = random.Random(1).choices(range(100, 600), k=COUNT * WRITERS)
    return list(zip(itertools.accumulate(sizes, initial=0), sizes))[place::WRITERS]
def write(rank):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT)
    own, neighbours = (globals()[shape](place % WRITERS) for place in [rank, rank + 1])
    # Now and then each covers what another has just written, which is still in its ring.
    turns = [part for at in range(0, COUNT, 1000) for part in [own[at : at + 1000], neighbours[at + 980 : at + 1000]]]
    for turn, pieces in enumerate(turns):
        barrier.wait()
        for at, size in pieces: os.pwrite(fd, (b"%d %d %d " % (turn, rank, at)).ljust(size), at)
ranks = [multiprocessing.Process(target=write, args=[rank]) for rank in range(WRITERS)]
for rank in ranks: rank.start()
for rank in ranks: rank.join()
E
        for job in {{cube,segments,uneven}}' '{{4,16}}; do
            echo "$job"; rm -f s/f model; python3 shapes.py model $job
            shunt run s --stats -- python3 shapes.py s/f $job 2>stats
            cmp model s/f; (($(saved) > 10000))
        done"#
    ));
}

#[test]
fn another_job_sees_a_write_as_soon_as_it_has_returned() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}mkfifo ask answer
            pending 'ask, answer = open("ask"), open("answer", "w", 1)
for n, _ in enumerate(ask, 1001): lines(n, n); print(n, file=answer)' &
            shunt run s -- python3 -c '
import mmap, os
ask, answer, fd = open("ask", "w", 1), open("answer"), os.open("s/f", os.O_RDONLY)
def copied():
    with open("copy", "wb") as out: return os.sendfile(out.fileno(), fd, 0, 1 << 20)
sizes = [lambda: os.stat("s/f").st_size, lambda: os.fstat(fd).st_size, lambda: os.lseek(fd, 0, os.SEEK_END), copied,
    lambda: len(os.pread(fd, 1 << 20, 0)), lambda: len(open("s/f").read()),
    lambda: len(mmap.mmap(fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ))]
wrong = 0
for size in sizes * 20:
    print(file=ask)
    wrong += (int(answer.readline()) - 1000) * 5 + 3893 != size()
print(wrong)'
            wait $!"#
        ),
        &["0"],
    );
}

#[test]
fn a_shared_mapping_shows_each_later_write() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}pending 'import mmap
with open("s/f") as file: shown = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
print(int(shown[-5:]), all(os.pwrite(fd, b"%04d" % n, 0) and shown[:4] == b"%04d" % n for n in range(2000)))'"#
        ),
        &["1000 True"],
    );
}

#[test]
fn what_is_set_after_writing_stays_set() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}pending 'os.utime("s/f", (7, 7))'; stat -c '%s %Y' s/f; rm s/f
            pending 'os.fchmod(fd, 0o4555); os.close(fd)'; stat -c '%s %a' s/f; rm -f s/f
            pending 'os.truncate("s/f", 2)'; cat s/f; rm s/f
            pending 'print("new", file=open("s/f", "w"), flush=True)'; cat s/f; rm s/f
            pending 'os.rename("s/f", "g"); lines(1001, 2000)'; cmp g <(seq 2000)"#
        ),
        &["3893 7", "3893 4555", "1", "new"],
    );
}

#[test]
fn a_change_of_o_append_by_another_process_holds_for_the_next_write() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}pending 'import fcntl
if not os.fork(): wait_for("go"); fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND); os._exit(0)
os.pwrite(fd, b"0", 0); tell("go"); os.wait(); os.pwrite(fd, b"1001\n", 0)'
        cmp s/f <(echo 0; seq 2 1001)"#
    ));
}

#[test]
fn appends_land_where_the_kernel_lacks_pwritev2() {
    for error in ["ENOSYS", "EOPNOTSUPP"] {
        Scratch::new().sh(&format!(
            r#"{HELPERS}APPEND=1 strace -fo calls -e trace=pwritev2 -e inject=pwritev2:error={error} \
                shunt run s --eager -- python3 pending.py 'assert os.lseek(fd, 0, os.SEEK_CUR) == 3893; lines(1001, 2000)'
            grep -q INJECTED calls
            cmp s/f <(seq 2000)"#
        ));
    }
}

#[test]
fn a_duplicate_of_a_descriptor_that_appends_has_its_position() {
    let code = r#"import fcntl
twin = os.dup(fd); lines(1001, 1100); print(os.lseek(twin, 0, os.SEEK_CUR))
for n in range(1101, 1201): os.write(twin, b"%d\n" % n)
lines(1201, 1300); fcntl.fcntl(twin, fcntl.F_SETFL, 0); os.write(twin, b"1301\n")"#;
    Scratch::new().expect(&format!("{HELPERS}APPEND=1 pending '{code}'; cmp <(seq 1301) s/f"), &["4393"]);
}

#[test]
fn a_splice_that_has_waited_for_its_pipe_is_later_than_the_writes_meanwhile() {
    let code = r#"reading, writing = os.pipe()
if not (child := os.fork()): os.splice(reading, os.open("s/f", os.O_WRONLY), 3, offset_dst=0); os._exit(0)
while open(f"/proc/{child}/stat").read().split()[2] != "S": pass
for _ in range(400): os.pwrite(fd, b"old", 0)
os.write(writing, b"new"); os.wait()"#;
    Scratch::new().expect(&format!("{HELPERS}pending '{code}'; head -c 3 s/f"), &["new"]);
}

#[test]
fn a_process_that_may_write_nothing_can_look_at_a_buffered_file() {
    let code = r#"import subprocess
looker = subprocess.Popen(["bash", "-c", "ulimit -f 0; read; exec wc -l s/f"], stdin=-1, stdout=-1)
lines(1001, 2000); print(looker.communicate(b"\n")[0].decode(), looker.returncode, sep="")"#;
    Scratch::new().expect(&format!("{HELPERS}APPEND=1 pending '{code}'"), &["2000 s/f", "0"]);
}

#[test]
fn a_flock_ends_with_its_close_while_others_land_everything() {
    let code = r#"import fcntl
FS_IOC_GETFLAGS = 0x80086601
if not os.fork():
    while not os.path.exists("done"):
        try: fcntl.ioctl(0, FS_IOC_GETFLAGS, bytes(8))
        except OSError: pass
    os._exit(0)
try:
    for _ in range(2000):
        os.close(fd); fd = os.open("s/f", os.O_WRONLY); fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB); lines(1, 50)
finally: tell("done"); os.wait()"#;
    Scratch::new().sh(&format!("{HELPERS}pending '{code}'"));
}

#[test]
fn so_it_has_after_any_call_through_either() {
    let script = r#"cat >twins.py <<'E'
import fcntl, os, sys, termios
calls = ["os.write(b, bytes(100000)), os.close(a)", "os.write(b, b'x'), os.write(a, b'y'), os.close(a)",
    "os.ftruncate(b, 0), os.write(b, bytes(100000))", "fcntl.ioctl(b, termios.FIONREAD, bytes(4))", "os.lseek(b, 0, 0), os.close(a)"]
for call in calls:
    b = os.dup(a := os.open("s/f", os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_TRUNC))
    for n in range(1000): os.write(a, b"%9d\n" % n)
    print(eval(call), os.lseek(b, 0, os.SEEK_CUR))
E
mkdir s; python3 twins.py >expected; shunt run s -- python3 twins.py | diff expected -"#;
    Scratch::new().sh(script);
}
