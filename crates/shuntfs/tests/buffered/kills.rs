//! A killed program loses nothing that `write` accepted.

use crate::harness::Scratch;
use crate::{HELPERS, KILL_ALL, compile};

pub fn kill_writers() -> String {
    format!(
        r#"{}for how in strided append; do for option in "" --eager; do
            rm -f s/f counts
            shunt run s $option -- ./records write $how s/f counts 3 150000 kill
            ./records check $how s/f counts 3 150000
        done; done"#,
        compile("records")
    )
}

#[test]
fn writers_are_killed_at_random() {
    Scratch::new().sh(&kill_writers());
}

#[test]
fn appenders_are_killed_at_random_beside_one_outside() {
    Scratch::new().sh(&format!(
        "{}mkdir s; ./records beside append s/f counts 3 150000 &
        shunt run s -- ./records write append s/f counts 3 150000 kill
        wait $!; ./records check append s/f counts 4 150000",
        compile("records")
    ));
}

#[test]
fn many_writers_that_land_for_each_other_are_killed_at_random() {
    Scratch::new().sh(&format!(
        "{}shunt run s -- ./records write strided s/f counts 40 20000 kill
        ./records check strided s/f counts 40 20000
        for call in preadv futex; do
            rm s/f counts
            shunt run s -- strace -f -o trace -e trace=$call -e inject=$call:signal=KILL:when=3 \\
                ./records write strided s/f counts 40 5000 2>/dev/null || true
            grep -q SIGKILL trace; ./records check strided s/f counts 40 5000
        done",
        compile("records")
    ));
}

#[test]
fn the_whole_job_is_killed_at_random() {
    Scratch::new().expect(
        &format!(
            r#"{}RANDOM=1
            for round in {{1..15}}; do for how in strided append; do
                rm -f s/f counts
                setsid shunt run s -- ./records write $how s/f counts 4 500000 & disown
                soon test -s s/f; sleep 0.0$((RANDOM % 2))$((RANDOM % 10)); kill -KILL -$! 2>/dev/null || true
                soon bash -c "! pgrep -g $! -r R,S,D >/dev/null"
                if ((round % 2)); then shunt run s -- true; else shunt check --repair s >/dev/null; fi
                ./records check $how s/f counts 4 500000
            done; done"#,
            compile("records")
        ),
        &[],
    );
}

#[test]
fn a_writer_is_killed_at_each_of_its_calls() {
    Scratch::new().sh(&format!(
        r#"{}for option in "" --eager; do for how in strided append; do for call in pwritev pwritev2 pread64 fallocate munmap statx fcntl; do
            for ((when = 1; when < 40; when++)); do
                rm -f s/f counts
                shunt run s $option -- strace -f -o trace -e trace=$call -e inject=$call:signal=KILL:when=$when \
                    ./records write $how s/f counts 2 6000 2>/dev/null || true
                [[ ! -e counts ]] || ./records check $how s/f counts 2 6000
                grep -q SIGKILL trace || break
            done
        done; done; done"#,
        compile("records")
    ));
}

#[test]
fn a_signal_from_a_scheduler_leaves_the_file_complete() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}setsid -fw shunt run s --eager -- python3 pending.py 'os.killpg(0, 15); wait_for("ever")' || true
        cmp s/f <(seq 1000)"#
    ));
}

#[test]
fn the_next_command_completes_the_file_wherever_it_has_moved_in_the_store() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}{KILL_ALL}
            for command in 'run s -- true' 'check --repair s' 'flatten s' 'flatten s/d/g' 'check --repair s/d/g' 'run s/d -- true'; do for APPEND in '' 1; do
                export APPEND; kill_all
                mkdir s/d; mv s/f s/d/g; shunt $command >/dev/null; cmp s/d/g <(seq 1000); rm -r s/d
            done; done
            ls s/.shunt/*/buffers"#
        ),
        &["board"],
    );
}

#[test]
fn check_tells_of_unfinished_files() {
    Scratch::new().expect(
        &format!("{HELPERS}{KILL_ALL}kill_all; status shunt check s; shunt check --repair s; shunt check s"),
        &[
            "shunt: s: files may lack the last writes of user …'s killed job; --repair completes them",
            "0 logged files checked…",
            "status 1",
            "0 logged files checked…",
            "0 logged files checked…",
        ],
    );
}

#[test]
fn a_copy_of_the_store_is_completed_too() {
    for host in ["", "a"] {
        Scratch::new().expect(
            &format!(
                r#"{HELPERS}{KILL_ALL}export SHUNT_HOST={host}
                for copy in 'cp -a s c' 'cp -r s c' 'mkdir c; tar c -C s . | tar x -C c' 'cp -al s c'; do for APPEND in '' 1; do
                    export APPEND; kill_all; eval "$copy"
                    for store in c s; do shunt check --repair $store >/dev/null; cmp $store/f <(seq 1000); done; rm -r c s
                done; done
                APPEND=; kill_all; cp -a s c; echo new >c/f; shunt run c -- cat c/f 2>said; grep -c 'has been changed' said"#
            ),
            &["new", "1"],
        );
    }
}

#[test]
fn root_completes_another_users_files_as_that_user() {
    as_root!().expect(
        &format!(
            r#"{HELPERS}{KILL_ALL}export -f kill_all; mkdir -m 1777 s cache; export XDG_CACHE_HOME=$PWD/cache
            for command in 'run s -- true' 'check --repair s' 'flatten s'; do
                as 2001 kill_all; shunt $command >/dev/null; cmp s/f <(seq 1000); rm s/f
            done
            as 2001 kill_all; chown 0 s/f; shunt check --repair s &>/dev/null || stat -c %s s/f"#
        ),
        &["0"],
    );
}

#[test]
fn but_never_over_what_has_been_changed_since() {
    let message = "shunt: s/f: a killed job left writes to it, but it has been … since; they are in s/.shunt/…/aside-…";
    for change in ["echo new >s/f", "echo new >>s/f", "rm s/f; echo new >s/f", "echo new >s/g; mv s/g s/f"] {
        Scratch::new().expect(
            &format!(
                r#"{HELPERS}{KILL_ALL}kill_all; {change}
                shunt run s -- cat s/f; cmp s/.shunt/*/buffers/aside-* <(seq 1000)"#
            ),
            &[message, "new"],
        );
    }
}

