//! Programs that the hooks cannot reach run as they do without Shunt, and get right bytes.

use crate::harness::Scratch;
use crate::{HELPERS, compile};

const STATIC: &str = r#"
cat >size.c <<'E'
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
int main(void) {
    printf("%d\n", prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)), fflush(stdout);
    for (struct stat file; getchar() == '\n' && !stat("s/f", &file);) printf("%ld\n", file.st_size), fflush(stdout);
}
E
cc -static -o size size.c
"#;

#[test]
fn a_static_program_sees_each_write_and_buffering_resumes_after_it() {
    as_root!().expect(
        &format!(
            r#"{HELPERS}{STATIC}mkdir -m 777 s; export -f pending
            as 2001 pending 'from subprocess import Popen, PIPE
size = Popen("./size", stdin=PIPE, stdout=PIPE, bufsize=0)
print("no_new_privs", int(size.stdout.readline()))
fd = os.open("s/f", os.O_WRONLY | os.O_APPEND)
def is_seen(n): lines(n, n); size.stdin.write(b"\n"); return int(size.stdout.readline()) == 3893 + 5 * (n - 1000)
print(all(map(is_seen, range(1001, 2000))))
size.communicate()
fd = os.open("s/g", os.O_WRONLY | os.O_CREAT); lines(1, 1000)' --stats 2>stats
            grep -c 's/[fg]: --eager' stats"#
        ),
        &["no_new_privs 0", "True", "2"],
    );
}

#[test]
fn a_set_id_program_keeps_its_privilege_below_a_static_one() {
    as_root!().expect(
        r#"echo '#include <unistd.h>
        int main(int count, char **arguments) { execv(arguments[1], arguments + 1); }' | cc -static -o start -x c -
        cp "$(command -v id)" id; chmod 4755 id; mkdir -m 777 s
        as 2001 shunt run s -- ./start ./id -u"#,
        &["0"],
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_program_is_refused_only_where_there_are_logs() {
    Scratch::new().expect(
        r#"echo '.globl _start; _start: mov $1, %eax; mov $7, %ebx; int $0x80' | command as --32 -o old.o
        ld -m elf_i386 -o old old.o
        diff <(status shunt run s -- ./old | tail -n 1) <(status ./old | tail -n 1)
        job 'echo x >s/f'; status shunt run s -- ./old"#,
        &["shunt: cannot run ./old: it would see placeholders, …", "shunt: cannot run ./old: …", "status 126"],
    );
}

#[test]
fn a_program_that_confines_itself_is_not_killed_for_a_call_of_the_hooks() {
    for options in ["--eager", "--keep-logs"] {
        Scratch::new().sh(&format!(
            r#"{}for rules in strict filter filter-and-exec foreign-storage landlock no-clock; do
                rm -rf s; shunt run s {options} -- sh -c "seq 1000 >s/old; ./confined $rules"
                shunt cat s/f | cmp - <(seq 1000 | sed 's/.*/before/'; seq 1000; seq 100000 | sed 's/.*/after/')
            done"#,
            compile("confined")
        ));
    }
}

#[test]
fn where_no_code_may_be_changed_a_program_is_refused_only_if_there_are_logs() {
    let forbidden = "shunt: cannot hook …libc.so.6: the system forbids changing code in memory: …";
    Scratch::new().expect(
        &format!(
            r#"{}./confined fixed-code shunt run s --eager -- sh -c 'seq 3 >s/f; cat s/f | wc -l' 2>said; uniq said
            status ./confined fixed-code shunt run s --keep-logs -- true"#,
            compile("confined")
        ),
        &["3", &format!("{forbidden}; files stay plain"), forbidden, "status 126"],
    );
}

#[test]
fn a_program_that_cannot_reach_the_library_hears_nothing_of_it() {
    as_root!().expect(
        r#"XDG_CACHE_HOME=$PWD/cache shunt run s -- unshare --mount sh -c 'mount -t tmpfs none cache; /bin/echo quiet'"#,
        &["quiet"],
    );
}

#[test]
fn a_program_that_musl_loads_runs_and_gets_right_bytes() {
    for options in ["", "--keep-logs"] {
        Scratch::new().expect(
            &format!(
                r#"{HELPERS}{STATIC}musl-gcc -o size size.c
                pending 'os.system("echo | ./size | tail -n 1")' {options}"#
            ),
            &["3893"],
        );
    }
}

#[test]
fn a_sandbox_without_the_stores_path_or_proc_sees_each_write() {
    as_root!().expect(
        &format!(
            r#"{HELPERS}{STATIC}mkdir root; cp size root; touch empty
            export SANDBOX='bwrap --unshare-all --bind root / --bind s /s /size'
            pending 'from subprocess import Popen, PIPE
size = Popen(os.environ["SANDBOX"].split(), stdin=PIPE, stdout=PIPE, stderr=open("empty"), bufsize=0)
size.stdout.readline()
def is_seen(n): lines(n, n); size.stdin.write(b"\n"); return int(size.stdout.readline()) == 3893 + 5 * (n - 1000)
fd = os.open("s/f", os.O_WRONLY | os.O_APPEND)
print(all(map(is_seen, range(1001, 2000))))'"#
        ),
        &["True"],
    );
}

#[test]
fn a_static_program_that_closes_all_it_has_inherited_still_sees_each_write() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}cc -static -o closer -x c - <<'C'
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
int main(void) {{
    struct stat found;
    for (int fd = 3; fd < 20000; fd++) close(fd);
    puts(""), fflush(stdout), getchar(), stat("s/g", &found), fprintf(stderr, "%ld\n", found.st_size);
}}
C
            pending 'import subprocess
closer = subprocess.Popen("./closer", stdin=-1, stdout=-1); closer.stdout.readline()
fd = os.open("s/g", os.O_WRONLY | os.O_CREAT); lines(1, 1000); closer.communicate()' 2>&1"#
        ),
        &["3893"],
    );
}

#[test]
fn a_reader_that_has_the_store_read_only_sees_each_write() {
    as_root!().expect(
        &format!(
            r#"{HELPERS}pending 'import subprocess
script = "mount --bind -o ro s s; exec bash -c \"exec 3<&- 4<&- 5<&-; wc -l <s/f; read go; wc -l <s/f\""
os.close(fd); fd = os.open("s/f", os.O_WRONLY | os.O_APPEND)
reader = subprocess.Popen(["unshare", "-m", "sh", "-c", script], stdin=-1, stdout=-1); print(int(reader.stdout.readline()))
lines(1001, 2000); print(int(reader.communicate(b"\n")[0]))'"#
        ),
        &["1000", "2000"],
    );
}

#[test]
fn a_private_mapping_by_a_name_outside_the_store_shows_later_writes() {
    Scratch::new().expect(
        &format!(
            r#"{HELPERS}pending 'import mmap; os.link("s/f", "link")
view = mmap.mmap(os.open("link", os.O_RDONLY), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
os.pwrite(fd, b"new", 0); print(view[:3])'"#
        ),
        &["b'new'"],
    );
}
