use crate::harness::Scratch;

#[test]
fn it_says_which_bytes_of_which_file_are_damaged_and_a_repair_keeps_the_rest() {
    Scratch::new().expect(
        r#"
        data big 1024
        job 'mkdir s/d; dd if=big of=s/d/f bs=1M status=none; echo fine >s/g'
        status shunt check s
        log=$(logs | head -n 1)
        flip "$log" 500000
        status shunt check s
        status shunt check --repair s
        status shunt check s/g
        refused 'cat s/d/f >/dev/null'
        job 'cmp -n 400000 big s/d/f'
        flip "$log" 500000
        same big s/d/f
        "#,
        &[
            "2 logged files checked, 0 orphans, 0 damaged",
            "status 0",
            "s/d/f: bytes 499712 to 503807 are damaged: …",
            "2 logged files checked, 0 orphans, 1 damaged",
            "status 1",
            "s/d/f: bytes 499712 to 503807 are damaged: …",
            "2 logged files checked, 0 orphans, 1 damaged",
            "status 1",
            "1 logged file checked, 0 damaged",
            "status 0",
            "cat: s/d/f: Input/output error",
            "shunt: s/d/f: damaged: …",
            "status 1",
        ],
    );
}

#[test]
fn a_repair_mends_what_needs_no_lost_byte() {
    Scratch::new().expect(
        r#"
        data big 200
        job 'dd if=/dev/zero of=s/f bs=200K count=1 status=none; dd if=big of=s/f bs=200K conv=notrunc status=none'
        mend() { status shunt check s; status shunt check --repair s; same big s/f; }
        flip "$(logs | head -n 1)" 1000; mend
        flip "$(logs | grep -v '\.[0-9a-f]*$')" 512; mend
        flip s/f 250; mend
        "#,
        &[
            "s/f: reads whole, but its logs are damaged: …",
            "1 logged file checked, 0 orphans, 1 damaged",
            "status 1",
            "s/f: repaired (…)",
            "1 logged file checked, 0 orphans, 0 damaged",
            "status 0",
            "s/f: all bytes are damaged: control file … fails its checksum; …",
            "1 logged file checked, 0 orphans, 1 damaged",
            "status 1",
            "s/f: repaired (…)",
            "1 logged file checked, 0 orphans, 0 damaged",
            "status 0",
            "s/f: the placeholder's text is damaged; --repair brings the bytes back",
            "0 logged files checked, 0 orphans, 1 damaged",
            "status 1",
            "s/f: repaired (the placeholder's text is damaged)",
            "0 logged files checked, 0 orphans, 0 damaged",
            "status 0",
        ],
    );
}

#[test]
fn the_logs_of_a_placeholder_that_was_moved_away_are_freed_if_the_user_says_so() {
    Scratch::new().expect(
        "job 'echo unwanted >s/f'; mv s/f away; shunt check --repair --drop-orphans s; logs; ls s",
        &["orphan … KiB): freed", "0 logged files checked, 0 orphans, 0 damaged"],
    );
}

#[test]
fn the_logs_of_a_placeholder_that_was_overwritten_are_freed() {
    Scratch::new().expect(
        r#"
        job 'echo old >s/f'
        echo new >s/f
        shunt check s; shunt check --repair s; logs; cat s/f
        "#,
        &[
            "orphan …: its file is gone; --repair frees the logs",
            "0 logged files checked, 1 orphan, 0 damaged",
            "orphan …: freed",
            "0 logged files checked, 0 orphans, 0 damaged",
            "new",
        ],
    );
}

#[test]
fn root_on_ext4_tells_a_removed_placeholder_from_a_moved_one() {
    as_root!().expect(
        r#"
        disk ext4 16 disk; cd disk
        job 'echo moved >s/moved; echo removed >s/removed'
        mv s/moved .; rm s/removed
        shunt check --repair s | cut -d ' ' -f 5- | sort
        shunt cat s/recovered-*
        "#,
        &["…0 damaged", "freed", "its placeholder has left the store; …", "moved"],
    );
}

