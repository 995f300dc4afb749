//! The library's start in a process, and what it keeps for the next one.

use crate::harness::Scratch;

/// A program that prints the file which its libc's code is mapped from. A process that has had to wait gets no
/// copy, so `mapped` shows the last name in order, of several runs.
const PRELUDE: &str = r#"export XDG_CACHE_HOME=$PWD/cache
    cat >code.c <<'E'
#include <stdio.h>
#include <string.h>
int main(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    unsigned long start, end;
    for (char line[999]; fgets(line, sizeof line, maps);)
        if (sscanf(line, "%lx-%lx", &start, &end) == 2 && (unsigned long)fopen - start < end - start)
            fputs(strrchr(line, '/') + 1, stdout);
}
E
    cc -fPIE -pie code.c -o code
    mapped() { shunt run s -- sh -c 'for run in $(seq 20); do "$@" ./code; done' - "$@" | sort | tail -1; }
"#;

#[test]
fn processes_share_a_patched_libc_but_not_in_place_of_an_edited_one() {
    Scratch::new().expect(
        &format!(
            r#"{PRELUDE} mapped
            mkdir edited; cp "$(ldd code | grep -o '/.*libc.so.6')" edited
            mapped env LD_LIBRARY_PATH=edited"#
        ),
        &["libshunt.so.….patched", "libc.so.6"],
    );
}

#[test]
fn a_debugger_keeps_its_breakpoints_in_libc() {
    Scratch::new().expect(
        &format!(
            r#"{PRELUDE} mapped
            shunt run s -- gdb -nx -q -batch -iex 'set debuginfod enabled off' -ex 'set startup-with-shell off' \
                -ex 'set breakpoint pending on' -ex 'break fopen' -ex run ./code 2>&1 | grep -c '^Breakpoint 1.*, .*fopen'"#
        ),
        &["libshunt.so.….patched", "1"],
    );
}
