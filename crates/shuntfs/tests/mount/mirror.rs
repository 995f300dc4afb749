//! The mirror: what it shows, what it holds, and what survives it.

#[test]
fn many_files_and_deep_paths_need_few_descriptors() {
    let t = scratch!();
    t.python(
        "import os
for d in range(2000):
    os.mkdir(f's/{d}')
    for f in range(5): open(f's/{d}/{f}', 'w').write('x')",
    );
    t.expect(
        "(ulimit -n 1024; shunt mount mirror s m -o cache=exclusive)
         find m -type f -size 1 -exec cat {} + | wc -c
         name=$(printf 'n%.0s' {1..200})
         (cd m; for _ in {1..30}; do mkdir $name; cd $name; done; sleep 1.1; echo deep > file; cat file)
         rm -r m/*; ls s
         pid=$(daemon); idle() { (($(ls /proc/$pid/fd | wc -l) < 20)); }; soon idle",
        &["10000", "deep"],
    );
}

#[test]
fn a_change_behind_the_mount_shows_within_a_second() {
    for kind in ["mirror", "mirror -o nopassthrough", "bind -o force-user=7", "union", "sdcard"] {
        let t = scratch!();
        t.expect(
            &format!(
                "mkdir s/d; echo old > s/d/same-size; echo old > s/d/grows; echo old > s/d/replaced; touch s/d/goes; ln -s old s/d/link
                 shunt mount {kind} s m
                 look() {{ ls m/d | xargs; cat m/d/{{same-size,grows,replaced}}; stat -c %s m/d/grows; readlink m/d/link; test -e m/d/new || echo missing; }}
                 look >/dev/null; look >/dev/null
                 echo new 1<> s/d/same-size; echo more >> s/d/grows; echo other > s/x; mv s/x s/d/replaced
                 rm s/d/link; ln -s new s/d/link; rm s/d/goes; touch s/d/new
                 sleep 1; look"
            ),
            &["grows link new replaced same-size", "new", "old", "more", "other", "9", "new"],
        );
    }
}

#[test]
fn without_a_cache_it_shows_at_once() {
    let t = scratch!();
    t.expect(
        "shunt mount mirror s m -o cache=none
         for i in {1..20}; do
             test ! -e m/f; mkdir s/f; test -d m/f; rmdir s/f; echo $i > s/f; test $(< m/f) = $i; rm s/f
         done; ls m",
        &[],
    );
}

#[test]
fn a_file_replaced_over_and_over_can_always_be_read() {
    for side in ["m", "s"] {
        let t = scratch!();
        t.sh("echo whole > s/f; shunt mount mirror s m");
        t.python(&format!(
            "import os
if (writer := os.fork()) == 0:
    for _ in range(3000):
        open('{side}/new', 'w').write('whole\\n'); os.rename('{side}/new', '{side}/f')
    os._exit(0)
while os.waitpid(writer, os.WNOHANG)[0] == 0:
    assert open('m/f').read() == 'whole\\n'"
        ));
    }
}

#[test]
fn inodes_outlive_their_names() {
    let t = scratch!();
    t.sh("shunt mount mirror s m");
    t.python(
        "import os, time
os.chdir('m')
f = os.open('f', os.O_RDWR | os.O_CREAT); os.write(f, b'kept'); os.link('f', 'g')
assert os.stat('g').st_ino == os.stat('../s/f').st_ino
named = os.open('g', os.O_PATH); os.mkfifo('p'); fifo = os.open('p', os.O_RDWR)
os.mkdir('d'); directory = os.open('d', os.O_PATH)
for name in 'gfp': os.unlink(name)
os.rmdir('d'); time.sleep(1.1)
os.fchmod(f, 0o600); os.fchmod(fifo, 0o600); os.close(f)
assert [os.fstat(x).st_nlink for x in (named, fifo, directory)] == [0, 0, 0]
assert open(f'/proc/self/fd/{named}').read() == 'kept' and os.listdir('../s') == []

unnamed = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.write(unnamed, b'late')
os.link(str(unnamed), 'late', src_dir_fd=os.open('/proc/self/fd', os.O_PATH))
assert open('late').read() == 'late'",
    );
}

#[test]
fn a_refused_truncation_changes_nothing() {
    for kind in ["mirror", "union", "log"] {
        let t = scratch!();
        t.sh(&format!("shunt mount {kind} s m; cp /bin/cat m/running"));
        t.python(
            "import errno, os, subprocess
with subprocess.Popen('m/running', stdin=subprocess.PIPE):
    try: os.open('m/running', os.O_RDONLY | os.O_TRUNC); assert False
    except OSError as error: assert error.errno == errno.ETXTBSY",
        );
        t.sh("cmp /bin/cat m/running");
    }
}

#[test]
fn work_inside_a_directory_goes_on_while_it_is_renamed() {
    for kind in ["mirror", "union"] {
        let t = scratch!();
        t.sh(&format!("mkdir -p s/a/inner; shunt mount {kind} s m -o cache=none"));
        t.python(
            "import os
inner = os.open('m/a/inner', os.O_PATH)
if (mover := os.fork()) == 0:
    for _ in range(1000): os.rename('m/a', 'm/b'); os.rename('m/b', 'm/a')
    os._exit(0)
while os.waitpid(mover, os.WNOHANG)[0] == 0:
    os.close(os.open('f', os.O_CREAT | os.O_EXCL, dir_fd=inner)); os.path.exists('m/a/inner'); os.unlink('f', dir_fd=inner)",
        );
    }
}

#[test]
fn the_mount_may_cover_its_source_or_lie_inside_it() {
    let t = scratch!();
    t.expect(
        "mkdir s/inside s/other; touch s/inside/covered
         mount -t tmpfs none s/other; touch s/other/file
         shunt mount mirror s s/inside; (cd s/inside; find . | sort | xargs; find . -printf '%i\n' | sort | uniq -d); shunt unmount s/inside
         umount s/other
         shunt mount bind s s -o force-user=7; touch s/new; stat -c %u s/new; shunt unmount s; stat -c %u s/new",
        &[". ./inside ./inside/covered ./other ./other/file", "7", "0"],
    );
}

#[test]
fn extended_attributes_acls_holes_and_old_times_are_the_sources() {
    let t = scratch!();
    t.expect(
        "shunt mount mirror s m; touch m/f; mkdir m/d
         setfattr -n user.big -v $(printf 'x%.0s' {1..2000}) m/f; getfattr --only-values -n user.big m/f | wc -c
         setfattr -x user.big m/f; error getfattr -n user.big m/f
         setfacl -m u:2001:rwx m/f; stat -c %a m/f
         setfacl -d -m o::rwx m/d; (umask 077; touch m/d/inherits m/masked); stat -c %a s/d/inherits s/masked
         touch -d @-1.5 m/f; stat -c %.1Y m/f s/f
         dd if=/dev/urandom of=m/sparse bs=4k seek=999 count=1 status=none; cp m/sparse m/copy; cmp s/sparse s/copy; stat -c %b m/copy",
        &["2000", "No such attribute", "674", "646", "600", "-1.5", "-1.5", "8"],
    );
}

#[test]
fn killing_the_daemon_under_load_hangs_nobody_and_loses_no_accepted_write() {
    let kinds = ["mirror", "mirror -o nopassthrough", "mirror -o direct_io", "union", "log", "log -o cache=exclusive"];
    for kind in kinds {
        let t = scratch!();
        t.sh(&format!("shunt mount {kind} s m"));
        t.python(&format!(
            "import os, threading, time
accepted = [0] * 8
def record(n): return b'%15d\\n' % n
def write(me):
    try:
        while True:
            f = os.open(f'm/{{me}}', os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            for _ in range(20):
                assert os.write(f, record(accepted[me])) == 16; accepted[me] += 1
            os.close(f)
    except OSError: pass
writers = [threading.Thread(target=write, args=[me]) for me in range(8)]
for writer in writers: writer.start()
while min(accepted) < 200: time.sleep(0.01)
os.kill({}, 9)
for writer in writers: writer.join()
assert os.system('shunt unmount m && shunt mount {kind} s m') == 0
for me, count in enumerate(accepted):
    assert open(f'm/{{me}}', 'rb').read().startswith(b''.join(map(record, range(count))))",
            t.status()["pid"]
        ));
        t.sh("shunt unmount m");
    }
}

#[test]
fn an_idle_mount_uses_no_processor() {
    let t = scratch!();
    t.sh("shunt mount mirror s m; mkdir m/d; touch m/d/f; pid=$(daemon)
         switches() { cat /proc/$pid/task/*/status | grep ctxt_switches | cksum; cut -d' ' -f14,15 /proc/$pid/stat; }
         still() { before=$(switches); sleep 0.7; [[ $before == $(switches) ]]; }; soon still");
}

