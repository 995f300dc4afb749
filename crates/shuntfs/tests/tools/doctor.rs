use crate::harness::Scratch;

#[test]
fn it_tries_a_job_and_leaves_nothing_behind() {
    Scratch::new().expect(
        "mkdir d; shunt doctor d/not-yet >report; grep -E '^[^ ]|are logged|shared mappings, ' report; ls -A d",
        &[
            "This machine: Linux …",
            "`shunt run` in d: …, … free",
            "  yes  a program's files are logged, and read back",
            "  yes  shared mappings, so small writes cost no system call",
            "`shunt mount`, which `shunt run` does not need",
        ],
    );
}

#[test]
fn it_fails_for_a_store_that_does_not_open() {
    Scratch::new().expect(
        "job true; echo 2 >s/.shunt/format; status shunt doctor s | grep -E 'store|^status'",
        &["  no   the store at s opens: …store format 2 is newer than this shunt reads (1); upgrade shunt", "status 1"],
    );
}

#[test]
fn it_says_what_is_missing_and_how_to_get_it() {
    as_root!().expect(
        r#"
        disk tmpfs 8 closed; chmod 755 closed
        status as 2001 shunt doctor closed | grep -E 'can be written|^status'
        mkdir old; truncate -s 16M image; mkfs.ext4 -q -I 128 image >/dev/null 2>&1; mount -o loop image old
        shunt doctor old | grep -E 'run. in |birth'
        mount -t tmpfs tmpfs /dev; mknod -m 666 /dev/null c 1 3
        shunt doctor closed | grep /dev/fuse
        "#,
        &[
            "  no   the directory can be written: Permission denied; logged files there can be read, but not made",
            "status 0",
            "`shunt run` in old: ext4, …",
            "  no   birth times, …; copy logged files under `shunt run`",
            "  no   /dev/fuse: …; load the fuse module, or give a container --device /dev/fuse",
        ],
    );
}
