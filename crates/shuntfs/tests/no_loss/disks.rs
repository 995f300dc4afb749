//! Real file systems that fill up, or lose all that has not reached their device.

/// Appends records of `len` bytes until that fails, and ends without a close.
const FILL: &str = r#"
cat >fill.py <<'PYTHON'
import os, sys
name, size = sys.argv[1], int(sys.argv[2])
fd, count = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 0
with open("accepted", "ab") as accepted:
    try:
        while True:
            record = b"%09d\n" % count * (size // 10)
            accepted.write(record[: os.write(fd, record)])
            count += 1
    except OSError as error:
        print(error.strerror, flush=True)
os._exit(0)
PYTHON
"#;

#[test]
fn a_full_disk_is_enospc_and_keeps_every_accepted_write() {
    for (kind, len) in [("tmpfs", 100), ("ext4", 1000), ("ext4", 100_000)] {
        as_root!().expect(
            &format!(
                r#"{FILL}
                disk {kind} 16 s; data s/ballast 2048
                shunt run s --keep-logs -- python3 fill.py s/f {len} 2>errors || true
                (($(stat -c %s accepted) > 4000000)); kind s/f
                same accepted s/f
                status shunt flatten s/f
                same accepted s/f
                rm s/ballast
                job 'echo more >>s/f; sync s/f'; echo more >>accepted
                same accepted s/f; shunt check s
                "#
            ),
            &[
                "No space left on device",
                "logged",
                "shunt: s/f: No space left on device",
                "status 1",
                "1 logged file checked, 0 orphans, 0 damaged",
            ],
        );
    }
}

#[test]
fn appends_between_hosts_that_a_full_disk_held_up_are_there_once_it_has_room() {
    as_root!().expect(
        &format!(
            r#"{FILL}
            export SHUNT_HOST=one
            disk ext4 16 s; data s/ballast 2048
            shunt run s --keep-logs -- python3 fill.py s/f 1000 2>errors || true
            same accepted s/f 2>errors || grep -q 'appends are safe.*No space left on device' errors
            rm s/ballast
            SHUNT_HOST=two same accepted s/f; shunt check s
            "#
        ),
        &["No space left on device", "1 logged file checked, 0 orphans, 0 damaged"],
    );
}

#[test]
fn a_file_does_not_read_without_the_writes_that_a_full_disk_kept_from_other_hosts() {
    for (end, printed) in [("rm s/ballast; same accepted s/f", "all"), ("job 'rm -f s/f'", "removed")] {
        as_root!().expect(
            &format!(
                r#"disk tmpfs 16 s; data s/ballast 2048; export SHUNT_HOST=two; job true
                SHUNT_HOST=one shunt run s --keep-logs -- python3 -c 'import os
fd, accepted = os.open("s/f", os.O_WRONLY | os.O_CREAT), open("accepted", "wb")
while True: block = os.urandom(1000); os.write(fd, block); accepted.write(block)' 2>errors || true
                shunt cat s/f 2>&1 || true; job 'mv s/f moved' 2>errors || test ! -e moved
                {{ {end}; }} 2>errors; data s/more 1024; echo {printed}"#
            ),
            &["shunt: s/f: …host one left writes to it, which need a little free space…", printed],
        );
    }
}

#[test]
fn nor_without_those_of_a_killed_host_where_the_store_cannot_be_written() {
    as_root!().expect(
        r#"export SHUNT_HOST=one; mkdir view
        setsid -fw shunt run s --keep-logs -- python3 -c 'import os
for name in "synced", "unsynced":
    fd = os.open(f"s/{name}", os.O_WRONLY | os.O_CREAT); os.write(fd, b"all\n"); name == "synced" and os.fsync(fd)
os.killpg(0, 9)' 2>/dev/null || true
        soon bash -c '! grep -qf <(stat -c ":%i " s/.shunt/*/hosts/one/live/*) /proc/locks'
        mount --bind -o ro s view; status shunt cat view/synced view/unsynced; shunt cat s/unsynced view/unsynced"#,
        &[
            "all",
            "shunt: view/unsynced: …host one left writes to it, which can be read only where…",
            "status 1",
            "all",
            "all",
        ],
    );
}

#[test]
fn on_a_full_disk_a_job_can_still_read_and_make_room() {
    for (kind, host) in [("tmpfs", ""), ("ext4", ""), ("ext4", "one")] {
        as_root!().expect(
            &format!(
                r#"
                export SHUNT_HOST={host}
                disk {kind} 16 s; data big 2048
                fill() {{ for _ in 1 2; do cat /dev/zero >>s/ballast 2>/dev/null || sync -f s; done; }}
                job 'cp big s/removed; cp big s/cut; cp big s/kept'
                fill; job 'cmp big s/kept; rm s/removed; head -c 1M big >s/new'
                fill; job ': >s/cut; head -c 1M big >s/cut'
                same <(head -c 1M big) s/new; same <(head -c 1M big) s/cut
                fill; shunt check s
                "#
            ),
            &["3 logged files checked, 0 orphans, 0 damaged"],
        );
    }
}

#[test]
fn a_crashed_file_system_keeps_what_was_synced_and_invents_nothing() {
    for (kind, host) in [("ext4", ""), ("ext4", "one"), ("xfs", "")] {
        as_root!().sh(&format!(
            r#"
            export SHUNT_HOST={host}
            disk {kind} 320 s
            cat >crash.py <<'PYTHON'
import fcntl, os, struct
SHUTDOWN, WITHOUT_FLUSH = 0x8004587D, 2
assert os.path.ismount("s")
root, fd = os.open("s", os.O_RDONLY), os.open("s/f", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
for n in range(1, 100_001):
    os.write(fd, b"%d\n" % n)
    if n == 60_000:
        os.fsync(fd)
        os.fsync(root)
fcntl.ioctl(root, SHUTDOWN, struct.pack("I", WITHOUT_FLUSH))
os._exit(0)
PYTHON
            shunt run s --keep-logs -- python3 crash.py || true
            soon umount s; mount -o loop s.image s
            shunt cat s/f >found
            count=$(wc -l <found); ((count >= 60000)); cmp found <(seq "$count")
            job 'echo more >>s/f'; shunt check s; [[ $(kind s/f) == logged ]]
            "#
        ));
    }
}

#[test]
fn the_file_that_filled_the_disk_can_be_emptied() {
    for kind in ["tmpfs", "ext4"] {
        as_root!().expect(
            &format!(
                r#"disk {kind} 16 s; data new 4096
                job 'dd if=/dev/zero of=s/f bs=4K 2>/dev/null || : >s/f; cat new >>s/f'; kind s/f; same new s/f"#
            ),
            &["logged"],
        );
    }
}