#[test]
fn a_write_through_a_mapping_shows_in_the_times_at_once() {
    for kind in ["mirror", "mirror -o cache=exclusive", "union"] {
        let t = scratch!();
        t.sh(&format!("touch s/old; shunt mount {kind} s m"));
        t.python(
            "import mmap, os
for name in 'm/old', 'm/new':
    fd = os.open(name, os.O_RDWR | os.O_CREAT); os.ftruncate(fd, 4096); os.utime(fd, (7, 7))
    for _ in range(2):
        view = mmap.mmap(fd, 0); os.close(fd)
        assert [os.stat(each.path).st_mtime for each in os.scandir('m') if each.path == name] == [7]
        view[0] = 1; view.close()
        assert os.stat(name).st_mtime > 7
        os.utime(name, (7, 7)); os.stat(name); fd = os.open(name, os.O_RDWR)",
        );
    }
}

#[test]
fn flags_that_fcntl_takes_away_stop_applying() {
    for kind in ["mirror", "bind -o perms=a+r", "union"] {
        let t = scratch!();
        t.sh(&format!(
            "shunt mount {kind} s m; head -c 8193 /dev/urandom >odd
            dd if=odd of=m/odd bs=4096 oflag=direct status=none; cmp odd s/odd"
        ));
        t.python(
            "import fcntl, os
for access in os.O_WRONLY, os.O_RDWR:
    fd = os.open('m/f', access | os.O_CREAT | os.O_TRUNC | os.O_APPEND); reader = os.open('m/f', os.O_RDONLY)
    os.write(fd, b'abc'); fcntl.fcntl(fd, fcntl.F_SETFL, 0); os.pwrite(fd, b'X', 0)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND); os.pwrite(fd, b'Y', 0)
    assert os.read(reader, 9) == b'XbcY'
    os.close(fd); os.close(reader)",
        );
    }
}

