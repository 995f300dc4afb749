//! When a file is buffered, and what that costs.

use crate::HELPERS;
use crate::harness::Scratch;

#[test]
fn statistics_say_for_each_file_whether_it_was_buffered_and_why() {
    Scratch::new().expect(
        r#"mkdir s; head -c 1M /dev/zero >s/existing
        shunt run s --stats --only '[a-r]*' -- python3 -c '
import fcntl, os
def write(name, size, count, flags=0, first=lambda fd: None):
    fd = os.open("s/" + name, os.O_WRONLY | os.O_CREAT | flags)
    first(fd)
    for _ in range(count): os.write(fd, b"x" * size)
    os.close(fd)
write("existing", 100, 5000); write("log", 100, 5000, os.O_APPEND); write("few", 100, 100); write("large", 100000, 300)
write("locked", 100, 5000, 0, lambda fd: fcntl.lockf(fd, fcntl.LOCK_EX)); write("duplicated", 100, 5000, 0, os.dup)
write("unmatched", 100, 5000)' 2>&1 | sed -n '/hot file/q; /buffered/,$p'"#,
        &[
            "  files buffered          2",
            "    s/existing: a run of small writes",
            "    s/log: a run of small writes",
            "  files that stayed plain 5",
            "    s/duplicated: its position is shared with other descriptors",
            "    s/few: it had no long run of small writes",
            "    s/large: it had no long run of small writes",
            "    s/locked: it is mapped, locked, or used by the kernel",
            "    s/unmatched: it does not match --only",
        ],
    );
}

#[test]
fn larger_writes_are_buffered_only_in_strides_that_make_a_new_file() {
    Scratch::new().expect(
        r#"write='import os, sys
path, ranks = sys.argv[1], int(sys.argv[2])
fds = [os.open(path, os.O_WRONLY | os.O_CREAT) for _ in range(ranks)]
for n in range(1000): os.pwrite(fds[n % ranks], bytes([n % 251]) * 47001, n * 47001)'
        python3 -c "$write" expected 1
        for job in 'strides 4' 'strides 4' 'row 1'; do
            shunt run s --stats -- python3 -c "$write" s/$job 2>&1 | grep '/s/.*:'; cmp expected s/${job% *}
        done"#,
        &[
            "    s/strides: a run of small writes",
            "    s/strides: it is overwritten in large writes",
            "    s/row: it had no long run of small writes",
        ],
    );
}

#[test]
fn strides_count_also_where_seeks_make_them() {
    Scratch::new().expect(
        r#"write='import os, sys
fds = [os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT) for _ in range(4)]
for n in range(1000): os.lseek(fds[n % 4], n * 47008, 0); os.write(fds[n % 4], bytes([n % 251]) * 47008)'
        python3 -c "$write" expected
        shunt run s --stats -- python3 -c "$write" s/f 2>&1 | grep '/s/.*:'; cmp expected s/f"#,
        &["    s/f: a run of small writes"],
    );
}

#[test]
fn whole_blocks_over_a_file_that_is_not_cached_read_nothing_from_the_disk() {
    Scratch::new().sh(r#"mkdir s; head -c 32M /dev/urandom >s/f; sync s/f; dd if=s/f iflag=nocache count=0 status=none
        shunt run s --eager -- python3 -c '
import os
from_disk = lambda: int(open("/proc/self/io").read().split()[9])
fds, before = [os.open("s/f", os.O_WRONLY) for _ in range(4)], from_disk()
for n in range(8192): os.pwrite(fds[n % 4], bytes(4096), n * 4096)
for fd in fds: os.close(fd)
assert from_disk() - before < 8 << 20, from_disk() - before'
        head -c 32M /dev/zero | cmp - s/f"#);
}

#[test]
fn a_file_goes_back_to_plain_when_buffering_stops_paying() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}shunt run s --stats -- python3 pending.py '
for n in range(20000): lines(n, n); os.fstat(fd)' 2>stats
        (($(saved) > 100 && $(saved) < 1000))
        shunt run s --stats -- python3 pending.py 'import random
for n in range(60000): os.pwrite(fd, b"x", random.randrange(1 << 14) << 13)' 2>stats
        (($(saved) < 5000))"#
    ));
}

#[test]
fn writes_that_no_landing_could_join_stay_plain() {
    let script = r#"shunt run s --stats -- python3 -c 'import os, random
(seeks, columns), places = (os.open(f"s/{name}", os.O_WRONLY | os.O_CREAT) for name in "ab"), random.Random(1)
for _ in range(5000): os.lseek(seeks, places.randrange(1 << 14) << 13, 0); os.write(seeks, b"x")
for n in range(5000): os.pwrite(columns, bytes(8), (n % 200 << 18) + n // 200 * 128)' 2>&1 | grep 'files buffered'"#;
    Scratch::new().expect(script, &["  files buffered          0"]);
}

#[test]
fn strides_that_are_read_back_often_go_back_to_plain() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}shunt run s --stats -- python3 -c 'import os
fd = os.open("s/f", os.O_RDWR | os.O_CREAT)
for n in range(20000): os.pwrite(fd, b"x" * 1000, n * 4000); n % 200 or os.pread(fd, 1, 0)' 2>stats
        (($(saved) < 3000))"#
    ));
}

