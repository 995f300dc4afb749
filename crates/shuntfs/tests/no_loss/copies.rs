//! A store at rest can be moved and copied.

use crate::harness::Scratch;

/// Files of one host and of several, a hard link, and writes that a killed job left in their ring.
const BUILD: &str = r#"
data big 300; mkdir plain
write='cd $0; mkdir d; cp ../big d/big; ln d/big link; echo small >small; : >empty; chmod 444 small'
bash -c "$write" plain; shunt run s --keep-logs -- bash -c "$write" s
seq 20 >plain/shared; for host in one two; do SHUNT_HOST=$host job 'seq 20 >s/shared'; done
seq 100 >plain/killed
setsid -fw shunt run s --keep-logs -- bash -c 'exec >s/killed; for n in {1..100}; do echo $n; done; kill -KILL 0' 2>/dev/null || true
compgen -G 's/.shunt/*/hosts/local/live/*.rings' >/dev/null
"#;

#[test]
fn a_copy_opens_whole_and_is_independent_of_its_original() {
    for copy in ["cp -a s c", "mkdir c; tar -C s -c . | tar -C c -x", "rsync -a s/ c/", "rsync -aHS s/ c/"] {
        Scratch::new().expect(
            &format!(
                r#"{BUILD}
                {copy}
                export store=c
                job 'diff -r plain c'
                job 'for f in d/big shared killed; do echo more >>c/$f; cmp c/$f <(cat plain/$f; echo more); done'
                kind c/d/big c/shared c/killed c/small
                shunt check c
                job 'rm -rf c/*'; logs c
                mv s moved; store=moved job 'diff -r plain moved'
                "#
            ),
            &["logged logged logged logged", "5 logged files checked, 0 orphans, 0 damaged"],
        );
    }
}

#[test]
fn a_copy_opens_whole_where_it_cannot_be_written() {
    as_root!().expect(
        &format!(
            r#"{BUILD}
            disk ext4 16 disk; rsync -a s/ disk/c/; rsync -a --chown 2001 s/ disk/theirs/; mount -o remount,ro disk
            store=disk/theirs as 2001 job 'diff -r plain disk/theirs; shunt check disk/theirs >/dev/null'
            for f in d/big link small empty shared killed; do same plain/$f disk/c/$f; done
            export store=disk/c
            job 'diff -r plain disk/c'
            status job 'echo more >>disk/c/link'
            shunt check disk/c
            "#
        ),
        &["…disk/c/link: Read-only file system", "status 1", "6 logged files checked, 0 orphans, 0 damaged"],
    );
}

#[test]
fn another_user_can_unpack_it_and_take_away_all_write_permission() {
    as_root!().expect(
        &format!(
            r#"{BUILD}
            tar -C s -cf archive .; install -d -o 2001 c
            as 2001 tar -C c -xf archive
            export store=c
            as 2001 job 'diff -r plain c; echo more >>c/link; cmp c/link c/d/big; truncate -s -5 c/link'
            as 2001 chmod -R a-w c
            as 2001 job 'diff -r plain c'
            as 2001 shunt check c
            "#
        ),
        &["5 logged files checked, 0 orphans, 0 damaged"],
    );
}

#[test]
fn a_store_with_a_backup_of_itself_inside_is_copied_as_two_stores() {
    Scratch::new().expect(
        r#"
        job 'echo old >s/f'; cp -a s backup; mv backup s; job 'echo new >s/f'
        cp -a s c
        shunt cat c/f c/backup/f; kind c/f c/backup/f; shunt check c
        "#,
        &["new", "old", "logged logged", "2 logged files checked, 0 orphans, 0 damaged"],
    );
}

#[test]
fn backups_that_share_their_logs_by_hard_links_are_independent() {
    for change in ["shunt flatten two", "store=two job 'seq 9 >>two/f'; shunt compact two", "store=two job 'rm two/f'"]
    {
        Scratch::new().sh(&format!(
            r#"
            data big 900; job 'cp big s/f'; cp -a s one; same big one/f
            mkdir two; cp -al one/.shunt two; cp -a one/f two; {change}
            same big one/f; store=one job 'seq 5 >>one/f'; same <(cat big; seq 5) one/f; shunt check one >said
            "#
        ));
    }
}

#[test]
fn a_store_that_is_unpacked_among_logged_files_is_a_store() {
    Scratch::new().sh(r#"
        store=old job 'seq 100000 >old/f'; tar cf old.tar old; job 'tar xf old.tar -C s'
        same <(seq 100000) s/old/f
        "#);
}
