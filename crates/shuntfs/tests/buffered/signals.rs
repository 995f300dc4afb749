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

#[test]
fn the_shell_sees_a_command_stop_itself() {
    let script = r#"python3 -c 'import os, signal
if not (job := os.fork()): os.setpgid(0, 0); os.execvp("shunt", ["shunt", "run", "s", "--", "sh", "-c", "kill -TSTP $$; exit 7"])
signal.alarm(60); print(os.WSTOPSIG(os.waitpid(job, os.WUNTRACED)[1]) == signal.SIGTSTP)
os.killpg(job, signal.SIGCONT); print(os.WEXITSTATUS(os.waitpid(job, 0)[1]))'"#;
    Scratch::new().expect(script, &["True", "7"]);
}
