//! A process whose store has neither buffered nor logged files skips most of its hooks, and must notice when that ends.

use crate::HELPERS;
use crate::harness::Scratch;

#[test]
fn reading_a_plain_file_takes_no_call_of_shunts() {
    let script = r#"mkdir s; for n in {1..20}; do echo $n >s/$n; done
        calls() { sed -n '/^open.*"s\/5"/,/^open.*"s\/9"/s/(.*//p' trace; }
        strace -o trace tar cf /dev/zero s/{1..20}; calls >bare
        shunt run s -- strace -o trace tar cf /dev/zero s/{1..20}; calls | diff bare -
        grep -c open bare"#;
    Scratch::new().expect(script, &["5"]);
}

#[test]
fn a_logged_file_of_another_store_is_recognised_at_any_first_use() {
    let script = r#"store=other job 'seq 1000 >other/f'
        cat >first.py <<'E'
import fcntl, mmap, os, struct, subprocess, sys, termios
fd = os.open("other/f", os.O_RDONLY)
print(eval(sys.argv[1]))
E
        for use in 'os.fstat(fd).st_size' 'len(os.read(fd, 9999))' 'len(os.pread(fd, 9999, 0))' 'os.lseek(fd, 0, os.SEEK_END)' \
            'len(os.read(os.dup(fd), 9999))' 'os.sendfile(os.open("copy", os.O_WRONLY | os.O_CREAT), fd, 0, 9999)' \
            'len(mmap.mmap(fd, 0, prot=mmap.PROT_READ).read().rstrip(b"\0"))' 'len(subprocess.check_output("cat", stdin=fd))' \
            'struct.unpack("i", fcntl.ioctl(fd, termios.FIONREAD, bytes(4)))[0]'; do
            rm -rf s; shunt run s -- python3 first.py "$use"
        done | uniq -c"#;
    Scratch::new().expect(script, &["… 9 3893"]);
}

#[test]
fn a_stat_of_a_path_says_nothing_of_the_descriptor_that_goes_with_it() {
    let script = r#"store=other job 'seq 1000 >other/f'
        shunt run s -- python3 -c 'import ctypes, os
AT_EMPTY_PATH, fd = 0x1000, os.open("other/f", os.O_RDONLY)
assert ctypes.CDLL(None).statx(fd, b"/etc/passwd", AT_EMPTY_PATH, 0x7ff, ctypes.create_string_buffer(256)) == 0
print(len(os.read(fd, 9999)))'"#;
    Scratch::new().expect(script, &["3893"]);
}

#[test]
fn an_unused_descriptor_has_the_position_that_a_child_left_in_a_file_that_is_plain_by_now() {
    let script = r#"store=other job 'seq 1000 >other/f'
        shunt run s -- python3 -c 'import os
fd, (done, tell) = os.open("other/f", os.O_RDONLY), os.pipe()
if not (child := os.fork()): os.read(fd, 6); os.write(tell, b"."); os.read(os.pipe()[0], 1)
os.read(done, 1); assert os.system("shunt flatten other/f") == 0
os.fstat(fd); found = os.read(fd, 3); os.kill(child, 9); print(found)'"#;
    Scratch::new().expect(script, &[r"b'4\n5'"]);
}

#[test]
fn a_reader_that_began_before_the_store_had_logs_sees_each_replacement_whole() {
    let script = r#"cat >reader.py <<'E'
import os
open("ready", "w").close()
while not os.path.exists("done"):
    # Each child starts as calm as this process is.
    if not os.fork():
        try: fd = os.open("s/f", os.O_RDONLY)
        except FileNotFoundError: os._exit(0)
        os._exit(os.read(fd, 9999) != b"x" * 5000)
    assert os.wait()[1] == 0
E
        shunt run s -- python3 reader.py &
        soon test -e ready
        shunt run s --keep-logs -- python3 -c 'import os
for n in range(2000):
    with open("s/new", "wb") as new: new.write(b"x" * 5000)
    os.rename("s/new", "s/f") if n % 2 else (os.rename("s/new", "s/f"), os.unlink("s/f"))'
        touch done; wait $!"#;
    Scratch::new().expect(script, &[]);
}

#[test]
fn once_a_job_has_met_a_logged_file_of_another_store_its_opens_look_at_once() {
    let script = r#"store=other job 'seq 1000 >other/f'; echo 1 >plain
        looks() { shunt run s -- strace -P "$PWD/plain" -e ioctl cat "$PWD/plain" 2>&1 | grep -c FIONREAD || true; }
        looks; shunt run s -- python3 -c 'import os; os.read(os.open("other/f", os.O_RDONLY), 1)'; looks"#;
    Scratch::new().expect(script, &["0", "1"]);
}

#[test]
fn descriptors_from_calm_times_see_what_another_job_buffers_later() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}mkdir s; touch s/f
            shunt run s -- python3 -c 'import os, time
reading, unused, writing = os.open("s/f", os.O_RDONLY), os.open("s/f", os.O_RDONLY), os.open("s/f", os.O_WRONLY)
os.read(reading, 1); open("ready", "w").close()
for n, call in enumerate([lambda: len(os.read(reading, 9999)), lambda: os.fstat(unused).st_size, lambda: os.stat("s/f").st_size,
        lambda: os.write(writing, b"x" * 65536)]):
    while not os.path.exists(f"wrote{{n}}"): time.sleep(0.001)
    print(call(), flush=True); open(f"looked{{n}}", "w").close()' &
            soon test -e ready
            pending 'for n in range(4): lines(1001, 1100); tell(f"wrote{{n}}"); wait_for(f"looked{{n}}")'
            wait $!; tr -d x <s/f | wc -c"#
        ),
        &["4393", "4893", "5393", "65536", "0"],
    );
}
