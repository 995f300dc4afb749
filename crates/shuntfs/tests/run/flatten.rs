//! `--flatten`: the last writer out makes a file plain.

use crate::harness::Scratch;

#[test]
fn the_last_rank_out_flattens_on_one_host_or_two() {
    for (first, last) in [("h0", "h1"), ("", "")] {
        Scratch::new().expect(
            &format!(
                r#"SHUNT_HOST={last} shunt run s --keep-logs --flatten -- bash -c 'exec 3<>s/f; printf aaaabbbb >&3; touch wrote; soon test -e go' &
                soon test -e wrote
                SHUNT_HOST={first} status shunt run s --keep-logs --flatten -- bash -c 'printf cc >>s/f; echo own >s/g'
                kind s/f s/g; touch go; wait $!; cat s/f s/g; find s/.shunt -path '*/written/*'"#
            ),
            &["status 0", "logged plain", "aaaabbbbccown"],
        );
    }
}

#[test]
fn files_that_the_command_did_not_write_stay_logged() {
    Scratch::new().expect(
        r#"job 'echo 1 >s/read; echo 2 >s/untouched; echo 3 >s/appended; echo 4 >s/cut'
        shunt run s --keep-logs --flatten -- sh -c 'cat s/read >>s/appended; truncate -s 1 s/cut; : >s/empty; echo 5 >s/a; mv s/a s/b'
        kind s/{read,untouched,appended,cut,empty,b}"#,
        &["logged logged plain plain plain plain"],
    );
}

#[test]
fn what_an_inner_run_or_a_process_left_behind_wrote_is_flattened_too() {
    Scratch::new().expect(
        r#"shunt run s --keep-logs --flatten -- bash -c 'shunt run s --keep-logs -- sh -c "echo inner >s/f"
            (exec 3>s/g; echo early >&3; touch wrote; soon test -e go; echo late >&3) >/dev/null 2>&1 &
            soon test -e wrote'
        kind s/f s/g; touch go; printf "early\nlate\n" >whole; soon cmp -s whole s/g; cat s/f"#,
        &["plain logged", "inner"],
    );
}
