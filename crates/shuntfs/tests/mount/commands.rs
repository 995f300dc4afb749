//! Starting and ending mounts.

use std::os::unix::net::UnixDatagram;

#[test]
fn bad_input_is_refused_by_name_and_mounts_nothing() {
    let t = scratch!();
    t.sh("touch file; echo 'com.app x' > list; mkdir s/inner");
    for (arguments, complaint) in [
        ("mirror s m -o ro,frobnicate", "option `frobnicate` is not supported"),
        ("mirror s m -o force-user=root", "option `force-user` is not supported"),
        ("mirror s m -o cache=always", "option `cache=always`: expected auto, exclusive or none"),
        ("mirror s m -o locks=all", "option `locks=all`: expected mount or source"),
        ("mirror missing m", "missing: No such file"),
        ("mirror file m", "file: Not a directory"),
        ("mirror '' m", "the source is empty"),
        ("mirror s missing", "missing: No such file"),
        ("mirror s file", "Not a directory"),
        ("log s m -o locks=mount", "option `locks=mount` needs `cache=exclusive`"),
        ("log s m -o flatten", "option `flatten` is not supported"),
        ("log file m", "it is not a directory"),
        ("overlay s m", "invalid value 'overlay'"),
        ("bind s m -o read-rate=fast", "option `read-rate=fast`"),
        ("bind s m -o force-user=no-such-user", "there is no `no-such-user`"),
        ("bind s m -o perms=u+q", "option `perms=u+q`"),
        ("bind s m -o map=1/2:1/3", "each id once at most"),
        ("bind s m -o map=1/@2", "expected USER/USER"),
        ("union s m -o symlinkify=true", "option `symlinkify` is not supported"),
        ("union s m -o category.create=best", "option `category.create=best`"),
        ("union s m -o minfreespace=lots", "option `minfreespace=lots`"),
        ("union s=XX m", "branch `s=XX`: expected =RW"),
        ("union 'none*' m", "none*`: no such directory"),
        ("union s:s/inner m", "overlap"),
        ("audit s m", "needs `-o log=FILE`"),
        ("audit s m -o log=no/log", "cannot open the log no/log"),
        ("audit s m -o log=log,ops=open:dance", "option `ops=open:dance`"),
        ("audit s m -o log=log,include=$PWD/m/*", "can never match"),
        ("audit s m -o log=log,include=docs/a", "option `include=docs/a`"),
        ("audit s m -o log=log,uid=2001", "can never match"),
        ("audit s m -o log=log,ops=open,exclude-ops=open", "leave no operation"),
        ("sdcard s m -o packages=list", "list: line 1: expected PACKAGE APP_ID"),
        ("sdcard s m -o mask=9", "option `mask=9`"),
    ] {
        let said = t.sh(&format!("if shunt mount {arguments} 2>&1 || mountpoint -q m; then exit 1; fi"));
        assert!(said.contains(complaint), "{arguments}: {said}");
    }
}

#[test]
fn unmount_waits_for_the_daemon_and_spares_a_busy_mount() {
    let t = scratch!();
    t.expect(
        "shunt mount mirror s m; pid=$(daemon)
         findmnt -no FSTYPE m
         error shunt mount mirror s m | sed 's/.* is/is/'
         exec 3>m/file
         error shunt unmount m | sed 's/.* is/is/'
         echo kept >&3; exec 3>&-
         shunt unmount m/
         ls /proc/$pid/fd 2>/dev/null || true
         cat s/file; ls m
         error shunt unmount m | sed 's/.* is/is/'
         error shunt stats m
         mount -t tmpfs none m
         error shunt unmount m | sed 's/.* is/is/'",
        &[
            "fuse.shunt",
            "is mounted already",
            "is in use; close its files, or use --force",
            "kept",
            "is not mounted",
            "m is not a Shunt mount",
            "is not a Shunt mount, but tmpfs",
        ],
    );
}

#[test]
fn sigterm_unmounts_even_a_busy_mount() {
    let t = scratch!();
    t.expect(
        "shunt mount -f mirror s m & pid=$!
         soon mountpoint -q m
         exec 3>m/file; echo kept >&3
         kill -TERM $pid; wait $pid
         findmnt m || cat s/file",
        &["kept"],
    );
}

