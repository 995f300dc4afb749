//! Placeholders that were changed or moved by programs that do not run under Shunt.

use crate::harness::Scratch;

/// `named FINDING`: every tool that meets `s/d/f` fails and says so, and prints none of its bytes.
const NAMED: &str = r#"
    named() {
        for command in {flatten,compact,info,check}\ {s/d/f,s/d,s} 'flatten .' 'cat s/d/f'; do
            status shunt $command >said
            grep -q "s/d/f: .*$1" said && grep -qx 'status 1' said && ! grep -q 'plain$\|Do not edit' said ||
                { echo "$command: $(<said)"; return 1; }
        done
    }
"#;

#[test]
fn flatten_does_what_it_can_and_names_the_rest_and_a_repair_brings_it_back() {
    Scratch::new().expect(
        r#"
        job 'seq 1000 >s/log; mkdir s/run s/fine; seq 500 >s/run/result; echo fine >s/fine/f'
        echo 1001 >>s/log; mv s/run archive
        status shunt flatten s 2>&1 | sort; cat s/fine/f
        shunt flatten s/fine
        shunt check --repair s | sort
        shunt flatten s; logs; rm -r s/.shunt
        cmp <(seq 1001) s/log; cmp <(seq 500) s/recovered-*
        "#,
        &[
            "shunt: s/log: the placeholder was appended to outside Shunt; `shunt check --repair` …",
            "shunt: s: orphan … KiB): its placeholder …; `shunt check --repair` brings the bytes back",
            "status 1",
            "fine",
            "0 logged files checked, 0 orphans, 0 damaged",
            "orphan …: its placeholder …; its bytes are now in s/recovered-…",
            "s/log: repaired (the placeholder was appended to outside Shunt)",
        ],
    );
}

#[test]
fn appended_bytes_follow_the_logged_ones() {
    // A whole MiB gives the placeholder the size that a flattening does. `sed` saves it in a new inode.
    // The last is appended to a flattening that was cut short.
    for append in [
        "echo more >tail; cat tail >>s/d/f",
        "data tail 1024; cat tail >>s/d/f",
        "head -c 1M /dev/zero >tail; cat tail >>s/d/f",
        "echo more >tail; sed -i '$a more' s/d/f",
        "echo more >tail; cat s/d/f >text; cat big >s/d/f; truncate -s 1M s/d/f; cat text tail >>s/d/f",
    ] {
        for host in ["", "one"] {
            Scratch::new().expect(
                &format!(
                    r#"{NAMED}
                    export SHUNT_HOST={host}; data big 200
                    job 'mkdir s/d; cp big s/d/f'
                    {append}; chmod 440 s/d/f; touch -d @1000 s/d/f
                    named 'appended to'
                    shunt check --repair --drop-orphans s
                    cat big tail | cmp - s/d/f; stat -c '%a %Y' s/d/f; logs
                    "#
                ),
                &[
                    "s/d/f: repaired (the placeholder was appended to outside Shunt)",
                    "0 logged files checked, 0 orphans, 0 damaged",
                    "440 1000",
                ],
            );
        }
    }
}

#[test]
fn an_edited_placeholder_gets_its_bytes_back_and_the_edit_is_set_aside() {
    for edit in [
        "printf HEADER | dd of=s/d/f conv=notrunc status=none",
        "head -c 300 big | dd of=s/d/f conv=notrunc status=none",
        "head -c 100 big | dd of=s/d/f bs=1 seek=280 conv=notrunc status=none",
        "head -c 331 /dev/zero | dd of=s/d/f conv=notrunc status=none",
        "sed -i '1i a new first line' s/d/f",
        "sed -i 1d s/d/f",
    ] {
        Scratch::new().expect(
            &format!(
                r#"{NAMED}
                data big 200; job 'mkdir s/d; cp big s/d/f'
                {edit}; cp s/d/f edit
                named 'edited outside'
                shunt check --repair --drop-orphans s
                cmp big s/d/f; cmp -n "$(wc -c <edit)" edit s/d/edited-*
                shunt flatten s; logs
                "#
            ),
            &[
                "s/d/f: repaired (the placeholder was edited outside Shunt); what it held is in s/d/edited-…",
                "0 logged files checked, 0 orphans, 0 damaged",
            ],
        );
    }
}

#[test]
fn a_garbled_placeholder_is_written_again() {
    for garble in ["flip s/d/f 3", "flip s/d/f 250", "truncate -s 100 s/d/f"] {
        Scratch::new().expect(
            &format!(
                r#"{NAMED}
                job 'mkdir s/d; echo whole >s/d/f'
                {garble}; named damaged
                shunt check --repair s/d; shunt cat s/d/f; ls s/d
                "#
            ),
            &["s/d/f: repaired (the placeholder's text is damaged)", "0 logged files checked, 0 damaged", "whole", "f"],
        );
    }
}

#[test]
fn logs_outlive_a_write_that_covered_the_placeholder_but_not_the_file() {
    Scratch::new().expect(
        r#"
        data big 200; data block 4; job 'cp big s/f'
        dd if=block of=s/f conv=notrunc status=none
        status shunt flatten s
        shunt check --repair s >said
        cmp block s/f; same big s/recovered-*
        "#,
        &["shunt: s: orphan …: its placeholder s/f was overwritten outside Shunt; …", "status 1"],
    );
}

