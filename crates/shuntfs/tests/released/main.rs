//! Every commit opens, extends, checks and flattens what released versions wrote; see `make-archive`.

#[macro_use]
#[path = "../tools/harness.rs"]
mod harness;

use harness::Scratch;

const ARCHIVE: &[u8] = include_bytes!("0.1.0.tar.xz");

const FUNCTIONS: &str = r#"
    unpack() { rm -rf s expected; tar -xf ../archive "$owners"; }
    all_same() { for file in expected/*; do same "$file" "s/${file#*/}"; done; }
    all_plain() { shunt flatten s; logs; rm -r s/.shunt; diff -r expected s; }
    # to_all HOST SCRIPT: changes each $file, in both directories.
    to_all() {
        local loop="for file in \$0/*; do $2; done"
        bash -euc "$loop" expected; SHUNT_HOST=$1 shunt run s --keep-logs -- bash -euc "$loop" s
    }
"#;

/// Each starts from a fresh copy, because whichever comes first recovers the killed writers' rings.
const STEPS: &str = r#"
    unpack; all_same; kind s/* | xargs -n 1 | uniq -c | xargs
    unpack; job 'diff -r expected s'
    unpack; shunt check s; shunt check --repair s; all_same
    unpack; shunt compact s >/dev/null; all_same
    unpack; all_plain
    for host in '' host0 newcomer; do
        unpack
        to_all "$host" 'echo beyond | dd of=$file bs=1 seek=$(($(stat -c %s $file) + 5)) conv=notrunc status=none
            echo appended >>$file; printf overwritten 1<>$file'
        all_same; shunt check s; all_plain
    done
"#;

/// `user` is put in front of the script, and `owners` is tar's option.
fn expect(scratch: &Scratch, user: &str, owners: &str, script: &str, lines: &[&str]) {
    std::fs::write(scratch.path("archive"), ARCHIVE).unwrap();
    std::fs::write(scratch.path("script"), [FUNCTIONS, script].concat()).unwrap();
    let prepare = "chmod 644 archive script; mkdir -m 777 work; cd work";
    scratch.expect(&format!("{prepare}; owners={owners} {user} bash -euo pipefail ../script"), lines);
}

fn go_through_all_steps(scratch: &Scratch, user: &str, owners: &str) {
    let sound = "13 logged files checked, 0 orphans, 0 damaged";
    expect(scratch, user, owners, STEPS, &["13 logged", sound, sound, sound, sound, sound]);
}

#[test]
fn whoever_runs_the_tests_can_use_it() {
    go_through_all_steps(&Scratch::new(), "", "--no-same-owner");
}

#[test]
fn an_ordinary_user_can_use_it() {
    go_through_all_steps(&as_root!(), "as 2001", "--no-same-owner");
}

#[test]
fn root_can_use_it_for_its_owner() {
    go_through_all_steps(&as_root!(), "", "--same-owner");
}

#[test]
fn an_append_that_comes_first_lands_after_what_the_killed_writers_left() {
    let script = r#"for host in '' host0; do unpack; to_all "$host" 'echo appended >>$file'; all_same; done"#;
    expect(&Scratch::new(), "", "--no-same-owner", script, &[]);
}