#[test]
fn after_a_buffer_that_came_too_late_files_of_that_size_stay_plain() {
    Scratch::new().expect(
        r#"shunt run s --stats -- python3 -c 'import os
for name, count in [*((name, 70) for name in range(20)), ("long", 20000)]:
    fd = os.open(f"s/{name}", os.O_WRONLY | os.O_CREAT)
    for n in range(count): os.pwrite(fd, b"x" * 100, n * 400)
    os.close(fd)' 2>&1 | grep 'a run of small writes$'"#,
        &["    s/0: a run of small writes", "    s/long: a run of small writes"],
    );
}

#[test]
fn a_writer_that_has_given_up_alone_comes_back_when_the_others_start() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}write='import os, sys
fds = [os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT) for _ in range(4)]
def row(rank, n): os.pwrite(fds[rank], bytes([n % 251]) * 4096, (n * 4 + rank) * 4096)
for n in range(4000): row(0, n)
for n in range(4000):
    for rank in range(4): row(rank, n if rank else 4000 + n)'
        python3 -c "$write" expected; shunt run s --stats -- python3 -c "$write" s/f 2>stats
        cmp expected s/f; (($(saved) > 15000))"#
    ));
}

#[test]
fn a_large_write_lands_the_pending_ones_only_if_it_could_meet_them() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}write='import os, sys
small, large, end = (os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | flag) for flag in (0, 0, os.O_APPEND))
for n in range(1, 4001):
    os.pwrite(small, b"%99d\n" % n, (1 << 20) + 100 * n)
    if n % 4 == 0: os.pwrite([small, large][n // 4 % 2], bytes([n % 251]) * 60000, 0)
    if n % 1000 == 500: os.pwrite(large, b"over" * 15000, (1 << 20) + 100 * n - 59950)
os.pwrite(end, b"last" * 15000, 0)'
        python3 -c "$write" expected; shunt run s --eager --stats -- python3 -c "$write" s/f 2>stats
        cmp expected s/f; (($(saved) > 3900))"#
    ));
}

#[test]
fn a_header_between_strides_ends_no_buffer_and_keeps_its_place_in_the_order() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}write='import os, sys
fds = [os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT) for _ in range(4)]
for n in range(40000):
    os.pwrite(fds[n % 4], b"%999d\n" % n, 1000 * n)
    if n % 400 == 0: os.pwrite(fds[0], b"%8d" % n, 0)
    if n % 400 == 201: os.lseek(fds[1], 8, 0); os.write(fds[1], b"%8d" % n); assert os.lseek(fds[1], 0, 1) == 16
    if n % 20000 == 19998: os.pwrite(fds[2], b"over a pending one", 1000 * (n - 1))'
        python3 -c "$write" expected; shunt run s --stats -- python3 -c "$write" s/f 2>stats
        cmp expected s/f; (($(saved) > 19000))"#
    ));
}

#[test]
fn plain_files_and_finished_ones_leave_nothing_under_the_store() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}shunt run s -- true; find s/.shunt -printf '%p %b\n' >before
        shunt run s -- bash -c 'for n in {{1..50}}; do echo $n >s/$n; done; find s/.shunt -printf "%p %b\n"' | diff before -
        pending 'lines(1001, 300000)'; find s/.shunt -printf '%p %b\n' | diff before -"#
    ));
}

#[test]
fn a_sparse_file_stays_sparse() {
    Scratch::new().sh(r#"write='import os, sys
for stride in 1 << 13, 1 << 15, 1 << 20:
    fd = os.open(f"{sys.argv[1]}/{stride}", os.O_WRONLY | os.O_CREAT)
    for n in range(1540): os.pwrite(fd, b"x" * 100, n * stride)
    os.fsync(fd)
    print(os.fstat(fd).st_blocks // 1000)'
        diff <(python3 -c "$write" .) <(shunt run s --eager -- python3 -c "$write" s)"#);
}

#[test]
fn so_does_one_whose_writers_leave_most_of_each_stride_empty() {
    Scratch::new().sh(r#"write='import os, sys
path, (arrived, arrive), (released, release) = sys.argv[1], os.pipe(), os.pipe()
rank = 0 if os.fork() else 1
fd = os.open(path, os.O_WRONLY | os.O_CREAT)
for n in range(8192):
    os.pwrite(fd, b"x" * 4096, (n * 8 + rank) * 4096)
    if n % 32 == 0: os.write([arrive, release][rank], b"."); os.read([released, arrived][rank], 1)
os.fsync(fd); rank or os.wait()'
        python3 -c "$write" bare; shunt run s --eager -- python3 -c "$write" s/f; cmp bare s/f
        test $(($(du -m s/f | cut -f 1) - $(du -m bare | cut -f 1))) -le 16"#);
}

#[test]
fn a_writer_needs_little_memory() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}pending 'import resource
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = peak()
for n in range(50000): os.pwrite(fd, b"x" * 1000, n * 4000)
print(peak() - before < 12 << 10)'"#
        ),
        &["True"],
    );
}

#[test]
fn a_writer_that_gives_up_all_descriptors_goes_on() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}pending 'import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0)); lines(1001, 100000); os.fstat(fd)'
        cmp s/f <(seq 100000)"#
    ));
}