/// The limit on the rate holds the second write up, while its page is faulted in.
#[test]
fn a_mapped_page_does_not_undo_a_direct_write_beside_it() {
    let t = scratch!();
    t.sh("truncate -s 4096 s/f; shunt mount bind s m -o direct-io,write-rate=4000");
    if t.has_feature("direct_io_allow_mmap") {
        t.python(
            "import mmap, os, time
fd = os.open('m/f', os.O_RDWR); view = mmap.mmap(fd, 0)
if not os.fork(): os.pwrite(fd, b'w' * 2000, 0); os.pwrite(fd, b'x' * 2000, 2000); os._exit(0)
while open('s/f', 'rb').read(1) != b'w': time.sleep(0.01)
time.sleep(0.1); view[4000] = 1
os.wait(); view.close()
assert open('s/f', 'rb').read(4001) == b'w' * 2000 + b'x' * 2000 + bytes([1])",
        );
    }
}

#[test]
fn a_working_directory_outlasts_the_number_that_overlayfs_gave_it() {
    let t = scratch!();
    t.expect(
        "mkdir s/d top both; echo text > s/d/f; mount -t tmpfs none top; mkdir top/upper top/work
         mount -t overlay -o lowerdir=s,upperdir=top/upper,workdir=top/work,xino=off none both
         shunt mount mirror both m -o cache=none; both=$PWD/both first=$(stat -c %i both/d); cd m/d
         # A remount drops what nobody holds from the cache.
         is_renumbered() { mount -i -o remount $both; [[ $(stat -c %i $both/d) != $first ]]; }
         soon is_renumbered; cat f; ls",
        &["text", "f"],
    );
}
