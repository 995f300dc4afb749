//! Statuses, signals, descriptors and bad input.

use crate::harness::Scratch;

#[test]
fn the_commands_status_and_its_death_by_a_signal_pass_through() {
    Scratch::new().expect(
        r#"status shunt run new/deep/s -- sh -c 'exit 7'
        python3 -c 'import subprocess; print(subprocess.run(["shunt", "run", "s", "--", "sh", "-c", "kill -USR1 $$"]).returncode)'
        echo in | shunt run s -- cat"#,
        &["status 7", "-10", "in"],
    );
}

#[test]
fn a_signal_reaches_the_command_once_whether_it_is_sent_to_shunt_or_to_the_group() {
    Scratch::new().expect(
        r#"cat >count.py <<'E'
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGRTMIN, signal.SIGRTMIN + 1})
open("ready", "w").close()
count = 0
while signal.sigwait({signal.SIGRTMIN, signal.SIGRTMIN + 1}) == signal.SIGRTMIN: count += 1
print(count)
E
        setsid shunt run s -- python3 count.py &
        soon test -e ready
        kill -RTMIN $!; kill -RTMIN -- -$!; kill -RTMIN+1 $!
        wait $!"#,
        &["2"],
    );
}

#[test]
fn ignored_signals_stay_ignored_and_no_descriptor_is_added() {
    let script = r#"look='grep ^Sig[IB] /proc/self/status; ls /proc/self/fd'
        trap '' HUP
        bash -c "$look" 7</dev/null >bare
        shunt run s -- bash -c "$look" 7</dev/null | diff bare -"#;
    Scratch::new().expect(script, &[]);
}

#[test]
fn it_returns_when_the_command_does_and_goes_on_serving_what_that_left_running() {
    Scratch::new().expect(
        r#"mkfifo go
        job '(read -r <go; echo late >s/f; touch finished) &>/dev/null &' 2>&1 | cat
        echo >go; soon test -e finished; kind s/f; shunt cat s/f"#,
        &["logged", "late"],
    );
}

#[test]
fn bad_input_names_its_cause() {
    Scratch::new().expect(
        r#"status shunt run s -- no-such-program
        touch file; status shunt run s -- ./file
        status shunt run file -- true
        status shunt run /proc/store -- true
        job 'echo kept >s/f'; echo 2 >s/.shunt/format; status shunt run s -- cat s/f"#,
        &[
            "shunt: cannot run no-such-program: No such file…",
            "status 127",
            "shunt: cannot run ./file: Permission denied…",
            "status 126",
            "shunt: cannot use file as a store: it is not a directory",
            "status 125",
            "shunt: cannot use /proc/store as a store: …",
            "status 125",
            "shunt: cannot use s as a store: store format 2 is newer than this shunt reads…",
            "status 125",
        ],
    );
}

#[test]
fn a_store_may_have_any_name_and_be_reached_through_a_link() {
    Scratch::new().expect(
        r#"store=$'a b:c,d=\xff\n%'; mkdir "$store"; ln -s "$store" link
        shunt run link --keep-logs -- sh -c 'echo one >link/f; echo two >"$1/g"' - "$store"
        kind link/f link/g; shunt run "$store" --keep-logs -- cat link/f link/g"#,
        &["logged logged", "one", "two"],
    );
}

#[test]
fn each_rank_may_have_a_shunt_run_of_its_own() {
    let case = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/programs/mpi-io.sh");
    Scratch::new().expect(
        &format!(
            r#"export SCRATCH=$PWD OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
            export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
            mkdir s; cd s
            sed 's/mpirun -n 4/& shunt run . --keep-logs --/' '{case}' >../ranks.sh; bash -e ../ranks.sh
            kind ckpt; shunt cat ckpt | wc -c"#
        ),
        &["0 wrong", "logged", "3760800"],
    );
}

#[test]
fn the_command_inherits_an_ignored_sigpipe_and_closed_streams() {
    Scratch::new().sh(
        r#"show() { "$@" sh -c 'grep SigIgn /proc/self/status; test -e /proc/self/fd/0 || echo closed'; }
        diff <(show env) <(show shunt run s --)
        trap '' PIPE; diff <(show env <&-) <(show shunt run s -- <&-)"#,
    );
}

#[test]
fn the_command_is_found_as_env_finds_it() {
    Scratch::new().expect(
        r#"mkdir -p closed folder/which text first; cp /bin/echo first/which; cp /bin/echo which
        install -m 644 /bin/false closed/which; echo 'echo text "$@"' >text/which; chmod +x text/which
        mkdir alien; sed 's/ld-linux-/ld-alien-/' /bin/echo >alien/which; chmod +x alien/which
        shunt=$(command -v shunt)
        for path in $PWD/{closed,folder,text,alien}:$PWD/first :$PWD/text first $PWD/none:$PWD/first; do
            diff <(PATH=$path /usr/bin/env which a b) <(PATH=$path "$shunt" run s -- which a b)
        done 2>&1
        env -u PATH "$shunt" run s -- echo found
        exec 3>>first/which; status shunt run s -- first/which"#,
        &["found", "shunt: cannot run first/which: Text file busy…", "status 126"],
    );
}

#[test]
fn a_program_inherits_the_same_whether_the_store_has_logs_or_not() {
    Scratch::new().sh(
        r#"show() { env --ignore-signal=CHLD,HUP --block-signal=USR1 "$@" grep -E '^(Sig[IB]|Umask)' /proc/self/status; }
        show >bare; show shunt run s -- | diff bare -; show shunt run s --keep-logs -- | diff bare -"#,
    );
}

#[test]
fn a_lock_that_was_taken_before_the_exec_holds_while_the_command_runs() {
    Scratch::new().expect(
        r#"cat >locked.py <<'E'
import fcntl, os, sys
fd = os.open("lock", os.O_RDWR | os.O_CREAT); os.set_inheritable(fd, True)
try: fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError: print("refused"); sys.exit()
os.execvp(sys.argv[1], sys.argv[1:])
E
        python3 locked.py shunt run s -- python3 locked.py echo twice; python3 locked.py echo free"#,
        &["refused", "free"],
    );
}
