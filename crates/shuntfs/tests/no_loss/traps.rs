//! Where a placeholder could give itself away, or be parted from its bytes.

use crate::harness::Scratch;

#[test]
fn a_plain_file_of_a_placeholders_size_stays_plain() {
    Scratch::new().expect(
        r#"
        mkdir s; head -c 331 /dev/urandom | tee expected >s/f
        job 'cmp expected s/f; stat -c %s s/f; echo >>s/f'
        stat -c %s s/f
        "#,
        &["331", "332"],
    );
}

#[test]
fn a_look_at_a_placeholder_that_fails_does_not_make_it_pass_for_a_plain_file() {
    Scratch::new().sh(r#"
        job 'seq 1000 >s/f'
        for reader in 'head -c 9999 s/f' 'head -c 9999 <s/f'; do
            for call in statx fstat; do
                for nth in {1..12}; do
                    job "strace -o trace -e inject=?$call:error=EIO:when=$nth $reader" >got 2>said || continue
                    cmp <(seq 1000) got; echo $call >>right
                done
            done
        done
        [[ -s right ]]
        "#);
}

#[test]
fn without_seccomp_a_thread_gets_descriptors_of_its_own_only_where_there_are_no_logs() {
    Scratch::new().expect(
        r#"
        apart='import ctypes, threading; CLONE_FILES = 0x400
threading.Thread(target=lambda: print(ctypes.CDLL(None).unshare(CLONE_FILES))).start()'
        old_kernel() { strace -fo trace -e trace=seccomp -e inject=seccomp:error=EINVAL "$@"; }
        old_kernel shunt run s -- python3 -c "$apart"
        old_kernel shunt run s --keep-logs -- python3 -c "$apart" 2>said; cat said
        "#,
        &["0", "-1", "shunt: a program may not part its descriptors from its memory: …"],
    );
}

#[test]
fn stat_works_on_an_unreadable_file_and_is_not_fooled_by_a_reused_inode() {
    as_root!().expect(
        r#"
        disk ext4 16 s; chown 2001 s
        as 2001 job 'seq 1000 >s/old; chmod 0 s/old; stat -c %s s/old'
        as 2001 job 'stat -c %s s/old; status cat s/old'
        inode=$(stat -c %i s/old); rm s/old; sleep 0.05
        as 2001 bash -c 'head -c 331 /dev/zero >s/plain; chmod 0 s/plain'
        [[ $(stat -c %i s/plain) == "$inode" ]]
        as 2001 job 'stat -c %s s/plain'
        rm s/plain; sleep 0.05
        as 2001 job 'seq 10 >s/new; chmod 0 s/new'
        [[ $(stat -c %i s/new) == "$inode" ]]
        as 2001 job 'stat -c %s s/new; chmod 200 s/new; echo >>s/new; stat -c %s s/new'
        "#,
        &["3893", "3893", "cat: s/old: Permission denied", "status 1", "331", "21", "22"],
    );
}

/// Six processes open each of 40 new names at once, and each writes its own byte.
const RACE: &str = r#"
cat >race.py <<'PYTHON'
import multiprocessing, os
start = multiprocessing.Barrier(6)
for rank in range(6):
    if os.fork() == 0:
        for n in range(40):
            start.wait(100)
            fd = os.open(f"s/{n}", os.O_WRONLY | os.O_CREAT, 0o644)
            os.pwrite(fd, b"%d" % rank, rank)
            os.close(fd)
        os._exit(0)
assert all(os.wait()[1] == 0 for _ in range(6))
PYTHON
shunt run s --keep-logs -- python3 race.py
shunt cat s/* | fold -w 6 | sort | uniq -c | xargs; shunt check s
"#;
const ALL_WHOLE: [&str; 2] = ["40 012345", "40 logged files checked, 0 orphans, 0 damaged"];

#[test]
fn ranks_that_race_to_create_a_file_all_get_the_same_one() {
    Scratch::new().expect(RACE, &ALL_WHOLE);
    Scratch::new().expect(&format!("export SHUNT_HOST=one{RACE}"), &ALL_WHOLE);
}

#[test]
fn so_do_they_on_a_file_system_that_needs_intents() {
    let mount = "mkdir s under; bindfs under s; trap 'umount -l s' EXIT";
    as_root!().expect(&format!("{mount}{RACE}[[ -d s/.shunt/0/intents ]]"), &ALL_WHOLE);
}

#[test]
fn a_copied_placeholder_never_changes_or_frees_its_original() {
    Scratch::new().expect(
        r#"
        job 'echo original >s/f'
        for copy in read written removed stale repaired; do cp s/f s/$copy; done
        job 'cat s/read; rm s/read s/removed; echo more >>s/written; cat s/f'; xargs <s/written
        mv s/stale .; shunt check --repair s; cat s/repaired; mv stale s
        sleep 0.05; job 'echo changed >s/f'
        refused 'cat s/stale'
        "#,
        &[
            "original",
            "original",
            "original more",
            "s/repaired: a placeholder that was copied outside Shunt; it is plain now",
            "2 logged files checked, 0 orphans, 0 damaged",
            "original",
            "cat: s/stale: Input/output error",
            "shunt: s/stale: damaged: this is a placeholder that was copied outside Shunt, and its original has changed…",
            "status 1",
        ],
    );
}

#[test]
fn a_hard_link_that_rsync_split_becomes_two_files() {
    Scratch::new().expect(
        r#"
        job 'echo both >s/a; ln s/a s/b'
        rsync -a s/ c/
        store=c job 'echo first >>c/a; cat c/a c/b | xargs; rm c/a; cat c/b'
        "#,
        &["both first both", "both"],
    );
}

#[test]
fn what_is_renamed_or_linked_out_of_the_store_takes_its_bytes_along() {
    Scratch::new().expect(
        r#"
        job 'mkdir -p s/d s/e; for f in renamed linked d/f e/inside; do echo ${f#*/} >s/$f; done
            mv s/renamed .; ln s/linked .; mv s/e s/d/e; kind s/d/e/inside
            python3 -c "import os; os.rename(\"s/d\", \"d\")" 2>&1 | tail -n 1 || true
            mv s/d .'
        cat renamed linked s/linked d/f d/e/inside | xargs; logs
        "#,
        &["logged", "OSError: [Errno 18] Invalid cross-device link: …", "renamed linked linked f inside"],
    );
}

