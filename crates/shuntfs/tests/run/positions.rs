//! A descriptor's position lasts for as long as the descriptor, whatever the keeper can see.

#[test]
fn a_keeper_in_a_container_leaves_the_positions_of_other_jobs() {
    as_root!().expect(
        r#"ulimit -n 8000
        unshare -pf --mount-proc shunt run s --keep-logs -- python3 -c '
import os, time
os.write(os.open("s/many", os.O_WRONLY | os.O_CREAT), b"x")
held = [os.open("s/many", os.O_WRONLY) for _ in range(5000)]
time.sleep(1.5)
open("ready", "w").close()
while not os.path.exists("done"): time.sleep(0.1)' &
        soon test -e ready
        job 'exec 3>s/f; printf AAAAAAAA >&3; sleep 14; printf BBBB >&3'
        touch done; wait $!; job 'cat s/f; echo'"#,
        &["AAAAAAAABBBB"],
    );
}
