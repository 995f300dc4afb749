//! Which files are logged, and what `--stats` says of them.

use crate::harness::Scratch;

#[test]
fn only_new_files_that_match_are_logged() {
    Scratch::new().expect(
        r#"mkdir -p s/out/deep; echo old >s/old.h5
        shunt run s --keep-logs --only '*.h5' --only 'out/log.[0-9]' -- sh -c 'cd s; echo x | tee -a a.h5 out/deep/b.h5 out/log.1 log.1 old.h5 ../c.h5'
        cd s; kind a.h5 out/deep/b.h5 out/log.1 log.1 old.h5; cat ../c.h5"#,
        &["x", "logged logged logged plain plain", "x"],
    );
}

#[test]
fn statistics_count_every_process_and_name_the_plain_files() {
    Scratch::new().expect(
        r#"mkdir s; touch s/old
        shunt run s --keep-logs --stats --only '*.log' --only old -- sh -c '
            for n in 1 2; do dd if=/dev/zero of=s/$n.log bs=100 count=1000 status=none; done
            dd if=s/1.log of=/dev/null bs=50000 count=2 status=none; echo >s/other; echo >>s/old' 2>&1 | sed '/hot file/,$d'"#,
        &[
            "shunt: statistics",
            "  files logged            2",
            "  bytes written           200000 (…)",
            "  writes                  2000",
            "  bytes read              100000 (…)",
            "  reads                   2",
            "  system calls saved      19…",
            "  files buffered          0",
            "  files that stayed plain 2",
            "    s/old: it had no long run of small writes",
            "    s/other: it does not match --only",
        ],
    );
}

#[test]
fn jobs_nest_and_a_logged_file_is_served_in_any_store() {
    Scratch::new().expect(
        r#"shunt run s --keep-logs -- shunt run t --keep-logs -- sh -c 'echo one >s/f; echo two >t/g; ln s/f t/link'
        kind s/f t/g
        shunt run u --keep-logs -- sh -c 'echo more >>t/g; cat s/f t/g'"#,
        &["plain logged", "one", "two", "more"],
    );
}

#[test]
fn a_writers_memory_and_a_strided_files_index_stay_small() {
    Scratch::new().expect(
        r#"job 'python3 - <<E
import os, resource
fd, peak = os.open("s/f", os.O_WRONLY | os.O_CREAT), lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = peak()
for n in range(400000): os.pwrite(fd, b"x" * 128, n * 512)
print(peak() - before < 4096)
E'
        shunt info --json s/f | jq '.index_bytes < 10000, .stored_bytes < 400000 * 128 * 1.05'"#,
        &["True", "true", "true"],
    );
}