#[test]
fn a_plain_write_that_was_under_way_when_buffering_began_is_no_such_change() {
    Scratch::new().expect(
        r#"cat >job.py <<'E'
import os, time
fd, (heard, said) = os.open("s/f", os.O_WRONLY | os.O_CREAT), os.pipe()
if os.fork() == 0:
    os.write(said, b"."); os.pwrite(fd, b"a" * 65536, 0); os.write(said, b"."); time.sleep(9)
os.read(heard, 1); time.sleep(0.03); os.writev(os.open("s/f", os.O_WRONLY | os.O_APPEND), [b"b"])
os.read(heard, 1); os.killpg(0, 9)
E
        setsid -fw shunt run s --eager -- strace -f -o /dev/null -e inject=pwrite64:delay_enter=100000 \
            -P "$PWD/s/f" python3 job.py 2>/dev/null || true
        soon bash -c '! grep -q "$(stat -c :%i s/.shunt/*/buffers/board) " /proc/locks'
        shunt run s -- true; ls s/.shunt/*/buffers"#,
        &["board"],
    );
}

#[test]
fn nor_is_one_that_is_killed_before_it_returns() {
    Scratch::new().expect(
        r#"cat >job.py <<'E'
import os, time
fd, (heard, said) = os.open("s/f", os.O_WRONLY), os.pipe()
if os.fork() == 0:
    os.write(said, b"."); os.write(fd, b"a" * 65536)
os.read(heard, 1); time.sleep(0.03); os.writev(os.open("s/f", os.O_WRONLY | os.O_APPEND), [b"b" * 40000])
os.write(1, b"accepted"); time.sleep(9)
E
        mkdir s
        for size in 0 70000; do
            head -c $size /dev/zero >s/f; : >out
            setsid shunt run s --eager -- strace -f -o /dev/null -P "$PWD/s/f" \
                -e inject=write:delay_enter=100000:delay_exit=9000000 python3 job.py >out 2>/dev/null & disown
            soon grep -q a s/f; soon test -s out; kill -KILL -$!
            soon bash -c "! pgrep -g $! -r R,S,D,t >/dev/null"
            shunt run s -- true; tr -dc b <s/f | wc -c
        done"#,
        &["40000", "40000"],
    );
}

#[test]
fn nor_is_a_slow_landing_over_old_bytes() {
    Scratch::new().expect(
        r#"mkdir s; head -c 8M /dev/zero | tr '\0' x >s/f
        job='import os; fd = os.open("s/f", os.O_WRONLY); [os.pwrite(fd, b"new", at << 20) for at in range(7)]; os.fsync(fd)'
        setsid shunt run s --eager -- strace -f -o /dev/null -P "$PWD/s/f" -e inject=pwritev:delay_enter=300000 \
            python3 -c "$job" 2>/dev/null & disown
        soon grep -q new s/f; sleep 0.1; kill -KILL -$!
        soon bash -c "! pgrep -g $! -r R,S,D,t >/dev/null"
        shunt run s -- true; grep -o new s/f | wc -l"#,
        &["7"],
    );
}

#[test]
fn a_write_that_fails_its_check_is_not_landed() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}{KILL_ALL}kill_all; flip s/.shunt/*/buffers/ring.0 $((8448 * 32 + 18))
            shunt run s -- true; cmp s/f <(seq 9)"#
        ),
        &["shunt: s/f: 991 writes that were never synced did not survive a crash"],
    );
}

#[test]
fn a_stopped_writer_holds_up_no_other() {
    Scratch::new().sh(&format!(
        r#"{}for round in {{1..3}}; do
            rm -f s/f counts
            shunt run s -- ./records write strided s/f counts 2 1000000 & front=$!
            soon test -s s/f
            writers=($(pgrep -P "$(pgrep -P "$(pgrep -P $front)")" || true))
            kill -STOP "${{writers[@]:0:1}}" 2>/dev/null || true
            soon bash -c 'od -An -tu8 -N 16 counts | grep -qw 1000000'
            kill -CONT "${{writers[@]}}" 2>/dev/null || true
            wait $front; ./records check strided s/f counts 2 1000000
        done"#,
        compile("records")
    ));
}
