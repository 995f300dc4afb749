//! A `union` whose branches fail, fill up, come and go.

pub const DISK: &str = "disk() { mkdir -p $1; mount -t tmpfs -o size=${2:-8m},mode=755 none $1; }
                    lists() { [[ $(ls m | xargs) == \"$1\" ]]; }\n";

#[test]
fn a_dead_branch_leaves_the_others_in_service() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISK} mkdir -p far/d net s/d; touch far/d/lost s/d/kept; shunt mount mirror far net -o cache=none
             shunt mount union net:s m -o category.create=ff,cache=none; ls m/d | xargs
             kill -KILL $(daemon net); soon eval '! stat net &> /dev/null'
             ls m/d; echo new > m/d/new; mkdir m/e; mv m/d/new m/e; cat s/e/new; df m > /dev/null
             umount -l net; shunt mount mirror far net; soon test -e m/d/lost"
        ),
        &["kept lost", "kept", "new"],
    );
}

#[test]
fn a_stalled_branch_is_passed_over_until_it_answers() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISK} mkdir far net; touch far/remote; echo here > s/local; shunt mount mirror far net -o cache=none
             shunt mount union net:s m -o category.create=ff,branch-timeout=1; soon lists 'local remote'
             server=$(daemon net); trap 'kill -CONT $server' EXIT; kill -STOP $server
             soon grep -q '^State:.T' /proc/$server/status
             cat m/local; echo new > m/new; ls s | xargs; df m > /dev/null
             kill -CONT $server; soon lists 'local new remote'; ls far"
        ),
        &["here", "local new", "remote"],
    );
}

/// The first branch, `far`, stalls in the creation of `new` until `$server` is continued.
const STALLED_CREATE: &str = r#"cc -shared -fPIC -x c -o freeze.so - <<'C'
             #include <signal.h>
             #include <string.h>
             #include <sys/syscall.h>
             #include <unistd.h>
             int open64(const char *path, int flags, int mode) {
                 if (flags & 0100 && strstr(path, "new")) raise(SIGSTOP);
                 return syscall(SYS_openat, -100, path, flags, mode);
             }
C
           mkdir far net; LD_PRELOAD=$PWD/freeze.so bindfs -f far net &>/dev/null & server=$!
           trap 'kill -CONT $server' EXIT; soon mountpoint -q net; touch far/remote
           shunt mount union net:s m -o category.create=ff,branch-timeout=1
           echo precious > m/new"#;

#[test]
fn a_file_that_a_stalled_branch_creates_late_hides_nothing() {
    let t = scratch!();
    t.expect(
        &format!(
            "{STALLED_CREATE}; stat -c %Y far > before; sleep 1; kill -CONT $server
             is_undone() {{ [[ $(stat -c %Y far) != $(<before) && ! -e far/new ]]; }}
             soon is_undone; soon test -e m/remote; sleep 1.1; cat m/new"
        ),
        &["precious"],
    );
}

#[test]
fn a_file_that_another_has_made_on_a_stalled_branch_stays() {
    let t = scratch!();
    t.expect(
        &format!("{STALLED_CREATE}; touch far/new; kill -CONT $server; soon test -e m/remote; sleep 1.1; ls far"),
        &["new", "remote"],
    );
}

#[test]
fn a_branch_that_turns_read_only_gets_no_new_files() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISK} disk one; shunt mount union one:s m -o category.create=ff,minfreespace=1K; echo 1 > m/first
             soon mount -o remount,ro one; echo 2 > m/second; mkdir m/d; cat m/first; ls s | xargs; error rm m/first
             mount -o remount,rw one; soon eval 'rm -f m/third; touch m/third; test -e one/third'"
        ),
        &["1", "d second", "Read-only file system"],
    );
}

#[test]
fn disks_come_late_go_and_are_replaced() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISK} mkdir late; shunt mount union late:absent:s m -o category.create=ff,minfreespace=1K 2> /dev/null; lists ''
             disk late; touch late/a; mkdir absent; touch absent/b; soon lists 'a b'; cat m/a
             soon umount late 2> /dev/null; soon lists b
             touch m/c; mkdir m/d; ls -A late | wc -l
             disk late; touch late/e; soon lists 'b c d e'; touch m/f; ls late | xargs"
        ),
        &["0", "e f"],
    );
}

#[test]
fn nothing_is_created_beneath_a_disk_that_has_just_gone() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISK} disk one; shunt mount union one:s m -o category.create=ff,minfreespace=1K; mkdir m/d; touch m/d/a
             umount -l one; touch m/b; mkdir -p m/d; touch m/d/c; ls -A one | wc -l; (cd s; find . -type f | sort | xargs)"
        ),
        &["0", "./b ./d/c"],
    );
}

#[test]
fn a_file_moves_when_its_branch_is_full() {
    let t = scratch!();
    t.expect(
        &format!(
            "{DISK} disk small 1m; disk large 16m; head -c 3M /dev/urandom > data
             shunt mergerfs -o category.create=ff,minfreespace=1K,moveonenospc=true small:large m
             mkdir -m 1777 m/d; ada sh -c 'umask 027; cat data > m/d/f'; cmp data m/d/f; cmp data large/d/f
             stat -c '%u %a' large/d/f large/d; ls small/d | wc -l; shunt unmount m
             shunt mergerfs -o category.create=ff,minfreespace=1K,moveonenospc=false small:large m; error cp data m/g"
        ),
        &["2001 640", "0 1777", "0", "No space left on device"],
    );
}