#[test]
fn cleaning_the_root_spares_the_logs() {
    Scratch::new().expect(
        r#"
        job 'cd s; echo kept >kept; echo junk >junk; ls -A | xargs
            git init -q; git add kept; git clean -qffdx; git status --short
            shopt -s dotglob extglob; eval "rm -rf !(kept)"; find . -mindepth 1 ! -name kept -delete'
        shunt cat s/kept; kind s/kept; logs | wc -l
        "#,
        &["junk kept", "A  kept", "kept", "logged", "1"],
    );
}

#[test]
fn the_loader_finds_a_library_that_was_written_in_the_store() {
    Scratch::new().expect(
        r#"
        echo 'int answer(void) { return 42; }' >answer.c
        echo 'int answer(void); int main(void) { return answer(); }' >main.c
        cc -shared -fPIC -o libanswer.so answer.c; cc -o main main.c -L. -lanswer
        for writer in 'cp libanswer.so s' 'dd if=libanswer.so of=s/libanswer.so bs=3 status=none' \
            'cc -shared -fPIC -o s/libanswer.so answer.c'; do
            status job "rm -f s/libanswer.so; $writer; LD_LIBRARY_PATH=s ./main"
        done
        "#,
        &["status 42"; 3],
    );
}

#[test]
fn a_write_sets_the_time_and_nothing_else_does() {
    for host in ["", "one"] {
        Scratch::new().expect(
            &format!(
                r#"
                export SHUNT_HOST={host}; touch -d '1 minute ago' recently
                job 'exec 3>s/f; for n in {{1..20}}; do echo $n >&3; done
                    touch -d @1000 s/f; stat -c %Y s/f
                    echo more >&3; [[ s/f -nt recently ]]
                    touch -d @2000 s/f; sync s/f; exec 3>&-; cat s/f >/dev/null; stat -c %Y s/f'
                stat -c %Y s/f
                job 'echo more >>s/f'; [[ s/f -nt recently ]]
                job 'seq 100000 | dd of=s/f conv=notrunc status=none; seq 100000 1<>s/f; touch -d @3000 s/f'
                shunt compact s >/dev/null; stat -c %Y s/f; shunt flatten s; stat -c %Y s/f
                job 'touch -d @1000 s/g; exec 3>>s/g; echo unclosed >&3; kill -KILL $$' 2>/dev/null || true
                job '[[ s/g -nt recently ]]'; shunt flatten s; [[ s/g -nt recently ]]
                "#
            ),
            &["1000", "2000", "2000", "3000", "3000"],
        );
    }
}

/// The remover takes a lease and frees the logs, and neither may show.
#[test]
fn a_file_that_is_replaced_as_it_is_opened_is_the_old_one_or_the_new() {
    Scratch::new().expect(
        r#"
        cat >replace.py <<'PYTHON'
import os
def replace():
    with open("s/new", "w") as new:
        new.write("whole\n")
    os.rename("s/new", "s/f")
replace()
if os.fork() == 0:
    for _ in range(3000):
        replace()
    os._exit(0)
while os.waitpid(-1, os.WNOHANG)[0] == 0:
    for flags in os.O_RDONLY, os.O_NONBLOCK, os.O_RDWR | os.O_CREAT:
        fd = os.open("s/f", flags)
        assert os.read(fd, 100) == b"whole\n" and os.stat("s/f").st_size == 6
        os.close(fd)
PYTHON
        shunt run s --keep-logs -- python3 replace.py &
        soon test -e s/f
        for _ in {1..10}; do shunt cat s/f{,,,,,,,,,}{,,,,}; done | uniq
        wait $!; shunt check s
        "#,
        &["whole", "1 logged file checked, 0 orphans, 0 damaged"],
    );
}
