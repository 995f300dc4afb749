//! `audit`.

use serde_json::{Value, json};

use crate::harness::Scratch;

fn events(t: &Scratch, options: &str, script: &str) -> Vec<Value> {
    let log = t.sh(&format!("rm -f log; chmod 777 s; shunt mount audit s m -o allow_other,log=log,{options}; {{ {script}; }} > /dev/null; shunt unmount m; cat log"));
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Without the first and last lines, which are the mount's own.
fn brief(events: &[Value]) -> Vec<String> {
    let words = |event: &Value| {
        ["op", "path", "to", "result"]
            .map(|field| event[field].as_str())
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" ")
    };
    events[1..events.len() - 1].iter().map(words).collect()
}

#[test]
fn it_says_who_did_what_to_which_path_with_what_result() {
    let t = scratch!();
    let events = events(
        &t,
        "exclude-ops=opendir:lookup:getattr:close:getxattr:statfs:write",
        "ada mkdir m/d; ada sh -c ': > m/d/f'; mv m/d m/e; ln m/e/f m/g; chmod 600 m/g; error rmdir m/e; rm m/g; ln -s e m/l",
    );
    assert_eq!(
        brief(&events),
        [
            "mkdir /d ok",
            "create /d/f ok",
            "rename /d /e ok",
            "link /e/f /g ok",
            "chmod /g ok",
            "rmdir /e ENOTEMPTY",
            "unlink /g ok",
            "symlink /l ok"
        ]
    );
    let mkdir = &events[1];
    assert_eq!(
        [&mkdir["uid"], &mkdir["gid"], &mkdir["program"], &mkdir["mode"]],
        [&json!(2001), &json!(2001), &json!("mkdir"), &json!("0755")]
    );
    assert!(mkdir["pid"].as_u64().unwrap() > 0 && mkdir["time"].as_str().unwrap().ends_with('Z'));
}

#[test]
fn it_says_what_is_hidden_and_can_see_all_of_it() {
    let t = scratch!();
    t.sh("echo text > s/f; install -m 600 /dev/null s/private; mkfifo -m 600 s/fifo");
    let (filter, script) =
        ("ops=read:write:open", "dd if=m/f count=1 status=none; echo more >> m/f; error ada cat m/private");

    let fast = events(&t, &format!("{filter},fast"), script);
    let hidden: Vec<_> = fast[0]["hidden"].as_array().unwrap().iter().map(|spot| &spot["turn_off_with"]).collect();
    assert_eq!(hidden, ["direct_io", "cache=none", "complete"]);
    assert!(!brief(&fast).iter().any(|event| event.contains("EACCES")));

    let complete = events(
        &t,
        &format!("{filter},complete"),
        &format!("{script}; [[ $(error ada timeout 5 cat m/fifo) == Perm* ]]"),
    );
    assert_eq!(complete[0]["hidden"], json!([]));
    assert_eq!(brief(&complete), ["open /f ok", "read /f ok", "open /f ok", "write /f ok", "open /private EACCES"]);
    assert_eq!((&complete[4]["bytes"], &complete[3]["flags"]), (&json!(5), &json!(["write", "append"])));
}

#[test]
fn filters_choose_by_path_user_and_result() {
    let t = scratch!();
    let script = "mkdir m/a.c m/b.c m/c.h; ada mkdir m/d.c; mkdir m/a.c/e.c; error rmdir m/a.c; rm -r s/*";
    let chosen = |options: &str| brief(&events(&t, &format!("ops=mkdir:rmdir,{options}"), script));
    assert_eq!(chosen("include=*.c,exclude=/b*,exclude=/d*,result=ok"), ["mkdir /a.c ok", "mkdir /a.c/e.c ok"]);
    assert_eq!(chosen("uid=2001:2002"), ["mkdir /d.c ok"]);
    assert_eq!(chosen("result=error"), ["rmdir /a.c ENOTEMPTY"]);
}

#[test]
fn any_name_stays_one_line_of_text() {
    let t = scratch!();
    let events = events(&t, "ops=mkdir", r#"mkdir m/$'a\n"b' m/$'\xff'"#);
    assert_eq!((&events[1]["path"], &events[1]["path_hex"]), (&json!("/a\n\"b"), &Value::Null));
    assert_eq!((&events[2]["path"], &events[2]["path_hex"]), (&json!("/\u{fffd}"), &json!("2fff")));
}

#[test]
fn reads_and_writes_are_logged_unless_speed_is_chosen() {
    let t = scratch!();
    let script = "echo text > m/f; for _ in 1 2; do dd if=m/f count=1 status=none; done";
    assert_eq!(brief(&events(&t, "ops=read:write", script)), ["write /f ok", "read /f ok", "read /f ok"]);
}

#[test]
fn an_operation_that_cannot_be_logged_fails_unless_told_otherwise() {
    let t = scratch!();
    t.expect(
        "mkdir small; mount -t tmpfs -o size=256k none small
         fill() { cat /dev/zero > small/filler 2> /dev/null || true; for n in {1..3000}; do : > m/$1$n || break; done 2> /dev/null; }
         shunt mount audit s m -o log=small/log; fill a; error mkdir m/refused; test ! -e s/refused
         rm small/filler; soon mkdir m/later; shunt unmount m
         [[ $(grep -c '\"op\":\"create\".*\"ok\"' small/log) == $(ls s | grep -c ^a) ]]
         shunt mount audit s m -o log=small/log,on-log-error=continue; fill b; error mkdir m/allowed",
        &["Input/output error", "succeeded"],
    );
}

#[test]
fn a_file_with_two_names_is_logged_by_the_one_that_was_used() {
    let t = scratch!();
    t.sh("mkdir s/secret s/backup; echo key > s/secret/key; ln s/secret/key s/backup/key");
    let script =
        "exec 3<> m/secret/key; ls -l m/secret m/backup; stat m/backup/key; echo new >&3; chmod 600 m/secret/key
                  exec 3>&-";
    for filter in ["", ",include=/secret/*"] {
        let events = events(&t, &format!("ops=open:write:chmod{filter}"), script);
        assert_eq!(brief(&events), ["open /secret/key ok", "write /secret/key ok", "chmod /secret/key ok"]);
    }
}

#[test]
fn a_log_inside_the_source_can_be_read_to_its_end() {
    for options in ["", ",complete"] {
        scratch!().expect(
            &format!(
                r#"shunt mount audit s m -o log=s/log{options}; timeout 20 dd if=m/log of=copy bs=16 status=none
                grep -c '"op":"open","path":"/log"' copy"#
            ),
            &["1"],
        );
    }
}
