//! Buffered files: `shunt run` leaves ordinary files, whoever else uses them and whatever is killed.

#[macro_use]
#[path = "../tools/harness.rs"]
mod harness;

mod calm;
mod disks;
mod kills;
mod limits;
mod memory;
mod neighbours;
mod order;
mod outsiders;
mod policy;
mod removal;
mod signals;
mod stats;
mod unhooked;

/// Builds one of the C programs beside this file, as `./NAME`.
fn compile(name: &str) -> String {
    format!("cc -O1 -pthread -o {name} '{}/tests/buffered/{name}.c'\n", env!("CARGO_MANIFEST_DIR"))
}

/// Script functions. `pending` runs Python code in a job that has just made small writes to `s/f`, and still has it open.
const HELPERS: &str = r#"
saved() { sed -n 's/.*system calls saved *//p' stats; }
cat >pending.py <<'E'
import os, sys, time
fd = os.open("s/f", os.O_WRONLY | os.O_CREAT | (os.O_APPEND if os.environ.get("APPEND") else 0), 0o666)
def lines(first, last):
    for n in range(first, last + 1): os.write(fd, b"%d\n" % n)
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.005)
def tell(name): open(name, "w").close()
lines(1, 1000)
exec(sys.argv[1])
E
pending() { shunt run s --eager "${@:2}" -- python3 pending.py "$1"; }
"#;

/// Kills the job, and all of Shunt's processes with it, while its writes are pending.
const KILL_ALL: &str = r#"
kill_all() {
    setsid -fw shunt run s --eager -- python3 pending.py 'os.killpg(0, 9)' 2>/dev/null || true
    soon bash -c '! grep -q "$(stat -c :%i s/.shunt/*/buffers*/board) " /proc/locks'
}
"#;
