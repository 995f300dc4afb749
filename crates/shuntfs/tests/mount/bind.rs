//! `bind`, with bindfs itself as the reference.

/// Looks at a tree, changes it as three users, and looks at what became of the source.
const SESSION: &str = r#"
mkdir s; cd s; chmod 777 .; mkdir -m 750 dir; mkdir -m 2777 group-dir; chgrp 3000 group-dir
for mode in 600 640 755 444; do install -m $mode -o 2001 -g 2001 /dev/null file-$mode; done; touch dir/roots; ln dir/roots hard; cd ..
$MOUNT
show() { "$@" -printf '%P %U:%G %m %n\n' 2>/dev/null | sort || true; }
for user in env ada bob; do show $user find m; done
for user in env ada bob; do
    error $user cat m/file-600; error $user touch m/new-$user; error $user mkdir m/dir-$user
    error $user touch m/group-dir/$user; error $user chmod 771 m/new-$user; error $user chmod 744 m/file-640
    error $user setfattr -n user.note m/file-755
done
error chown 2002 m/file-444; error chgrp 2002 m/file-444; error mv m/hard m/moved; error rm m/file-600
umount m; show find s; rm -r s
"#;

#[test]
fn each_option_does_what_it_does_in_bindfs() {
    let t = scratch!();
    if t.command("bindfs").arg("--version").output().is_err() {
        return crate::harness::skip("bindfs");
    }
    t.sh("rmdir s");
    for options in [
        "rw",
        "force-user=daemon,force-group=daemon",
        "force-user=2002,perms=0600:u+D",
        "perms=og-x:og+rD:u=rwX:g+rw",
        "perms=g=u:o=g:af-x:ad+x",
        "map=2001/2002:0/2001:@3000/@2002",
        "mirror=2002",
        "mirror-only=2001",
        "create-for-user=daemon,create-for-group=daemon",
        "create-as-mounter",
        "create-with-perms=g+w:o-rwx:uf-w",
        "chown-ignore,chgrp-deny,chmod-ignore",
        "chown-deny,chgrp-ignore,chmod-deny",
        "chmod-deny,chmod-allow-x",
        "chmod-ignore,chmod-allow-x",
        "chmod-filter=o-rwx:g+w",
        "delete-deny,rename-deny",
        "xattr-ro",
        "xattr-none",
    ] {
        // Without its caches, which would show it one user's view of another's.
        let theirs = t.sh(&format!("MOUNT='bindfs s m -o attr_timeout=0,entry_timeout=0,{options}'{SESSION}"));
        let ours = t.sh(&format!("MOUNT='shunt mount bind s m -o allow_other,{options}'{SESSION}"));
        let differing: Vec<_> = ours.lines().zip(theirs.lines()).enumerate().filter(|(_, (a, b))| a != b).collect();
        assert!(ours == theirs, "{options}: {differing:?}");
    }
}

#[test]
fn offsets_shift_ids_both_ways() {
    let t = scratch!();
    t.expect(
        "chmod 777 s; touch s/f; shunt mount bind s m -o allow_other,uid-offset=2000,gid-offset=1000,hide-hard-links
         ln m/f m/g; stat -c '%u:%g %h' m/f; ada touch m/new; chown 2005 m/f; stat -c %u:%g s/new s/f; error chown 5 m/f",
        &["2000:1000 1", "1:1001", "5:0", "Operation not permitted"],
    );
}

#[test]
fn members_of_a_mirrored_group_own_everything() {
    let t = scratch!();
    t.expect(
        "install -m 600 /dev/null s/f; shunt mount bind s m -o allow_other,mirror=@3000
         team stat -c %u m/f; bob stat -c %u m/f; team cat m/f; error bob cat m/f",
        &["2002", "0", "Permission denied"],
    );
}
