//! Small files that are read again and again share a descriptor in the daemon. Nobody can tell.

use crate::harness::python_on_each_kind;

/// `heat` reads a file until it is shared, and `read` reads it as a user, with no time between to cool.
const HELPERS: &str = "
import json, os, subprocess, time
def read(name, user=0):
    os.seteuid(user)
    try:
        with open(name) as file: return file.read()
    except OSError as error: return error.strerror
    finally: os.seteuid(0)
def heat(name):
    time.sleep(0.05)
    for _ in range(3): read(name)
def write(name, text):
    with open(name, 'w') as file: file.write(text)
daemon = subprocess.check_output('shunt stats m', shell=True).split()[1].decode()
def soon_released():
    counts = lambda: json.loads(subprocess.check_output('shunt stats --json m', shell=True))['requests']
    while (now := counts())['open'] != now['release']: pass
def held():
    links = subprocess.check_output(['find', f'/proc/{daemon}/fd', '-ignore_readdir_race', '-lname', '*/s/f*'])
    return len(links.split())
";

fn on_each_kind(options: &str, program: &str) {
    python_on_each_kind("echo -n one > s/f", options, &format!("{HELPERS}{program}"));
}

#[test]
fn handles_share_a_descriptor_which_an_idle_mount_lets_go() {
    on_each_kind(
        "cache=auto",
        "
heat('m/f'); files = [os.open('m/f', os.O_RDONLY) for _ in range(100)]
assert 0 < held() < 50
assert [os.read(file, 9) for file in files] == [b'one'] * 100
os.unlink('s/f'); time.sleep(0.6)
assert os.pread(files[0], 9, 0) == b'one'
for file in files: os.close(file)
while held(): time.sleep(0.02)",
    );
}

#[test]
fn a_change_behind_the_mount_is_met_at_the_next_open() {
    on_each_kind(
        "cache=auto",
        "
heat('m/f'); write('s/f', 'two'); assert read('m/f') == 'two'
heat('m/f'); write('m/f', 'longer'); assert read('m/f') == 'longer'",
    );
}

#[test]
fn a_file_that_has_lost_its_name_behind_the_mount_gets_no_more_calls() {
    let replace = "
heat('m/f'); soon_released(); write('s/new', 'new'); os.rename('s/new', 's/f')";
    on_each_kind("cache=auto", &format!("{replace}; assert read('m/f') == 'new'"));
    on_each_kind(
        "cache=auto",
        &format!("{replace}; os.chmod('m/f', 0o600); assert os.stat('s/f').st_mode & 0o777 == 0o600"),
    );
}

#[test]
fn a_reader_sees_what_a_later_writer_writes() {
    on_each_kind(
        "cache=exclusive",
        "
import mmap
heat('m/f'); reader = os.open('m/f', os.O_RDONLY); view = mmap.mmap(reader, 3, prot=mmap.PROT_READ)
assert view[:] == b'one'
writer = os.open('m/f', os.O_WRONLY); os.write(writer, b'other')
assert (os.pread(reader, 9, 0), view[:], read('s/f')) == (b'other', b'oth', 'other')
view.close(); os.close(reader); os.close(writer); soon_released()
write('m/f', 'third'); heat('m/f'); assert read('m/f') == 'third'",
    );
}

#[test]
fn each_reader_is_checked_against_the_file_as_it_is_now() {
    on_each_kind(
        "allow_other,cache=exclusive",
        "
os.setegid(2001); os.setgroups([])
assert read('m/f', 2001) == 'one'
heat('m/f'); os.chmod('s/f', 0o600); assert read('m/f', 2001) == 'Permission denied'
heat('m/f'); assert read('m/f', 2001) == 'Permission denied'
os.chown('s/f', 2001, 0); heat('m/f')
assert (read('m/f', 2001), read('m/f', 2002)) == ('one', 'Permission denied')
os.chmod('s/f', 0o644); subprocess.run('setfacl -m u:2002:- s/f', shell=True, check=True); heat('m/f')
assert (read('m/f', 2003), read('m/f', 2002)) == ('one', 'Permission denied')",
    );
}

#[test]
fn forwarded_locks_stay_with_their_handles() {
    on_each_kind(
        "locks=source",
        "
import fcntl
heat('m/f'); first, second = open('m/f'), open('m/f'); fcntl.flock(first, fcntl.LOCK_EX)
try: fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB); assert False
except BlockingIOError: pass",
    );
}
