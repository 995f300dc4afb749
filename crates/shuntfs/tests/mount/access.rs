//! Under `allow_other`, nobody gains what the lower files deny. Changes are made behind a mount
//! that caches for ever, so that the kernel's own check is as wrong as it can be.

const DENIED: &str = "Permission denied";
const KINDS: [&str; 5] = ["log", "mirror", "bind -o chmod-filter=o-w", "union", "audit -o log=log"];

#[test]
fn a_link_or_directory_swapped_in_leads_nowhere() {
    for kind in KINDS {
        let t = scratch!();
        t.expect(
            &format!(
                "mkdir -m 700 private s/private; mkdir -m 777 private/open s/private/open s/d s/e
                 echo secret | tee private/open/f > s/private/open/f; chmod 666 private/open/f s/private/open/f
                 echo mine | ada tee s/d/f s/e/f > /dev/null; echo mine > s/f; chmod 666 s/f
                 shunt mount {kind} s m -o allow_other,cache=exclusive; ada cat m/f m/d/f m/e/f > /dev/null; sleep 1.1
                 rm -r s/f s/d s/e; ln -s $PWD/private/open/f s/f; ln -s $PWD/private/open s/d; ln -s private/open s/e
                 for path in f d/f e/f; do error ada cat m/$path; error ada truncate -s 0 m/$path; done |
                    sed 's/^Not a directory$/Permission denied/' # A union gives either refusal.
                 ada mkdir m/d/new m/e/new 2>/dev/null || true
                 cat private/open/* s/private/open/*"
            ),
            &[DENIED, DENIED, DENIED, DENIED, DENIED, DENIED, "secret", "secret"],
        );
    }
}

#[test]
fn the_lower_file_has_the_last_word() {
    for kind in KINDS {
        let t = scratch!();
        t.expect(
            &format!(
                "mkdir -m 777 s/d; echo secret > s/f; touch s/d/f; chown 2001 s/f
                 shunt mount {kind} s m -o allow_other,cache=exclusive; ada stat m/f m/d/f > /dev/null; ada test ! -e m/g
                 chown 0 s/f; chmod 600 s/f; chmod 755 s/d
                 error ada cat m/f; error ada chmod 644 m/f; error ada setfattr -n user.a m/f
                 error ada touch m/d/new; error ada rm -f m/d/f"
            ),
            &[DENIED, "Operation not permitted", DENIED, DENIED, DENIED],
        );
    }
}

#[test]
fn a_create_that_finds_a_file_is_checked_against_that_file() {
    for kind in ["log", "mirror", "bind -o create-for-user=0", "union"] {
        let t = scratch!();
        t.expect(
            &format!(
                "chmod 777 s; shunt mount {kind} s m -o allow_other; ada test ! -e m/f
                 echo precious > s/f; error ada sh -c ': > m/f'; cat s/f"
            ),
            &[DENIED, "precious"],
        );
    }
}

#[test]
fn supplementary_groups_grant_and_deny() {
    for kind in KINDS {
        let t = scratch!();
        t.expect(
            &format!(
                "mkdir -m 2770 s/shared; echo ours > s/ours; echo theirs > s/theirs; echo root > s/roots
                 chgrp 3000 s/shared s/ours s/theirs; chmod 640 s/ours s/roots
                 setpriv --groups 0,3000 shunt mount {kind} s m -o allow_other,cache=exclusive
                 team cat m/ours m/theirs m/../s/ours; error bob cat m/ours
                 team touch m/shared/new; stat -c %u:%g s/shared/new; error bob touch m/shared/other
                 chmod 604 s/theirs; error team cat m/theirs
                 chmod 644 m/roots; stat m/roots > /dev/null; chmod 640 s/roots; error bob cat m/roots"
            ),
            &["ours", "theirs", "ours", DENIED, "2002:3000", DENIED, DENIED, DENIED],
        );
    }
}

#[test]
fn acls_grant_and_deny() {
    let t = scratch!();
    t.expect(
        "mkdir s/d; echo open > s/d/f; echo granted > s/g; chmod 600 s/g; setfacl -m u:2001:r s/g; setfacl -m u:2002:- s/d
         shunt mount mirror s m -o allow_other
         ada cat m/g m/d/f; error bob cat m/g; error bob cat m/d/f",
        &["granted", "open", DENIED, DENIED],
    );
}

#[test]
fn the_roots_acl_is_heeded_as_soon_as_it_changes() {
    for kind in ["mirror", "union"] {
        let t = scratch!();
        t.expect(
            &format!(
                "touch s/f; shunt mount {kind} s m -o allow_other; ada stat -c %s m/f
                 setfacl -m u:2001:- m; error ada stat m/f; setfacl -b m; ada stat -c %s m/f
                 setfacl -m u:2001:- s; soon ada test ! -e m/f; setfacl -b s; soon ada test -e m/f"
            ),
            &["0", DENIED, "0"],
        );
    }
}

#[test]
fn a_union_without_acls_asks_for_none_and_still_heeds_their_refusals() {
    let t = scratch!();
    t.expect(
        "mkdir s/d; echo open | tee s/f > s/d/f; setfacl -m u:2002:- s/f s/d
         shunt mount union s m -o allow_other,posix_acl=false
         ada cat m/f m/d/f; error bob cat m/f; error bob cat m/d/f; shunt stats m | grep -c getxattr || true",
        &["open", "open", DENIED, DENIED, "0"],
    );
}

#[test]
fn an_acl_keeps_a_group_out_of_what_all_others_may_read() {
    for kind in KINDS {
        let t = scratch!();
        t.expect(
            &format!(
                "echo open > s/f; shunt mount {kind} s m -o allow_other,cache=exclusive
                 team cat m/f; setfacl -m g:3000:- s/f; bob cat m/f; error team cat m/f"
            ),
            &["open", "open", DENIED],
        );
    }
}

#[test]
fn an_owners_groups_count_where_the_kernel_counts_them() {
    let work = "
        make() { $1 python3 -c 'import os, sys; os.open(sys.argv[1], os.O_CREAT, 0o2755)' $2; }
        make bob own/a; make team own/b; bob touch own/c own/d; bob chmod 2755 own/c; team chmod 2755 own/d
        stat -c %a $source/own/[a-d] | xargs
        error bob mv own/teams other; team mv own/teams other; ls other
        bob chmod 500 other; error bob touch other/new; error bob rmdir other/teams";
    for kind in KINDS {
        let t = scratch!();
        t.expect(
            &format!(
                "install -d -o 2002 -g 3000 -m 2755 s/own s/other; install -d -g 3000 -m 775 s/own/teams; source=$PWD/s
                 setpriv --groups 0,3000 shunt mount {kind} s m -o allow_other; cd m; {work}"
            ),
            &["755 2755 755 2755", DENIED, "teams", DENIED, DENIED],
        );
    }
}

#[test]
fn changing_a_set_id_program_takes_its_powers() {
    let kinds = ["log", "mirror", "mirror -o nopassthrough", "mirror -o direct_io", "bind -o perms=a+r", "union"];
    for (kind, without) in kinds.map(|kind| (kind, "")).into_iter().chain([("mirror", "all")]) {
        let t = scratch!();
        t.expect(
            &format!(
                "for f in write open-truncate truncate allocate by-root untouched; do echo x > s/$f; chmod 6777 s/$f; done
                 echo x > s/capable; chmod 777 s/capable; setcap cap_net_raw+p s/capable
                 SHUNT_FUSE_WITHOUT={without} shunt mount {kind} s m -o allow_other,suid
                 ada sh -ec 'echo y >> m/write; : > m/open-truncate; truncate -s 1 m/truncate; fallocate -l 9 m/allocate; echo y >> m/capable'
                 echo y >> m/by-root; ada chmod u-s m/untouched 2>/dev/null || ada chown : m/untouched 2>/dev/null || true
                 for side in s m; do (cd $side; stat -c %a write open-truncate truncate allocate by-root untouched | xargs); done
                 getcap s/capable"
            ),
            &["777 777 777 777 6777 6777"; 2],
        );
    }
}

#[test]
fn a_set_id_bit_set_while_the_file_is_open_does_not_survive_a_write() {
    for options in ["cache=exclusive", "cache=exclusive,nopassthrough", "cache=exclusive,direct_io"] {
        let t = scratch!();
        t.expect(
            &format!(
                "install -m 777 /dev/null s/f; shunt mount mirror s m -o allow_other,{options}
                 exec 3>> m/f; ada sh -c 'echo x >&3'; chmod 4777 s/f; ada sh -c 'echo y >&3'; stat -c %a s/f"
            ),
            &["777"],
        );
    }
}

#[test]
fn set_id_programs_are_inert_by_default_and_cannot_be_made_for_others() {
    let t = scratch!();
    t.expect(
        "install -m 4711 /usr/bin/id s/id; shunt mount mirror s m -o allow_other
         ada m/id -u; error ada cat m/id; shunt unmount m
         shunt mount bind s m -o allow_other,map=0/2001:@0/@2001
         ada cp /usr/bin/id m/mine; ada chmod 6755 m/mine
         ada python3 -c 'import os; os.open(\"m/made\", os.O_CREAT, 0o6755)'
         stat -c '%u %a' s/mine s/made",
        &["2001", DENIED, "0 755", "0 755"],
    );
}

#[test]
fn a_private_directory_stays_private_when_joined_with_a_public_one() {
    let t = scratch!();
    t.expect(
        "mkdir -p s/d/inner b/d/inner; chmod 700 b/d
         echo public > s/d/inner/public; echo secret | tee b/d/secret > b/d/inner/secret
         shunt mount union s:b m -o allow_other,cache=exclusive; ls -lR m > /dev/null; cat m/d/secret m/d/inner/secret
         ada cat m/d/inner/public; error ada cat m/d/secret; error ada cat m/d/inner/secret; ada ls m/d; ada ls m/d/inner",
        &["secret", "secret", "public", DENIED, DENIED, "inner", "public"],
    );
}

#[test]
fn an_acl_in_one_branch_says_nothing_of_another() {
    let t = scratch!();
    t.expect(
        "mkdir -p {s,b}/{denies,grants}; for d in denies grants; do echo first > s/$d/first; echo second > b/$d/second; done
         setfacl -m u:2001:- b/denies; chmod 750 {s,b}/grants; setfacl -m u:2001:rx s/grants
         shunt mount union s:b m -o allow_other; ls -lR m > /dev/null
         for d in denies grants; do ada cat m/$d/first; error ada cat m/$d/second; done",
        &["first", DENIED, "first", DENIED],
    );
}

#[test]
fn without_allow_other_nobody_else_enters() {
    let t = scratch!();
    t.expect("touch s/f; shunt mount mirror s m; cat m/f; error ada cat m/f", &[DENIED]);
}

#[test]
fn a_callers_capabilities_hold() {
    for kind in KINDS.into_iter().chain(["bind -o mirror=2004"]) {
        let t = scratch!();
        t.expect(
            &format!(
                "mkdir -m 700 s/d; echo secret > s/d/f; chmod 600 s/d/f; chown -R 2002:2002 s/d; shunt mount {kind} s m -o allow_other
                 with() {{ ada --inh-caps $1 --ambient-caps \"$@\"; }}
                 with +dac_read_search sh -c 'ls m/d; cat m/d/f'; error with +dac_read_search touch m/d/new
                 with +dac_override mkdir m/d/new; with +chown,+fowner,+dac_override sh -c 'chown 2003 m/d/f; chmod 640 m/d/f'
                 stat -c '%u %a' s/d/f s/d/new
                 for call in 'cat m/d/f' 'chown 0 m/d' 'chmod 777 m/d'; do error setpriv --bounding-set -all $call; done"
            ),
            &["f", "secret", DENIED, "2003 640", "2001 755", DENIED, "Operation not permitted", "Operation not permitted"],
        );
    }
}

#[test]
fn a_containers_root_has_its_way_with_the_files_of_its_own_users_alone() {
    for kind in KINDS {
        let t = scratch!();
        t.expect(
            &format!(
                "mkdir s/own; echo secret > s/f; chown 100000:100000 s/own s/f; mkfifo -m 666 ready go
                 shunt mount {kind} s m -o allow_other,cache=exclusive; stat m/f > /dev/null; chown 0:0 s/f; chmod 600 s/f
                 unshare --user --keep-caps bash -c 'echo > ready; read < go; exec setpriv --reuid 0 --regid 0 --clear-groups sh -c \"
                    mkdir m/own/d; chown 9:9 m/own/d; chmod 700 m/own/d; touch m/own/d/f; cat m/f 2>&1\"' &
                 read < ready; for map in uid gid; do echo 0 100000 65536 > /proc/$!/${{map}}_map; done; echo > go; wait $! || :
                 stat -c '%u %a' s/own/d s/own/d/f"
            ),
            &["cat: m/f: Permission denied", "100009 700", "100000 644"],
        );
    }
}

#[test]
fn a_caller_outside_the_daemons_pid_namespace_keeps_its_groups() {
    for kind in KINDS {
        let t = scratch!();
        t.expect(
            &format!(
                "mkdir -m 770 s/d; echo ours > s/d/f; chmod 660 s/d/f; chgrp -R 3000 s/d
                 unshare -pf shunt mount -f {kind} s m -o allow_other &> /dev/null & soon mountpoint -q m
                 team sh -c 'cat m/d/f; touch m/d/new; ls m/d'; error bob cat m/d/f; umount m; wait"
            ),
            &["ours", "f", "new", DENIED],
        );
    }
}

#[test]
fn such_a_caller_changes_no_hidden_copy_that_is_closed_to_it() {
    scratch!().expect(
        r#"mkdir -p a/d b/d; for branch in a b; do echo secret | tee $branch/{cut,taken} > $branch/d/removed; done
        chmod 600 b/{cut,taken}; chown -R $(ada id -u) a
        unshare -pf shunt mount -f union a:b m -o allow_other &> /dev/null & soon mountpoint -q m
        ada /usr/bin/python3 -c 'import os; os.truncate("m/cut", 0); os.chown("m/taken", os.getuid(), -1)'
        ada rm m/d/removed 2> /dev/null || true; umount m; wait; stat -c %s a/cut; stat -c '%u %s' b/{cut,taken,d/removed}"#,
        &["0", "0 7", "0 7", "0 7"],
    );
}

#[test]
fn a_program_runs_by_the_mode_and_the_flags_that_the_mount_shows() {
    let t = scratch!();
    t.expect(
        "install -m 644 /bin/echo s/echo
         for kind in 'bind -o perms=a+x' 'union -o umask=002'; do shunt mount $kind s m -o allow_other; m/echo root; ada m/echo ada; umount m; done
         mount -t tmpfs -o noexec,mode=755 none s; cp /bin/echo s
         shunt mount mirror s m -o allow_other; ada m/echo exec; umount m
         shunt mount mirror s m -o allow_other,noexec; error ada m/echo",
        &["root", "ada", "root", "ada", "exec", DENIED],
    );
}
