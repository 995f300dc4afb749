//! A program removes a store, whose `.shunt` it cannot see, or takes a part of it away.

use crate::harness::Scratch;
use crate::{HELPERS, KILL_ALL};

#[test]
fn a_job_removes_or_renames_its_store_and_makes_it_again() {
    for clear in [r#"import shutil; shutil.rmtree("s")"#, r#"os.rename("s", "old")"#] {
        Scratch::new().expect(
            &format!(
                r#"{HELPERS}pending '{clear}; os.mkdir("s"); lines(1, 1000)
reader = os.popen("read go; wc -l <s/g", "w")
fd = os.open("s/g", os.O_WRONLY | os.O_CREAT); lines(1, 100000); reader.close()' --stats 2>stats
                grep -c 's/g: its store has been moved or removed' stats; ls -A s"#
            ),
            &["100000", "1", "g"],
        );
    }
}

#[test]
fn the_stores_of_earlier_jobs_are_removed_and_replaced() {
    Scratch::new().expect(
        r#"for store in s/a/b s/c s/d; do shunt run $store --eager -- sh -c "seq 1000 >>$store/f"; done
        store=s/e job 'seq 1000 >s/e/f'; mkdir s/new; touch s/new/g s/d/$'\xff'
        shunt run s -- sh -c 'rm -r s/a s/e s/c/f s/d/f; mv -T s/new s/c; rmdir s/d 2>&-; true'; ls -Ab s s/c s/d | xargs"#,
        &["s: .shunt c d s/c: g s/d: .shunt 377"],
    );
}

#[test]
fn what_only_the_hidden_directory_holds_is_kept() {
    let (refusal, failure) = ("shunt: s: its hidden .shunt cannot be removed:", "rmdir: …: Directory not empty");
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}{KILL_ALL}remove() {{ ! shunt run . -- sh -c 'rmdir s 2>own' 2>said; cat own said; }}
            job 'seq 1000 >s/f'; mv s/f moved; remove
            shunt flatten --from s moved; job 'rmdir s 2>own' 2>said || cat own said
            kill_all; rm s/f; remove
            shunt run s -- true 2>/dev/null; remove; cat s/.shunt/*/buffers/aside-* | wc -l"#
        ),
        &[
            failure,
            &format!("{refusal} it holds logs"),
            failure,
            &format!("{refusal} the job needs it"),
            failure,
            &format!("{refusal} it holds writes that are in no file"),
            failure,
            &format!("{refusal} it holds writes that are in no file"),
            "1000",
        ],
    );
}

#[test]
fn a_directory_is_renamed_out_of_the_store_with_all_its_writes() {
    for before in [":", "job 'echo logged >s/log'"] {
        Scratch::new().sh(&format!(
            r#"{HELPERS}{before}
            pending 'os.mkdir("s/d"); fd = os.open("s/d/f", os.O_WRONLY | os.O_CREAT); lines(1, 1000)
os.rename("s/d", "d"); lines(1001, 2000); os.kill(os.getpid(), 9)' || true
            cmp d/f <(seq 2000)"#
        ));
    }
}

#[test]
fn a_writer_lands_its_own_writes_after_its_rings_are_removed() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}(soon test -e ready; rm -r s/.shunt; touch removed) &
            APPEND=1 pending 'tell("ready"); wait_for("removed"); lines(1001, 200000); os.close(fd)'; cmp s/f <(seq 200000)"#
        ),
        &[],
    );
}

/// Two processes append in turns. The second's last writes are pending, in a ring that has been removed, when it does `$then`.
const TWO_WRITERS: &str = r#"(soon test -e ready; rm -r s/.shunt; touch removed) &
    APPEND=1 pending "
if os.fork() == 0:
    fd = os.open('s/f', os.O_WRONLY | os.O_APPEND)
    lines(1001, 2000); tell('ready'); wait_for('removed'); lines(2001, 3000); tell('written'); $then
wait_for('written'); lines(3001, 4000); os.close(fd); tell('closed')""#;

#[test]
fn writers_land_each_others_writes_after_their_rings_are_removed() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}then='wait_for("closed"); os._exit(0)'
            {TWO_WRITERS}; cmp s/f <(seq 4000)"#
        ),
        &[],
    );
}

#[test]
fn also_those_of_a_writer_whose_first_thread_has_ended() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}(soon test -e ready; rm -r s/.shunt; touch removed) &
            APPEND=1 pending 'import ctypes, threading
def write():
    while "zombie" not in open("/proc/self/status").read(): pass
    lines(1001, 2000); tell("ready"); wait_for("removed"); lines(2001, 3000); tell("written"); wait_for("closed"); os._exit(0)
if os.fork() == 0: threading.Thread(target=write).start(); ctypes.CDLL(None).pthread_exit(0)
wait_for("written"); lines(3001, 4000); os.close(fd); tell("closed")'; cmp s/f <(seq 4000)"#
        ),
        &[],
    );
}

#[test]
fn writes_that_go_with_a_removed_ring_and_its_killed_writer_are_not_lost_in_silence() {
    Scratch::new().sh(&format!(
        r#"{HELPERS}then='os.kill(os.getpid(), 9)'
        if {TWO_WRITERS} 2>said; then cmp s/f <(seq 4000); else grep 'has been removed from .shunt' said; fi"#
    ));
}

#[test]
fn a_process_that_has_not_used_the_hidden_directory_sees_each_write_after_that_has_gone() {
    let calls = [
        (r#"print(os.stat("s/f").st_size)"#, ["13893", "3000"]),
        (r#"print(len(open("s/f").readlines()))"#, ["3000", "3000"]),
        (r#"print(os.write(fd, b"last\n"))"#, ["5", "last"]),
        (r#"os.ftruncate(fd, 4); print(os.fsync(fd))"#, ["None", "2"]),
        (r#"os.execvp("wc", ["wc", "-l", "s/f"])"#, ["3000 s/f", "3000"]),
    ];
    for (call, expected) in calls {
        Scratch::new().expect(
            &format!(
                r#"{HELPERS}(soon test -e ready; rm -r s/.shunt; touch removed) &
                APPEND=1 pending 'if os.fork() == 0: wait_for("written"); {call}; sys.exit()
lines(1001, 2000); tell("ready"); wait_for("removed"); lines(2001, 3000); tell("written"); os.wait()'; tail -n 1 s/f"#
            ),
            &expected,
        );
    }
}