/// As a user, who has no proof that an inode is free.
#[test]
fn what_a_killed_freeing_leaves_is_freed_and_never_recovered_in_part() {
    for host in ["", "one"] {
        for (before, command) in [
            (":", "shunt flatten s/f"),
            (":", "shunt run s -- rm s/f"),
            (":", "shunt run s -- sh -c 'exec 3<s/f; rm s/f'"),
            ("rm s/f", "shunt check --repair --drop-orphans s"),
        ] {
            as_root!().expect(
                &format!(
                    r#"
                    export SHUNT_HOST={host}
                    data part 200; cat part part part >whole; mkdir -m 777 own; cd own
                    append='dd if=../part of=s/f bs=100 oflag=append conv=notrunc status=none'
                    sweep() {{
                        for call in unlinkat renameat ftruncate; do
                            for nth in {{1..30}}; do
                                rm -rf s; for _ in 1 2 3; do job "$1"; done; {before}
                                (strace -fo trace -e "inject=?$call:signal=KILL:when=$nth" {command}; exit) &>said || :
                                grep -q 'killed by SIGKILL' trace || break
                                shunt check --repair s >said; shunt flatten s; logs
                                for file in $(ls s); do cmp ../whole "s/$file"; done
                                echo >>kills
                            done
                        done
                    }}
                    export -f sweep; as 2001 sweep "$append"
                    echo $(($(wc -l <kills) >= 3))
                    "#
                ),
                &["1"],
            );
        }
    }
}

#[test]
fn nothing_is_freed_while_it_is_open_or_part_of_the_store_cannot_be_searched() {
    as_root!().expect(
        r#"
        mkdir -m 777 s; mkfifo -m 666 ready done
        as 2001 job 'exec 3>s/open 4<s/open; echo open >&3; echo >ready; read -r <done; cat <&4' &
        read -r <ready
        rm s/open
        as 2001 shunt check --repair --drop-orphans s
        echo >done; wait $!
        as 2001 job 'mkdir s/closed; echo hidden >s/closed/f; chmod 0 s/closed'
        status as 2001 shunt check --repair --drop-orphans s
        shunt cat s/closed/f
        "#,
        &[
            "orphan …: kept: a program has it open",
            "0 logged files checked, 1 orphan, 0 damaged",
            "open",
            "shunt: …s/closed: Permission denied…",
            "orphan …: kept: part of the store could not be searched",
            "orphan …: kept: part of the store could not be searched",
            "0 logged files checked, 2 orphans, 0 damaged",
            "status 1",
            "hidden",
        ],
    );
}

#[test]
fn a_repair_beside_a_running_job_harms_nothing() {
    Scratch::new().expect(
        r#"
        job 'touch s/log'
        job 'n=0; until [[ -e stop ]]; do
                n=$((n + 1)); echo $n >s/new; mv s/new s/$((n % 7)); echo $n >>s/log; read -r back <s/$((n % 7))
                ((back == n))
            done; echo $n >count' &
        soon test -e s/0
        trap 'touch stop' EXIT
        for _ in {1..100}; do shunt check --repair s >checked || cat checked; done
        touch stop; wait $!
        same <(seq "$(<count)") s/log
        shunt check s
        "#,
        &["8 logged files checked, 0 orphans, 0 damaged"],
    );
}

#[test]
fn it_refuses_what_is_no_store() {
    Scratch::new().expect(
        "mkdir d; status shunt check d; status shunt check missing",
        &["shunt: d is not in a store: …", "status 1", "shunt: missing: No such file or directory…", "status 1"],
    );
}

#[test]
fn logs_stay_while_a_restored_placeholder_reads_them_and_cannot_get_a_copy() {
    as_root!().expect(
        r#"
        disk ext4 16 s; data big 9000; job 'cp big s/f'
        cp s/f saved; rm s/f; touch s/other; cp saved s/f
        shunt check --repair --drop-orphans s &>said || :; same big s/f; grep -c 'orphan.*freed' said || :
        "#,
        &["0"],
    );
}