#[test]
fn a_repair_that_is_killed_at_any_write_loses_nothing_and_repeats_nothing() {
    for (change, verify) in [
        ("seq 1001 2000 >>s/f", "same <(seq 2000) s/f"),
        ("sed -i 1d s/f", "same <(seq 1000) s/f"),
        ("mv s/f away", "same <(seq 1000) s/recovered-*"),
    ] {
        Scratch::new().expect(
            &format!(
                r#"
                kills=0
                for call in pwrite64 pwritev ftruncate fsync; do
                    for nth in {{1..30}}; do
                        rm -rf s; job 'seq 1000 >s/f'; {change}
                        (strace -o trace -e "inject=?$call:signal=KILL:when=$nth" shunt check --repair s; exit) &>said && break
                        grep -q 'killed by SIGKILL' trace; kills=$((kills + 1))
                        shunt check --repair s >said; {verify}
                    done
                done
                echo $((kills >= 3))
                "#
            ),
            &["1"],
        );
    }
}

#[test]
fn a_repair_waits_for_whoever_still_appends() {
    Scratch::new().expect(
        r#"
        job 'echo one >s/f'
        exec 3>>s/f; echo two >&3
        status shunt check --repair s
        echo three >&3; exec 3>&-
        shunt check --repair s >said; xargs <s/f
        "#,
        &["shunt: s/f: a program is still writing to it", "…1 damaged", "status 1", "one two three"],
    );
}

#[test]
fn a_placeholder_that_has_left_can_be_given_its_bytes_before_or_after_a_repair() {
    for away in ["away", "/dev/shm/shunt-test-$$"] {
        for repair in [":", "shunt check --repair s", "shunt check --repair s; shunt flatten s"] {
            Scratch::new().expect(
                &format!(
                    r#"
                    away={away}; trap 'rm -rf "$away"' EXIT
                    job 'mkdir s/d; seq 1000 >s/d/f; chmod 640 s/d/f'
                    # A copy, as `mv` makes between file systems. The original's inode stays taken.
                    if [[ $away == /* ]]; then cp -a s/d "$away"; mv s/d original; else mv s/d "$away"; fi
                    {{ {repair}; }} >said
                    status shunt flatten "$away"
                    shunt flatten --from s "$away"
                    cmp <(seq 1000) "$away/f"; stat -c %a "$away/f"; ls s
                    "#
                ),
                &["shunt: …/f: this is a placeholder, …; use `shunt flatten --from STORE`", "status 1", "640"],
            );
        }
    }
}

#[test]
fn a_placeholder_that_comes_back_is_whole_before_or_after_a_repair() {
    Scratch::new().expect(
        r#"
        job 'echo precious >s/f'
        mv s/f away; status shunt check s
        mv away s/back; shunt cat s/back
        mv s/back away; shunt check --repair s >said
        mv away s/again; shunt check --repair s; cat s/again; ls s
        "#,
        &[
            "orphan … KiB): its placeholder …; --repair brings the bytes back, and with --drop-orphans frees them",
            "0 logged files checked, 1 orphan, 0 damaged",
            "status 0",
            "precious",
            "s/again: repaired (the placeholder had left the store)",
            "…0 orphans, 0 damaged",
            "precious",
            "again",
        ],
    );
}

#[test]
fn logs_that_are_in_use_or_proved_dead_and_files_that_only_quote_a_placeholder_are_no_failure() {
    Scratch::new().expect(
        r#"
        mkfifo ready done
        job 'seq 1000 >s/replaced; echo kept >s/kept; exec 3>s/open; echo open >&3; rm s/open
            exec 4>s/other; echo other >&4; echo >ready; read -r <done' &
        read -r <ready
        rm s/other; echo new >s/replaced; tar -cf s/kept.tar s/kept; head -c 331 /dev/zero >s/zeros
        kind s/replaced s/kept.tar s/zeros
        status shunt flatten s
        echo >done; wait $!
        "#,
        &["plain plain plain", "status 0"],
    );
}

#[test]
fn a_move_to_another_file_system_looks_like_a_removal_and_is_warned_of() {
    as_root!().expect(
        r#"
        disk ext4 16 disk; cd disk
        job 'echo precious >s/f'; mv s/f ..
        status shunt flatten s
        shunt flatten --from s ../f; cat ../f
        "#,
        &["shunt: logs remain of 1 file removed outside Shunt; …", "status 0", "precious"],
    );
}

#[test]
fn a_log_that_outlived_its_file_is_no_failure_and_gets_no_name() {
    Scratch::new().expect(
        r#"
        data big 200; job 'cp big s/f'
        log=$(logs | head -n 1); cp "$log" kept; job 'rm s/f'; mv kept "$log"
        shunt flatten s; shunt check --repair s; ls s
        shunt check --repair --drop-orphans s >said; logs
        "#,
        &["orphan …: kept: only a part of a file's logs is left; …", "0 logged files checked, 1 orphan, 0 damaged"],
    );
}

#[test]
fn root_repairs_for_the_owner() {
    as_root!().expect(
        r#"
        mkdir -m 777 s away
        as 2001 job 'echo one >s/appended; echo two >s/edited; echo three >s/moved'
        echo more >>s/appended; printf HEADER 1<>s/edited; mv s/moved away
        shunt check --repair s >said
        stat -c %u s/* | xargs; as 2001 shunt cat s/appended s/edited s/recovered-* | xargs
        "#,
        &["2001 2001 2001 2001", "one more two three"],
    );
}

#[test]
fn each_name_of_a_recovered_file_gets_its_bytes() {
    Scratch::new().sh(r#"
        job 'mkdir s/d; seq 1000 >s/d/a; ln s/d/a s/d/b'; mv s/d away; shunt check --repair s >said
        shunt flatten --from s away; cmp <(seq 1000) away/b; [[ away/a -ef away/b && -z $(ls s) ]]
        "#);
}
