//! The `log` kind by itself.

use crate::harness::Scratch;

const MODES: [&str; 2] = ["cache=auto", "cache=exclusive"];

/// `logged FILE` says whether a file in the store is a placeholder; `logs` counts what is stored.
pub const HELPERS: &str = r#"
logged() { if grep -qs 'This is a placeholder' "$1"; then echo logged; else echo plain; fi; }
logs() { find "${1:-s}/.shunt" -type f -regextype egrep -regex '.*/[0-9a-f]{32}[^/]*' | wc -l; }
no_logs() { (($(logs) == 0)); }
"#;

fn expect(t: &Scratch, script: &str, lines: &[&str]) {
    t.expect(&format!("{HELPERS}{script}"), lines);
}

#[test]
fn new_files_are_logged_and_old_ones_stay_plain() {
    for mode in MODES {
        let t = scratch!();
        expect(
            &t,
            &format!(
                "echo old > s/old; head -c 331 /dev/zero > s/odd; shunt mount log s m -o {mode}
                 seq 100000 > m/new; echo more >> m/old; logged s/new; logged s/old; cat s/old
                 touch -d @1000 m/new; stat -c '%s %Y' m/new; wc -c < m/odd
                 shunt unmount m; shunt mount log s m -o {mode}
                 ls -lA m | awk 'NR > 1 {{ print $5, $9 }}' | xargs; seq 100000 | cmp - m/new; stat -c %Y m/new s/new"
            ),
            &["logged", "plain", "old", "more", "588895 1000", "331", "588895 new 331 odd 9 old", "1000", "1000"],
        );
    }
}

#[test]
fn the_logs_can_be_neither_seen_nor_replaced() {
    for mode in MODES {
        let t = scratch!();
        t.expect(
            &format!(
                "shunt mount log s m -o {mode}; mkdir m/d; echo kept > m/f; ls -A m | xargs; stat -c %h m
                 error ls m/.shunt; error mkdir m/.shunt; error mv -T m/d m/.shunt; error ln m/f m/.shunt; cat m/f"
            ),
            &[
                "d f",
                "3",
                "No such file or directory",
                "Operation not permitted",
                "Operation not permitted",
                "Operation not permitted",
                "kept",
            ],
        );
    }
}

#[test]
fn logs_go_with_the_last_name_and_the_last_descriptor() {
    for mode in MODES {
        let t = scratch!();
        expect(
            &t,
            &format!(
                "shunt mount log s m -o {mode}
                 echo a > m/a; echo b > m/b; ln m/b m/c; mv m/a m/b; cat m/b m/c; rm m/b m/c; soon no_logs
                 exec 3<> m/open; rm m/open; echo alive >&3; sleep 1.2; cat /dev/fd/3; stat -Lc %h /dev/fd/3
                 exec 3>&-; soon no_logs"
            ),
            &["a", "b", "alive", "0"],
        );
    }
}

#[test]
fn a_file_replaced_over_and_over_can_always_be_read() {
    let t = scratch!();
    t.sh("shunt mount log s m; echo whole > m/f");
    t.python(
        "import os
if (writer := os.fork()) == 0:
    for _ in range(2000):
        open('m/new', 'w').write('whole\\n'); os.rename('m/new', 'm/f')
    os._exit(0)
while os.waitpid(writer, os.WNOHANG)[0] == 0:
    assert open('m/f').read() == 'whole\\n' and os.stat('m/f').st_size == 6",
    );
}

#[test]
fn an_open_file_goes_on_when_it_is_flattened() {
    for mode in MODES {
        let t = scratch!();
        expect(
            &t,
            &format!(
                "shunt mount log s m -o {mode}; exec 3> m/f 4< m/f; echo one >&3
                 shunt flatten s/f > /dev/null; echo two >&3; echo three >> m/f; cat <&4 | xargs; xargs < s/f"
            ),
            &["one two three", "one two three"],
        );
    }
}

#[test]
fn what_logs_cannot_serve_is_flattened() {
    let t = scratch!();
    expect(
        &t,
        "shunt mount log s m; for f in given regrouped capable original; do echo $f > m/$f; done
         chown 2001 m/given; chgrp 2001 m/regrouped; setcap cap_net_raw+p m/capable; cp /usr/bin/id m/library
         cp s/original s/copy; cat m/copy; echo changed >> m/copy
         for f in given regrouped capable library copy; do logged s/$f; done | xargs
         cat s/given m/original s/copy | xargs; m/library -u",
        &["original", "plain logged plain plain plain", "given original original changed", "0"],
    );
}

