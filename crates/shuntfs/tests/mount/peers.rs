//! One random sequence of calls by several users gives the same results through Shunt and through the
//! real mergerfs, bindfs and LoggedFS.

use crate::harness::{Scratch, skip};

fn has(t: &Scratch, tool: &str) -> bool {
    let is_there = !t.sh(&format!("command -v {tool} || true")).is_empty();
    if !is_there {
        skip(tool);
    }
    is_there
}

/// `SHUNT_TEST_SEED` tries another sequence, and `SHUNT_TEST_STEPS` a longer one.
fn compare(line: &str) {
    let t = scratch!();
    if !has(&t, line.split(' ').next().unwrap()) {
        return;
    }
    let seed = std::env::var("SHUNT_TEST_SEED").unwrap_or("1".into());
    let steps = std::env::var("SHUNT_TEST_STEPS").unwrap_or("150".into());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mount/peers.py");
    t.sh(&format!("python3 '{script}' {seed} {steps} '{line}'"));
}

/// Policies that weigh free space are left to `union`'s tests: it changes between the two calls.
#[test]
fn mergerfs() {
    // What mergerfs caches about one hard link does not follow a change through another.
    let always = "allow_other,use_ino,minfreespace=1M,cache.attr=0,cache.entry=0";
    for (branches, options) in [
        ("{}/a:{}/b:{}/c", "category.create=ff"),
        ("{}/a:{}/b:{}/c", "category.create=epff"),
        ("{}/a=NC:{}/b:{}/c", "category.create=epff,ignorepponrename=true"),
        ("{}/a=NC:{}/b=NC:{}/c", "category.create=ff,func.mkdir=all"),
    ] {
        compare(&format!("mergerfs -o {always},{options} {branches} {{}}/m"));
    }
}

#[test]
fn bindfs() {
    for options in [
        "",
        "--force-user=2001 --force-group=2002 --perms=0664,a+X",
        "--map=2001/2002:@2001/@2002 --create-with-perms=g+w,o-r",
        "--create-for-user=2002 --create-for-group=2001 --chown-ignore --chmod-filter=o-w",
        "--create-as-mounter --perms=a+rwD --chmod-ignore --chgrp-deny --xattr-ro",
        "--chmod-deny --chmod-allow-x --delete-deny --rename-deny",
    ] {
        compare(&format!("bindfs -o attr_timeout=0,entry_timeout=0 {options} {{}}/a {{}}/m"));
    }
}

#[test]
fn loggedfs() {
    let t = scratch!();
    if !has(&t, "loggedfs") {
        return;
    }
    // Lookups depend on what the kernel has cached, and a release comes when it likes.
    let lines = |program: &str| {
        t.sh(&format!(
            "rm -rf s/*; chmod 777 s; {program} -f -p $PWD/s &> log & soon mountpoint -q s
             ada mkdir s/d s/d/e; error rmdir s/d > /dev/null; echo hi > s/f; chmod 600 s/f; mv s/f s/g; ln -s g s/l
             ls s > /dev/null; rm s/g; soon umount s 2> /dev/null; wait
             grep -F 'pid =' log | grep -vE '] (getattr|release|statfs|getxattr) ' | sed -E 's/^[-0-9]+ [0-9:,]+ //; s/pid = [0-9]+//'"
        ))
    };
    let expected = lines("loggedfs");
    assert!(expected.lines().count() > 10, "{expected}");
    assert_eq!(lines("shunt loggedfs"), expected);
}
