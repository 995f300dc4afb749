use crate::harness::Scratch;

#[test]
fn a_newer_format_is_refused_by_every_command_and_left_as_it_is() {
    Scratch::new().expect(
        r#"
        job 'echo kept >s/f'; echo 2 >s/.shunt/format; mkdir backend; cp -a s before
        for command in 'run s -- true' 'cat s/f' 'info s' 'flatten s' 'compact s' 'check --repair s' 'import-plfs backend s'; do
            if shunt $command >/dev/null 2>errors; then echo "$command worked"; fi
            grep -q 'store format 2 is newer than this shunt reads (1); upgrade shunt' errors
        done
        diff -r before s
        "#,
        &[],
    );
}

#[test]
fn a_store_that_cannot_be_made_is_named_and_the_command_is_not_run() {
    as_root!().expect(
        r#"
        mkdir closed; touch file
        for store in closed closed/new file; do status as 2001 shunt run $store --keep-logs -- echo ran; done
        "#,
        &[
            "shunt: cannot use closed as a store: it cannot be written: Permission denied",
            "status 125",
            "shunt: cannot use closed/new as a store: Permission denied…",
            "status 125",
            "shunt: cannot use file as a store: it is not a directory",
            "status 125",
        ],
    );
}

#[test]
fn a_placeholder_without_its_logs_is_never_read_as_data_and_can_be_removed() {
    Scratch::new().expect(
        r#"
        job 'echo lost >s/f'; rm -r s/.shunt
        refused 'cat s/f'
        status shunt check --repair s
        job 'rm s/f' 2>/dev/null; ls s
        "#,
        &[
            "cat: s/f: Input/output error",
            "shunt: s/f: damaged: the logs are missing: …",
            "status 1",
            "s/f: all bytes are damaged: the logs are missing: …",
            "1 logged file checked, 0 orphans, 1 damaged",
            "status 1",
        ],
    );
}