#[test]
fn damage_is_an_error_that_names_the_file_and_can_be_removed() {
    for mode in MODES {
        let t = scratch!();
        t.expect(
            &format!(
                "shunt mount log s m; echo precious > m/flipped; echo gone > m/lost; shunt unmount m
                 rm $(grep -rl gone s/.shunt); log=$(grep -rl precious s/.shunt)
                 printf X | dd of=$log bs=1 conv=notrunc status=none seek=$(grep -abo precious $log | cut -d: -f1)
                 shunt mount -f log s m -o {mode} 2> said & soon mountpoint -q m
                 error cat m/flipped; error cat m/lost; error stat m/lost; rm -f m/flipped m/lost; ls m
                 soon shunt unmount m; wait; grep -o 's/[a-z]*: damaged' said | sort -u"
            ),
            &[
                "Input/output error",
                "Input/output error",
                "Input/output error",
                "s/flipped: damaged",
                "s/lost: damaged",
            ],
        );
    }
}

#[test]
fn other_users_get_logs_of_their_own_and_what_the_modes_allow() {
    let t = scratch!();
    expect(
        &t,
        "mkdir -m 777 s/d; shunt mount log s m -o allow_other
         ada sh -ec 'seq 3 > m/d/public; umask 077; echo secret > m/d/private; echo x > m/d/set; chmod 6777 m/d/set'
         logged s/d/public; find s/.shunt/2001 ! -uid 2001; bob xargs -a m/d/public; bob stat -c %s m/d/private
         error bob cat m/d/private; error bob truncate -s 0 m/d/public; error bob touch m/new
         bob sh -c 'seq 5000 | dd bs=10 status=none >> m/d/set'; stat -c %a m/d/set; find s/.shunt/2001 ! -uid 2001",
        &["logged", "1 2 3", "7", "Permission denied", "Permission denied", "Permission denied", "777"],
    );
}

#[test]
fn a_store_inside_the_store_and_another_file_system_are_served_too() {
    let t = scratch!();
    expect(
        &t,
        "shunt mount log s/inner m; mkdir m/d; for f in stays leaves d/f; do echo $f > m/$f; done; shunt unmount m
         mkdir s/other; mount -t tmpfs none s/other; shunt mount log s m
         echo more >> m/inner/stays; mv m/inner/leaves m/inner/d m; echo foreign > m/other/f
         cat m/inner/stays s/leaves m/d/f s/other/f | xargs; rm m/inner/stays; gone() { (($(logs s/inner) == 0)); }; soon gone",
        &["stays more leaves d/f foreign"],
    );
}

#[test]
fn the_mount_may_cover_its_store() {
    let t = scratch!();
    expect(
        &t,
        "shunt mount log s s; seq 3 > s/f; xargs < s/f; mv s/f s/g; shunt unmount s; logged s/g",
        &["1 2 3", "logged"],
    );
}

#[test]
fn an_exclusive_mount_is_alone() {
    let t = scratch!();
    let (locked_out, not_alone) = (
        "it is mounted with cache=exclusive; use that mount, or mount it without the option",
        "cache=exclusive needs it alone, but `shunt run` or another mount is using it",
    );
    t.expect(
        "mkdir n; shunt mount log s m -o cache=exclusive; error shunt mount log s n; shunt unmount m
         shunt mount log s m; error shunt mount log s n -o cache=exclusive; error shunt mount log s n",
        &[locked_out, not_alone, "succeeded"],
    );
}

#[test]
fn two_hosts_see_what_the_other_has_closed() {
    let t = scratch!();
    t.expect(
        "mkdir n; SHUNT_HOST=one shunt mount log s m; SHUNT_HOST=two shunt mount log s n
         for i in 1 2 3; do echo m$i >> m/f; echo n$i >> n/f; done; xargs < m/f
         printf XX | dd of=m/f conv=notrunc status=none; truncate -s 6 n/f; xargs < n/f; stat -c %s m/f",
        &["m1 n1 m2 n2 m3 n3", "XX n1", "6"],
    );
}

#[test]
fn a_new_file_keeps_its_set_id_bits() {
    let t = scratch!();
    t.expect(
        "chmod 1777 s; shunt mount log s m -o allow_other
         setpriv --reuid 65534 --regid 65534 --clear-groups perl -MFcntl -e 'sysopen F, q(m/f), O_WRONLY | O_CREAT, 06755'
         stat -c %a m/f s/f",
        &["6755", "6755"],
    );
}

#[test]
fn a_store_inside_the_mount_has_plain_files_of_its_own() {
    let t = scratch!();
    t.expect(
        "shunt mount log s m; shunt run m/inner -- true 2> said; shunt unmount m; cat s/inner/.shunt/format",
        &["1"],
    );
}