#[test]
fn a_change_reaches_every_copy_and_a_directory_never_gets_older() {
    let t = scratch!();
    t.expect(
        "mkdir -p s/d b/d; echo one > s/f; echo two > b/f; touch -d 2001-01-01 s/d; touch -d 2002-01-01 b/d
         shunt mount union s=NC:b m -o cache=none
         chmod 600 m/f; chown 5:6 m/f; touch -d @7 m/f; setfattr -n user.k -v v m/f; mv m/f m/g
         stat -c '%a %u %g %Y' s/g b/g; getfattr --only-values -n user.k s/g b/g; echo; rm m/g; find s b -type f | wc -l
         before=$(stat -c %Y m/d); touch m/d/new; (( $(stat -c %Y m/d) > before ))
         before=$(stat -c %Y m/d); mkdir s/d/sub; touch -d 2001-01-01 s/d; rm m/d/new; (( $(stat -c %Y m/d) >= before ))",
        &["600 5 6 7", "600 5 6 7", "vv", "0"],
    );
}

#[test]
fn the_control_file_shows_and_changes_the_pool() {
    let t = scratch!();
    t.sh("mkdir b c; touch s/f b/f c/g; shunt mergerfs -o category.create=ff,minfreespace=1M $PWD/s:$PWD/b m");
    t.python(
        r#"
import errno, os
here, control = os.getcwd(), "m/.mergerfs"
get = lambda path, key: os.getxattr(path, f"user.mergerfs.{key}").decode()
put = lambda key, value: os.setxattr(control, f"user.mergerfs.{key}", value.encode())
assert get(control, "branches") == f"{here}/s=RW:{here}/b=RW" and get(control, "srcmounts") == f"{here}/s:{here}/b"
assert all(os.getxattr(control, key) is not None for key in os.listxattr(control))
assert [get("m/f", key) for key in ("basepath", "relpath", "fullpath")] == [f"{here}/s", "/f", f"{here}/s/f"]
assert get("m/f", "allpaths").split("\0") == [f"{here}/s/f", f"{here}/b/f"]
put("branches", f"+<{here}/c")
assert sorted(os.listdir("m")) == ["f", "g"]
os.mkdir("m/d")
assert os.path.isdir("c/d")
put("srcmounts", f"-{here}/c")
assert os.listdir("m") == ["f"]
put("category.create", "mfs")
assert get(control, "func.mkdir") == "mfs"
try:
    put("category.create", "nonsense")
    assert False
except OSError as error:
    assert error.errno == errno.EINVAL
"#,
    );
}

#[test]
fn a_file_handle_outlives_the_kernels_cache() {
    let t = scratch!();
    t.sh("mkdir -p b s/d; echo text > s/d/f");
    for mount in ["mirror s m", "bind s m", "union b:s m"] {
        t.sh(&format!("shunt mount {mount}"));
        t.python(
            r#"
import ctypes, os, struct
libc = ctypes.CDLL(None, use_errno=True)
def handle(path):
    buffer = ctypes.create_string_buffer(struct.pack("I", 128), 136)
    assert libc.name_to_handle_at(-100, path, buffer, ctypes.byref(ctypes.c_int()), 0) == 0
    return buffer
file, directory, root = handle(b"m/d/f"), handle(b"m/d"), os.open("m", os.O_RDONLY)
os.rename("m/d", "m/e")
# A remount makes the kernel forget this file system's unused names.
assert libc.mount(None, b"m", None, 32, None) == 0
assert os.read(libc.open_by_handle_at(root, file, os.O_RDONLY), 9) == b"text\n"
assert os.readlink(f"/proc/self/fd/{libc.open_by_handle_at(root, directory, os.O_RDONLY)}").endswith("/m/e")
os.rename("m/e", "m/d")
"#,
        );
        t.sh("shunt unmount m");
    }
}

#[test]
fn what_is_mounted_inside_stays_when_the_branches_change() {
    let t = scratch!();
    for cache in ["auto", "exclusive"] {
        t.expect(
            &format!(
                "{DISK} mkdir -p s/inner more; shunt mount union s m -o cache={cache}; disk m/inner; echo here > m/inner/f
                 setfattr -n user.mergerfs.branches -v \"+>$PWD/more\" m/.mergerfs; ls m; cat m/inner/f
                 umount m/inner; shunt unmount m"
            ),
            &["inner", "here"],
        );
    }
}

#[test]
fn a_new_first_branch_hides_names_that_the_kernel_keeps_for_long() {
    let t = scratch!();
    t.expect(
        "mkdir front; echo old > s/f; echo new > front/f; shunt mount union s m -o cache.entry=600; cat m/f
         setfattr -n user.mergerfs.branches -v \"+<$PWD/front\" m/.mergerfs; cat m/f",
        &["old", "new"],
    );
}
