//! Processes with different host names, on a local store.

use crate::harness::Scratch;

#[test]
fn giving_up_a_lock_in_any_way_publishes() {
    Scratch::new().expect(
        r#"cat >writer.py <<'E'
import fcntl, os, subprocess
READ = "import fcntl; f = open('s/f'); fcntl.lockf(f, fcntl.LOCK_SH); print(f.read())"
fd = os.open("s/f", os.O_RDWR | os.O_CREAT)
for letter, lock, release in (
    (b"a", fcntl.lockf, lambda: fcntl.lockf(fd, fcntl.LOCK_UN)),
    (b"b", fcntl.lockf, lambda: fcntl.lockf(fd, fcntl.LOCK_SH)),
    (b"c", fcntl.lockf, lambda: os.close(os.dup(fd))),
    (b"d", fcntl.flock, lambda: fcntl.flock(fd, fcntl.LOCK_UN)),
):
    lock(fd, fcntl.LOCK_EX)
    os.write(fd, letter)
    release()
    subprocess.run(["python3", "-c", READ], env={**os.environ, "SHUNT_HOST": "reader"}, check=True)
E
        SHUNT_HOST=writer shunt run s --keep-logs -- python3 writer.py"#,
        &["a", "ab", "abc", "abcd"],
    );
}

#[test]
fn a_reader_goes_on_when_another_host_flattens_a_file_of_the_placeholders_size() {
    for size in [331, (1 << 20) + 331] {
        Scratch::new().expect(
            &format!(
                r#"head -c {size} /dev/urandom >bytes; SHUNT_HOST=h0 job 'cat bytes >s/f'
                SHUNT_HOST=h1 shunt run s --keep-logs -- python3 -c '
import fcntl, os, subprocess
file = open("s/f", "rb", 0)
start = file.read(10)
subprocess.run(["shunt", "flatten", "s/f"], env={{**os.environ, "SHUNT_HOST": "h0"}}, check=True)
fcntl.flock(file, fcntl.LOCK_SH)
print(start + file.read() == open("bytes", "rb").read())'
                cmp bytes s/f"#
            ),
            &["True"],
        );
    }
}
