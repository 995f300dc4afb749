//! The kernel's permissions hold. The store is like /tmp: everybody may create files in it.

const SHARED: &str = r#"
mkdir -m 1777 s
as 2001 job 'echo public >s/public; chmod 666 s/public; echo secret >s/secret; chmod 600 s/secret'
"#;

#[test]
fn a_user_who_has_no_logs_cannot_even_open_anothers_logged_file() {
    as_root!().expect(
        &format!("{SHARED} as 2002 shunt run s -- sh -c 'true <s/public || echo refused' 2>/dev/null"),
        &["refused"],
    );
}

#[test]
fn another_user_gets_eacces_until_the_file_is_flattened() {
    as_root!().expect(
        &format!(
            r#"{SHARED}
            stat -c %a s/.shunt/2001
            for attempt in 'cat s/public' 'echo spoiled >s/public' 'echo spoiled >>s/public' 'truncate -s 0 s/public'; do
                as 2002 refused "$attempt" | grep -v ^shunt: | sed 's/.*: //' | xargs
            done
            status as 2002 shunt cat s/public s/secret
            status as 2002 shunt flatten s/public
            as 2002 job 'echo own >s/own; ls s | xargs'
            as 2001 shunt flatten s
            as 2002 job 'cat s/public; status cat s/secret'
            kind s/own
            "#
        ),
        &[
            "700",
            "Permission denied status 1",
            "Permission denied status 1",
            "Permission denied status 1",
            "Permission denied status 1",
            "shunt: s/public: the logs belong to user 2001, who can share the file with `shunt flatten`",
            "shunt: s/secret: Permission denied",
            "status 1",
            "shunt: s/public: the logs belong to user 2001, …",
            "status 1",
            "own public secret",
            "shunt: 1 file of other users left out",
            "public",
            "cat: s/secret: Permission denied",
            "status 1",
            "logged",
        ],
    );
}

#[test]
fn each_user_checks_and_compacts_their_own_files_and_root_everybodys() {
    as_root!().expect(
        &format!(
            r#"{SHARED}
            as 2002 job 'echo own >s/own'
            as 2002 shunt check --repair s
            as 2002 shunt compact s
            shunt check s
            job 'seq 100000 >>s/secret; sync s/secret'; shunt compact s >/dev/null
            find s/.shunt/2001 ! -user 2001
            as 2001 job 'head -n 2 s/secret | xargs'
            "#
        ),
        &[
            "1 logged file checked, 0 orphans, 2 files of other users left out, 0 damaged",
            "shunt: 2 files of other users left out",
            "compacted 0 of 1 file, …",
            "3 logged files checked, 0 orphans, 0 damaged",
            "secret 1",
        ],
    );
}

#[test]
fn neither_a_files_mode_nor_another_users_directory_stops_its_owner() {
    as_root!().expect(
        &format!(
            r#"{SHARED}
            install -d -m 700 s/lost+found
            as 2001 job 'chmod 0 s/secret; chmod 200 s/public'
            status as 2001 shunt cat s/secret
            cp -a s c; as 2001 shunt check c
            as 2001 shunt flatten c
            stat -c %a c/secret c/public | xargs; cat c/secret c/public; logs c
            "#
        ),
        &[
            "shunt: s/secret: Permission denied",
            "status 1",
            "2 logged files checked, 0 orphans, 1 directory of other users left out, 0 damaged",
            "shunt: 1 directory of other users left out",
            "0 200",
            "secret",
            "public",
        ],
    );
}

#[test]
fn a_forged_placeholder_reaches_only_its_own_owners_logs() {
    as_root!().expect(
        &format!(
            r#"{SHARED}
            as 2002 job 'echo own >s/own'
            install -o 2002 -m 644 s/secret s/forged
            status as 2002 shunt cat s/forged
            status shunt cat s/forged
            sed -E 's|^(shunt 1 ).{{8}}|\1../2001/|' s/secret | install -o 2002 -m 644 /dev/stdin s/path
            status shunt cat s/path
            job 'rm s/forged s/path' 2>/dev/null; shunt cat s/secret
            "#
        ),
        &[
            "shunt: s/forged: damaged: the logs are missing: …",
            "status 1",
            "shunt: s/forged: damaged: the logs are missing: …",
            "status 1",
            "shunt: s/path: damaged: the placeholder's last line is not what Shunt wrote",
            "status 1",
            "secret",
        ],
    );
}

#[test]
fn no_link_under_the_hidden_directory_is_followed() {
    for link in ["2002", "2002/hosts", "2002/hosts/local/files", "2002/hosts/local/files/$id"] {
        as_root!().expect(
            &format!(
                r#"{SHARED}
                as 2002 job true
                install -o 2002 -m 644 s/secret s/forged; id=$(grep -oE '[0-9a-f]{{32}}' s/secret) link={link}
                rm -rf s/.shunt/$link; ln -s $PWD/s/.shunt/${{link/2002/2001}} s/.shunt/$link; chown -h 2002 s/.shunt/$link
                status shunt cat s/forged | grep -v ^shunt:
                status shunt flatten s/forged | grep -v ^shunt:
                job 'rm s/forged' 2>/dev/null; shunt check --repair --drop-orphans s >/dev/null 2>&1 || true
                shunt cat s/secret
                "#
            ),
            &["status 1", "status 1", "secret"],
        );
    }
}

#[test]
fn an_area_that_another_user_made_first_is_refused() {
    as_root!().expect(
        &format!(
            r#"{SHARED}
            as 2001 mkdir -m 777 s/.shunt/2002
            status as 2002 job 'echo secret >s/f'; ls -A s/.shunt/2002
            "#
        ),
        &["shunt: cannot use s as a store: ….shunt/2002 belongs to another user", "status 125"],
    );
}

#[test]
fn a_file_that_changes_hands_is_plain_for_its_new_owner() {
    as_root!().expect(
        &format!("{SHARED}job 'chown 2002 s/secret'; as 2002 cat s/secret; kind s/public"),
        &["secret", "logged"],
    );
}
