//! A `log` mount and programs under `shunt run`, on one store at the same time.

use crate::harness::Scratch;
use crate::log::HELPERS;

/// `mounted` and `preloaded` run a command in the store through that door; `finish` waits for each `start`.
const DOORS: &str = r#"
store=$PWD/s
mounted() (cd m && "$@")
preloaded() (cd s && shunt run "$store" --keep-logs -- "$@")
started=()
start() { "$@" & started+=($!); }
finish() { for job in "${started[@]}"; do wait "$job"; done; }
shunt mount log s m
"#;

fn expect(t: &Scratch, script: &str, lines: &[&str]) {
    t.expect(&format!("{HELPERS}{DOORS}{script}"), lines);
}

/// Runs Python under `shunt run`, where `s/f` and `m/f` are one file through the two doors.
fn in_one_process(program: &str) {
    let t = scratch!();
    t.sh(&format!(
        "{DOORS}shunt run s --keep-logs -- python3 - <<'PYTHON'\nimport errno, fcntl, mmap, os\n{program}\nPYTHON"
    ));
    t.sh("shunt unmount m; shunt check s");
}

#[test]
fn a_write_is_visible_through_the_other_door_when_it_returns() {
    in_one_process(
        "for first, second in ('s/f', 'm/f'), ('m/g', 's/g'):
    doors = [os.open(first, os.O_RDWR | os.O_CREAT), os.open(second, os.O_RDWR)]
    model = bytearray()
    for i in range(400):
        writer, reader = doors[i % 2], doors[1 - i % 2]
        data, offset = bytes([i % 251]) * (1 + i * 997 % (100000 if i % 50 == 7 else 300)), len(model) * 3 // 4
        os.pwrite(writer, data, offset); model[offset:offset + len(data)] = data
        assert os.pread(reader, len(model) + 1, 0) == model, i
        assert os.fstat(reader).st_size == os.stat(first).st_size == os.stat(second).st_size == len(model), i
        if i % 37 == 0:
            del model[len(model) // 2:]; os.ftruncate(reader, len(model))
            assert os.lseek(writer, 0, os.SEEK_END) == len(model), i",
    );
}

#[test]
fn appends_through_both_doors_are_whole_and_in_each_writers_order() {
    let t = scratch!();
    expect(
        &t,
        r#"append='import os, sys
f = os.open("f", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
for i in range(3000): os.write(f, f"{sys.argv[1]} {i} {sys.argv[1] * (i % 90 + 1)}\n".encode())'
           start mounted python3 -c "$append" a; start preloaded python3 -c "$append" b
           start mounted python3 -c "$append" c; start preloaded python3 -c "$append" d
           finish; logged s/f; preloaded cat f | cmp - m/f
           awk '$2 != seen[$1]++ || $3 !~ "^" $1 "+$" || length($3) != $2 % 90 + 1 { bad++ } END { print NR, bad + 0 }' m/f"#,
        &["logged", "12000 0"],
    );
}

#[test]
fn a_counter_under_a_lock_counts_through_both_doors() {
    for lock in ["flock", "lockf"] {
        let t = scratch!();
        expect(
            &t,
            &format!(
                r#"count='import fcntl, os
f = os.open("f", os.O_RDWR | os.O_CREAT)
for _ in range(200):
    fcntl.{lock}(f, fcntl.LOCK_EX); os.pwrite(f, b"%d" % (int(os.pread(f, 9, 0) or 0) + 1), 0); fcntl.{lock}(f, fcntl.LOCK_UN)'
                   for door in mounted preloaded mounted preloaded; do start $door python3 -c "$count"; done
                   finish; logged s/f; cat m/f"#
            ),
            &["logged", "800"],
        );
    }
}

#[test]
fn a_lock_through_one_door_keeps_the_other_out() {
    in_one_process(
        "os.write(os.open('s/f', os.O_WRONLY | os.O_CREAT), b'x')
for lock in fcntl.flock, fcntl.lockf:
    for holder, rival in ('s/f', 'm/f'), ('m/f', 's/f'):
        held = os.open(holder, os.O_RDWR); lock(held, fcntl.LOCK_EX)
        if (child := os.fork()) == 0:
            try: lock(os.open(rival, os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError: os._exit(0)
            os._exit(1)
        assert os.waitpid(child, 0)[1] == 0, (lock, holder)
        os.close(held)",
    );
}

#[test]
fn a_file_removed_through_one_door_lives_while_the_other_has_it_open() {
    in_one_process(
        "for holder, remover in ('s/f', 'm/f'), ('m/f', 's/f'):
    f = os.open(holder, os.O_RDWR | os.O_CREAT | os.O_EXCL); os.write(f, b'before ')
    os.unlink(remover); assert not os.path.exists(holder)
    os.write(f, b'after')
    assert os.pread(f, 99, 0) == b'before after' and os.fstat(f).st_nlink == 0",
    );
}

#[test]
fn the_mount_follows_a_file_that_a_mapping_has_flattened() {
    in_one_process(
        "mounted = os.open('m/f', os.O_RDWR | os.O_CREAT); os.write(mounted, b'one two')
mapping = mmap.mmap(os.open('s/f', os.O_RDWR), 0); mapping[:3] = b'ONE'
assert os.pread(mounted, 99, 0) == b'ONE two'
os.pwrite(mounted, b'TWO', 4); assert mapping[:] == b'ONE TWO'",
    );
}

#[test]
fn what_a_killed_door_had_accepted_is_there_for_the_other() {
    let t = scratch!();
    expect(
        &t,
        r#"preloaded bash -c 'exec > f; echo one; kill -9 $$' 2> /dev/null || true; cat m/f
           exec 3>> m/f; echo two >&3; kill -9 "$(daemon)"; preloaded xargs -a f
           exec 3>&-; shunt unmount m; shunt check s > /dev/null"#,
        &["one", "one two"],
    );
}

#[test]
fn sqlite_shares_a_database_between_the_doors() {
    let t = scratch!();
    expect(
        &t,
        r#"insert='import sqlite3
db = sqlite3.connect("db", timeout=120, isolation_level=None); db.execute("pragma synchronous = off")
db.execute("create table if not exists t (n)")
for _ in range(60): db.execute("insert into t select count(*) from t")'
           start mounted python3 -c "$insert"; start preloaded python3 -c "$insert"; finish
           mounted python3 -c 'import sqlite3
for query in "pragma integrity_check", "select count(distinct n) from t": print(*sqlite3.connect("db").execute(query).fetchone())'"#,
        &["ok", "120"],
    );
}

#[test]
fn an_exclusive_mount_keeps_programs_out() {
    let t = scratch!();
    t.expect(
        "shunt mount log s m -o cache=exclusive; error shunt run s --keep-logs -- true; shunt unmount m; error shunt run s --keep-logs -- true",
        &["it is mounted with cache=exclusive; use that mount, or mount it without the option", "succeeded"],
    );
}

#[test]
fn a_later_job_with_a_host_name_leaves_files_that_the_mount_sees_at_once() {
    expect(
        &scratch!(),
        r#"SHUNT_HOST=a preloaded python3 -c 'import os
f = os.open("f", os.O_RDWR | os.O_CREAT); os.write(f, b"old"); print(open("../m/f").read())
os.write(os.open("../m/f", os.O_WRONLY), b"mid"); os.pwrite(f, b"new", 0)'; cat m/f"#,
        &["old", "new"],
    );
}
