//! Several jobs beside each other: on stores that overlap or are copies, and on one host of many.

use crate::harness::Scratch;
use crate::{HELPERS, KILL_ALL};

/// `writer STORE` appends to `s/in/f` once `reader STORE` has started, which then prints the size.
const PAIR: &str = r#"
writer() {
    shunt run $1 --eager -- python3 -c 'import os
fd = os.open("s/in/f", os.O_WRONLY | os.O_CREAT | os.O_APPEND); open("started", "w").close(); open("go").read()
for _ in range(1000): os.write(fd, b"0123456789")
open("written", "w").close(); open("go").read()'
}
reader() {
    shunt run $1 -- bash -c "${2:-:}; : >started; : >go; : <written; stat -c %s s/in/f; : >go"
}
mkfifo go written; mkdir -p s/in
"#;

#[test]
fn jobs_on_a_store_and_on_one_inside_it_see_each_others_writes() {
    for made_before in [":", "shunt run s -- true"] {
        for (first, second) in [
            ("writer s", "reader s/in"),
            ("writer s/in", "reader s"),
            ("reader s", "writer s/in"),
            ("reader s/in", "writer s"),
        ] {
            let script = format!("{PAIR}{made_before}; {first} & soon test -e started; {second}; wait $!");
            Scratch::new().expect(&script, &["10000"]);
        }
    }
}

#[test]
fn a_job_that_has_removed_its_store_sees_the_writes_of_one_that_makes_it_again() {
    Scratch::new().expect(
        &format!(
            r#"{PAIR}reader s 'rm -r s; mkdir -p s/in' & soon test -e started; shunt run s -- true
            soon bash -c 'grep -q "$(stat -c :%i s/.shunt/format) " /proc/locks'; writer s; wait $!"#
        ),
        &["10000"],
    );
}

#[test]
fn a_store_and_its_copy_by_hard_links_keep_their_writes_apart() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}mkdir one; shunt run one/s -- true; cp -al one two; cp pending.py one; cp pending.py two
            (cd one; pending 'tell("../ready"); wait_for("../done")') & soon test -e ready
            (cd two; pending 'lines(1001, 2000); tell("../done")'); wait $!
            cmp <(seq 1000) one/s/f; cmp <(seq 2000) two/s/f; stat -c %h {{one,two}}/s/.shunt/*/buffers/board"#
        ),
        &["1", "1"],
    );
}

#[test]
fn a_job_with_a_host_name_completes_what_one_without_has_left() {
    Scratch::new()
        .expect(&format!("{HELPERS}{KILL_ALL}kill_all; SHUNT_HOST=a shunt run s -- wc -l s/f"), &["1000 s/f"]);
}

#[test]
fn a_mapped_file_stays_plain_when_the_hosts_first_job_ends() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}mkdir s; truncate -s 3893 s/f; mkfifo end written
            SHUNT_HOST=a shunt run s -- bash -c 'stat s/f >started; : <end' & first=$!; soon test -s started
            SHUNT_HOST=a shunt run s -- python3 -c 'import mmap
with open("s/f", "r+b") as file: mapped = mmap.mmap(file.fileno(), 0)
open("mapped", "w").close(); open("written").read(); print(mapped[:].count(b"\n")); open("seen", "w").close()' &
            soon test -e mapped; : >end; wait $first; soon compgen -G 's/.shunt/*/keepers/members/a@*' >said
            SHUNT_HOST=b pending 'tell("written"); wait_for("seen")'; wait"#
        ),
        &["1000"],
    );
}

#[test]
fn a_suspended_job_does_not_hold_up_another_on_its_host() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}export SHUNT_HOST=a; mkfifo end; set -m
            shunt run s -- bash -c 'seq 1000 >s/own; : >started; : <end' & soon test -e started
            set +m; kill -STOP -- -$!; pending pass; wc -l <s/f
            kill -CONT -- -$!; : >end; wait -f $!"#
        ),
        &["1000"],
    );
}

#[test]
fn a_clone_has_the_pending_writes_of_another_host() {
    as_root!().expect(
        &format!(
            r#"{HELPERS}disk xfs 320 s
            SHUNT_HOST=a pending 'tell("ready"); wait_for("done")' &
            SHUNT_HOST=b shunt run s -- python3 -c 'import fcntl, os
while not os.path.exists("ready"): pass
FICLONE = 0x40049409
with open("s/f") as source, open("s/clone", "w") as clone: fcntl.ioctl(clone, FICLONE, source.fileno())'
            touch done; wait $!; wc -l <s/clone"#
        ),
        &["1000"],
    );
}
