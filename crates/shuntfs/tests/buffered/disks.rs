//! Other file systems, full disks, and crashes.

use crate::{HELPERS, kills, order};

#[test]
fn xfs_and_tmpfs_behave_as_ext4_does() {
    for kind in ["xfs", "tmpfs"] {
        as_root!().sh(&format!("disk {kind} 600 s\n{}\n{}", order::take_turns(), kills::kill_writers()));
    }
}

const FILL: &str = r#"
cat >fill.py <<'E'
import os, sys
fd, count, stride = os.open("s/f", os.O_WRONLY | os.O_CREAT), 0, int(sys.argv[1])
try:
    while os.pwrite(fd, b"%0999d\n" % count, count * stride) == 1000:
        count += 1
        if count == 1500: exec(sys.argv[2])
except OSError as error: assert error.errno in (28, 122), error
os.close(fd)
print(count)
E
holds() { python3 -c 'import sys; data = open("s/f", "rb").read(); count, stride = map(int, sys.argv[1:])
assert all(data[n * stride:n * stride + 1000] == b"%0999d\n" % n for n in range(count))' "$@"; }
"#;

#[test]
fn a_full_disk_is_reported_by_the_write_that_meets_it() {
    for kind in ["ext4", "tmpfs"] {
        as_root!().sh(&format!(
            r#"{HELPERS}{FILL}disk {kind} 80 s; shunt run s -- true
            for stride in 1000 4000; do
                bare=$(python3 fill.py $stride pass); rm s/f; sync -f s
                count=$(shunt run s --stats -- python3 fill.py $stride pass 2>stats)
                echo "$count of $bare, $(saved) buffered"
                (($(saved) > 3000 && count > bare * 99 / 100)); holds $count $stride; rm s/f; sync -f s
            done"#
        ));
    }
}

#[test]
fn a_quota_on_btrfs_is_reported_by_a_write_and_raises_no_signal() {
    as_root!().sh(&format!(
        r#"{FILL}disk btrfs 300 s; btrfs quota enable s; btrfs quota rescan -w s; btrfs qgroup limit 40M s
        count=$(shunt run s -- python3 fill.py 1000 'os.sync()')
        ((count > 30000)); holds $count 1000"#
    ));
}

#[test]
fn the_rings_of_killed_writers_neither_fill_the_disk_nor_stay_while_another_writes() {
    as_root!().sh(&format!(
        r#"{HELPERS}disk tmpfs 200 s
        APPEND=1 pending 'import glob
for child in range(80):
    if os.fork() == 0:
        fd = os.open("s/f", os.O_WRONLY | os.O_APPEND); lines(1, 10); os.kill(os.getpid(), 9)
    os.wait(); lines(1, 1)
    assert os.statvfs("s").f_bavail * 4096 > 150 << 20
while len(glob.glob("s/.shunt/*/buffers/ring.*")) > 1: lines(0, 0); time.sleep(0.01)'
        (($(grep -cvx 0 s/f) == 1000 + 80 * 11))"#
    ));
}

#[test]
fn what_was_accepted_lands_even_if_someone_fills_the_disk_meanwhile() {
    for (kind, size) in [("ext4", 80), ("tmpfs", 80), ("xfs", 320)] {
        as_root!().sh(&format!(
            r#"{FILL}disk {kind} {size} s; mkfifo ask done
            # This must be quick: a landing meanwhile would free its ballast for dd to take.
            fill() {{ fallocate -l $(($(df -k --output=avail s | tail -1) - 8000))K s/filler; dd if=/dev/zero bs=4K >>s/filler || true; }}
            for stride in 1000 4000; do
                (read -r <ask; fill; echo >done) &
                count=$(shunt run s -- python3 fill.py $stride 'print(file=open("ask", "w"), flush=True); open("done").read()')
                ((count >= 1500)); holds $count $stride; rm s/f s/filler; sync -f s
            done"#
        ));
    }
}

#[test]
fn a_crashed_file_system_keeps_what_was_synced_and_invents_nothing() {
    for (kind, appends) in [("ext4", ""), ("ext4", "1"), ("xfs", "")] {
        as_root!().sh(&format!(
            r#"{HELPERS}disk {kind} 320 s
            APPEND={appends} pending 'import fcntl, glob, struct
SHUTDOWN, WITHOUT_FLUSH = 0x8004587D, 2
root = os.open("s", os.O_RDONLY)
def write_back(pattern):
    for name in glob.glob("s/.shunt/*/buffers/" + pattern): os.fsync(os.open(name, os.O_RDONLY))
lines(1001, 30000); write_back("*")
lines(30001, 60000); os.fsync(fd); os.fsync(root)
lines(60001, 100000); write_back("board")
fcntl.ioctl(root, SHUTDOWN, struct.pack("I", WITHOUT_FLUSH)); os._exit(0)' 2>/dev/null || true
            soon umount s; mount -o loop s.image s; shunt run s -- true
            size=$(stat -c %s s/f); ((size >= $(seq 60000 | wc -c))); cmp -n $size s/f <(seq 100000)"#
        ));
    }
}

#[test]
fn a_flag_that_chattr_sets_holds_for_the_next_call() {
    as_root!().sh(r#"disk ext4 300 s
        cat >flags.py <<'E'
import os, subprocess, sys
def attempt(call, *arguments):
    try: return call(*arguments)
    except OSError as error: return error.strerror
for flag in "iaS":
    name = f"s/{flag}{sys.argv[1]}"
    fd = os.open(name, os.O_RDWR | os.O_CREAT)
    for n in range(1000): os.pwrite(fd, b"x", n)
    subprocess.run(["chattr", "+" + flag, name], check=True)
    print(attempt(os.pwrite, fd, b"y", 1000), os.stat(name).st_size)
    print(attempt(os.ftruncate, fd, 5), attempt(os.close, fd), attempt(os.truncate, name, 3), open(name).read())
E
        python3 flags.py bare >expected
        for option in --eager --keep-logs; do
            shunt run s $option -- python3 flags.py $option | diff expected -; cmp s/Sbare s/S$option
        done
        touch s/f; chattr +S s/f; shunt run s --eager --stats -- sh -c 'echo x >>s/f' 2>&1 | grep 'must reach the disk'"#);
}
