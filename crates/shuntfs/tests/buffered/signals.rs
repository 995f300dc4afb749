//! Signals: at awkward moments, and with handlers that do not simply return to the write that they have interrupted.

use crate::compile;
use crate::harness::Scratch;

#[test]
fn a_child_that_a_handler_forks_can_return_into_the_write() {
    Scratch::new().sh(&(compile("signals") + "shunt run s --eager -- ./signals fork"));
}

#[test]
fn a_jump_out_of_a_write_loses_no_later_one() {
    Scratch::new().sh(&(compile("signals") + "shunt run s --eager -- ./signals jump"));
}

#[test]
fn a_signal_to_the_job_that_comes_before_its_command_reaches_that() {
    // The minder waits for the lock of a store that was copied.
    let script = r#"shunt run first --keep-logs -- true; cp -a first s
python3 -c 'import fcntl, glob, os, signal, subprocess
home = open(glob.glob("s/.shunt/*/home")[0], "r+"); fcntl.lockf(home, fcntl.LOCK_EX)
job = subprocess.Popen("shunt run s -- sleep 100".split(), start_new_session=True)
while not open(f"/proc/{job.pid}/task/{job.pid}/children").read(): pass
os.killpg(job.pid, signal.SIGTERM); home.close(); print(job.wait(60))'"#;
    Scratch::new().expect(script, &["-15"]);
}

/// Runs Python code as a shell with job control. `start` returns once the job has made the file `ready`.
fn as_a_shell(code: &str, lines: &[&str]) {
    let script = r#"cat >shell.py <<'E'
import os, signal, sys, time
def start(*command):
    if not (job := os.fork()): os.setpgid(0, 0); os.execvp("shunt", ["shunt", "run", "s", "--", *command])
    wait_for("ready"); return job
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.005)
    os.remove(name)
def show(job):
    status = os.waitpid(job, os.WUNTRACED)[1]
    print(signal.Signals(os.WSTOPSIG(status)).name if os.WIFSTOPPED(status) else os.waitstatus_to_exitcode(status))
signal.alarm(60)
"#;
    Scratch::new().expect(&format!("{script}{code}\nE\npython3 shell.py"), lines);
}

#[test]
fn the_shell_sees_a_command_stop_itself() {
    as_a_shell(
        r#"for name in "TSTP", "STOP":
    job = start("sh", "-c", f"touch ready; kill -{name} $$; exit 7"); show(job); os.killpg(job, signal.SIGCONT); show(job)"#,
        &["SIGTSTP", "7", "SIGSTOP", "7"],
    );
}

#[test]
fn a_job_stops_as_often_as_it_is_told() {
    as_a_shell(
        r#"job = start("sh", "-c", "touch ready; exec sleep 100"); seen = set()
for send in [os.killpg, os.kill] * 20:
    send(job, signal.SIGTSTP); seen.add(os.waitpid(job, os.WUNTRACED)[1])
    os.killpg(job, signal.SIGCONT); os.waitpid(job, os.WCONTINUED); time.sleep(0.02)
print([signal.Signals(os.WSTOPSIG(status)).name for status in seen]); os.killpg(job, signal.SIGTERM); show(job)"#,
        &["['SIGTSTP']", "-15"],
    );
}

#[test]
fn a_job_ends_whose_command_goes_on_just_before_the_front_stops() {
    Scratch::new().expect(
        "mkfifo pid; slowly='strace -o /dev/null -e trace=tgkill -e inject=tgkill:delay_enter=1000000'
         timeout -s KILL 60 $slowly shunt run s -- sh -c 'echo $$ >pid; kill -STOP $$; echo on' &
         command=$(<pid); until grep -q '^State:.T' /proc/$command/status; do sleep 0.01; done
         sleep 0.3; kill -CONT $command; wait $!; echo $?",
        &["on", "0"],
    );
}

#[test]
fn a_stop_that_the_command_handles_stops_nothing() {
    as_a_shell(
        r#"job = start("sh", "-c", "trap 'touch handled' TTIN; touch ready; while sleep 0.01; do :; done")
os.kill(job, signal.SIGTTIN); wait_for("handled"); os.kill(job, signal.SIGTERM); show(job)"#,
        &["-15"],
    );
}

#[test]
fn a_signal_to_the_job_reaches_the_group_that_its_command_has_made() {
    as_a_shell(
        r#"waits = "signal.pthread_sigmask(signal.SIG_BLOCK, {10}); os.fork() or (open('ready', 'w'), os._exit(signal.sigwait({10})))"
job = start("python3", "-c", f"import os, signal; os.setpgid(0, 0); {waits}; exit(os.wait()[1] >> 8)")
os.killpg(job, 10); show(job)"#,
        &["10"],
    );
}

#[test]
fn a_job_goes_on_when_its_own_process_alone_is_continued() {
    as_a_shell(
        r#"job = start("sh", "-c", "touch ready; until [ -e go ]; do sleep 0.01; done; exit 7")
for _ in range(50):
    os.kill(job, signal.SIGTSTP); assert os.WIFSTOPPED(os.waitpid(job, os.WUNTRACED)[1]); os.kill(job, signal.SIGCONT); time.sleep(0.005)
open("go", "w"); show(job)"#,
        &["7"],
    );
}