#[test]
fn a_dead_mount_is_recognised_and_cleared() {
    let t = scratch!();
    t.expect(
        r#"mkdir 'a b'; shunt mount mirror s 'a b'
           exec 3>'a b/file'; kill -KILL $(daemon 'a b')
           dead() { ! shunt stats 'a b' &>/dev/null; }; soon dead
           error shunt mount mirror s 'a b' | sed 's/.* is/is/'
           shunt unmount 'a b' 2>&1 | sed 's/.* is/is/'
           shunt mount mirror s 'a b'; ls 'a b'"#,
        &["is a dead mount; `shunt unmount` clears it", "is dead; clearing the mount", "file"],
    );
}

#[test]
fn force_ends_a_mount_whose_daemon_is_stopped() {
    let t = scratch!();
    t.expect(
        "shunt mount mirror s m; pid=$(daemon); kill -STOP $pid
         shunt unmount --force m; kill -CONT $pid
         findmnt m || echo gone",
        &["gone"],
    );
}

#[test]
fn the_daemon_keeps_none_of_its_starters_locks_or_pipes() {
    let t = scratch!();
    t.sh("flock lock shunt mount mirror s m 2>&1 | cat; flock -n lock true");
}

#[test]
fn fstab_lines_mount_through_either_helper() {
    let t = scratch!();
    t.expect(
        r#"mkdir b; touch s/one b/two
           echo "union:$PWD/s:$PWD/b=RO $PWD/m fuse.shunt defaults,nofail,x-systemd.after=x,category.create=ff 0 0" > fstab
           # mount(8) runs its helpers without our PATH, so `shunt` is put on the usual one.
           unshare --mount bash -euc '
               mount -t tmpfs none /usr/local/bin; ln -s "$0" /usr/local/bin/shunt
               mount -T fstab -a; ls m
               mount -T fstab -a; grep -c "$PWD/m " /proc/self/mounts
               umount m
               mount -t fuse.shunt "$PWD/s" m -o kind=bind,force-user=7; stat -c %u m/one
               umount m' "$(command -v shunt)"
           ln -s "$(command -v shunt)" mount.fuse.shunt
           ./mount.fuse.shunt "$PWD/s" m -o ro; error touch m/three"#,
        &["one", "two", "1", "7", "Read-only file system"],
    );
}

#[test]
fn systemd_is_told_when_the_mount_answers() {
    let t = scratch!();
    let socket = UnixDatagram::bind(t.path("notify")).unwrap();
    t.sh("NOTIFY_SOCKET=$PWD/notify shunt mount mirror s m");
    socket.set_nonblocking(true).unwrap();
    let mut message = [0; 16];
    let length = socket.recv(&mut message).unwrap();
    assert_eq!(&message[..length], b"READY=1");
}

#[test]
fn an_ordinary_user_mounts_through_fusermount3() {
    let t = scratch!();
    // Some systems keep /dev/fuse from users, so this namespace gets a node of its own.
    t.expect(
        r#"cp "$(command -v shunt)" .; chown nobody s m; mkdir nodes
           unshare --mount bash -euc '
               mount -t tmpfs -o dev none nodes; mknod -m 666 nodes/fuse c 10 229; mount --bind nodes/fuse /dev/fuse
               setpriv --reuid nobody --regid nogroup --clear-groups bash -euc "$0"' '
               ./shunt mount mirror s m
               trap "./shunt unmount --force m 2>/dev/null || true" EXIT
               mkdir m/d; echo hello > m/d/f; mv m/d m/e; cat m/e/f s/e/f
               ./shunt stats m | grep -c passthrough || true
               chmod 0 m/e; cat m/e/f 2>&1 || true
               (cd m; ../shunt unmount . 2>&1 | grep -o "in use" || true)
               ./shunt unmount m; ls m
               ./shunt mount bind s m -o map=1/2 2>&1 || true'"#,
        &["hello", "hello", "0", "cat: m/e/f: Permission denied", "in use", "shunt: option `map` needs root"],
    );
}
