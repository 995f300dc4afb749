//! Operations of a `union` that take several steps, one of which fails.

use crate::branches::DISK;

/// `rename FROM TO` prints the outcome, which `mv` would go on from.
const HELPERS: &str = r#"
rename() { error python3 -c 'import os, sys
try: os.rename(*sys.argv[1:])
except OSError as error: sys.exit(error.strerror)' "$@"; }
ext4() { mkdir $1; truncate -s $2 $1.image; mkfs.ext4 -q -m 0 -b 4096 $1.image; mount -o loop $1.image $1; rmdir $1/lost+found; }
all() { grep -r '' "$@" | sort | xargs; }
"#;

#[test]
fn a_rename_happens_in_all_branches_or_in_none() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISK}{HELPERS} for name in a b c; do disk $name; done; shunt mount union a:b:c m -o cache=none
             for layout in 'a/to b/from' 'a/from b/from b/to' 'a/to b/from b/to c/to' 'a/from b/to c/from c/to'; do
                 for fixed in $layout none; do
                     rm -f ?/from ?/to; for file in $layout; do echo $file > $file; done
                     before=$(all a b c) source=$(cat m/from); [[ $fixed == none ]] || chattr +i $fixed
                     case $(rename m/from m/to) in
                     succeeded) [[ $fixed == none && $(ls -A m) == to && $(sort -u [abc]/to | head -1) == $source ]] ;;
                     *) [[ $fixed != none && $(all a b c) == $before ]] ;;
                     esac || echo $layout, $fixed: $(all a b c)
                     chattr -R -i a b c
                 done
             done; ls -A m"
        ),
        &["to"],
    );
}

#[test]
fn a_move_leaves_the_file_alone_that_has_taken_its_name() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISK} disk a 4m; disk b 32m; shunt mount union a:b m -o category.create=ff,minfreespace=1K,moveonenospc=mfs
             exec 3> m/log; mv a/log a/log.1; echo new > a/log
             head -c 6M /dev/zero 2>&1 >&3 | sed 's/.*: //' || :; cat a/log; ls b | wc -l"
        ),
        &["No space left on device", "new", "0"],
    );
}

#[test]
fn a_move_passes_over_a_branch_that_cannot_hold_the_acl() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISK}{HELPERS} disk a 4m; ext4 b 64M; disk c 16m
             shunt mount union a:b:c m -o category.create=ff,minfreespace=1K,moveonenospc=mfs
             touch a/f; chattr +d a/f; setfacl -m $(seq -s, -f u:%g:r 3000 3600) a/f; getfacl -c a/f > acl
             head -c 6M /dev/zero >> m/f; ls [abc]/f; getfacl -c c/f | cmp acl -; lsattr -l c/f | xargs"
        ),
        &["c/f", "c/f No_Dump"],
    );
}

#[test]
fn a_directory_on_a_branch_without_acls_lets_nobody_more_in() {
    let t = scratch!();
    t.expect(
        "mkdir a s/d; mount -t ramfs -o mode=755 none a; touch a/f; chgrp 3000 s/d; chmod 705 s/d
         setfacl -m u:2001:rwx,u:2002:- s/d
         shunt mount union a:s m -o allow_other; mv m/f m/d; stat -c '%a %g' a/d; error team ls m/d",
        &["700 3000", "Permission denied"],
    );
}

#[test]
fn a_daemon_that_is_killed_leaves_no_half_made_directory_in_the_way() {
    let t = scratch!();
    t.expect(
        "mkdir a s/home; echo mine > s/home/f; chown -R 2001:2001 s/home
         options=allow_other,category.create=ff,minfreespace=1K
         strace -fo trace -e inject=fchownat:signal=KILL shunt mount -f union a:s m -o $options &> /dev/null &
         soon mountpoint -q m; ada touch m/home/new 2> /dev/null || echo killed; wait $! || :; umount -l m
         shunt mount union a:s m -o $options; ada cat m/home/f; ada touch m/home/new; ls -A a; stat -c %u a/home",
        &["killed", "mine", "home", "2001"],
    );
}

#[test]
fn close_reports_what_the_source_says_at_its_close() {
    let t = scratch!();
    for mount in ["mirror net m", "bind net m", "union net m -o minfreespace=0", "audit net m -o log=log,fast"] {
        // The inner mount stands for a server, and its own source's `close` fails as NFS's does.
        t.expect(
            &format!(
                "mkdir -p far net; mount -t ramfs none far; shunt mount mirror far net; shunt mount {mount}
                 echo good > m/good; exec 3> m/f; echo bytes >&3
                 strace -fo trace -P $PWD/far/f -e inject=close:error=EDQUOT -p $(daemon net) 2> said & tracer=$!
                 soon grep -q attached said; error cp far/good m/f
                 kill $tracer; wait $tracer || :; exec 3>&-; shunt unmount m; soon shunt unmount net 2> said; umount -l far"
            ),
            &["Disk quota exceeded"],
        );
    }
}

#[test]
fn a_directory_is_made_below_an_append_only_one_and_without_an_attribute_that_does_not_fit() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISK}{HELPERS} ext4 a 16M; disk b; mkdir -p a/p b/p/d; touch a/f; chattr +a a/p
             setfattr -n trusted.large -v $(printf %06000d 0) b/p/d
             shunt mount union a:b m; rename m/f m/p/d/f; ls -A a/p"
        ),
        &["succeeded", "d"],
    );
}
