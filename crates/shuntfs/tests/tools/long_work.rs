//! Progress bars, and interruption.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::harness::Scratch;
use crate::import_plfs::Container;

/// A logged file with garbage, and a PLFS container, that both hold the bytes of `big`.
fn prepare(mebibytes: usize) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("data big {}", mebibytes << 10));
    scratch.sh("job 'cp big s/f; dd if=big of=s/f bs=1M count=1 conv=notrunc status=none'");
    Container::new(&scratch.path("backend/imported")).write(1, 0, &std::fs::read(scratch.path("big")).unwrap(), 1.0);
    scratch
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    prepare(4).expect(
        r#"
        for tool in 'check s' 'compact s' 'flatten s' 'import-plfs backend s'; do
            TERM=xterm script -qec "stty cols 100 rows 30; shunt $tool" /dev/null >screen
            grep -aoE -m 1 '[a-z]+ing .*/[0-9.]+ MiB' screen | cut -d ' ' -f 1 | uniq
        done
        "#,
        &["checking", "compacting", "flattening", "importing"],
    );
}

/// Sends `signal` to the tool at a moment when `is_under_way` succeeds, and returns what it said.
fn interrupt(scratch: &Scratch, arguments: &str, is_under_way: &str, signal: Signal) -> String {
    let mut command = scratch.command("shunt");
    let tool = command.args(arguments.split(' ')).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let pid = Pid::from_child(&tool);
    // On this process's own schedule the tool could finish between two looks.
    loop {
        kill_process(pid, Signal::STOP).unwrap();
        let (_, status) = waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped(), "`shunt {arguments}` was never seen at work");
        if scratch.sh(&format!("if {is_under_way}; then echo yes; fi")) == "yes\n" {
            break;
        }
        kill_process(pid, Signal::CONT).unwrap();
        std::thread::sleep(Duration::from_millis(1));
    }
    [signal, Signal::CONT].into_iter().for_each(|signal| kill_process(pid, signal).unwrap());
    let output = tool.wait_with_output().unwrap();
    assert_eq!(output.status.signal(), Some(signal.as_raw()));
    String::from_utf8(output.stderr).unwrap()
}

const INTERRUPTED: &str = "shunt: interrupted; nothing is lost, and the same command goes on from here\n";
const MEBIBYTES: usize = 128;

#[test]
fn an_interrupted_flattening_leaves_the_file_logged() {
    let (scratch, is_under_way) = (prepare(MEBIBYTES), "(($(stat -c %s s/f) > 331))");
    assert_eq!(interrupt(&scratch, "flatten s", is_under_way, Signal::INT), INTERRUPTED);
    scratch.expect("stat -c %s s/f", &["331"]);
    interrupt(&scratch, "flatten s", is_under_way, Signal::KILL);
    scratch.expect(
        "same big s/f; shunt check --repair s; stat -c %s s/f; shunt flatten s; cmp big s/f",
        &["s/f: a flattening was cut short; its space is freed", "1 logged file checked, 0 orphans, 0 damaged", "331"],
    );
}

#[test]
fn an_interrupted_compaction_or_import_goes_on_the_next_time() {
    let scratch = prepare(MEBIBYTES);
    let is_under_way = format!("(($(used) > {}))", scratch.sh("used").trim());
    for (arguments, name) in [("compact s", "f"), ("import-plfs backend s", "imported")] {
        assert_eq!(interrupt(&scratch, arguments, &is_under_way, Signal::TERM), INTERRUPTED);
        scratch.expect(&format!("if {is_under_way}; then logs; fi; ls -A s | xargs"), &[".shunt f"]);
        interrupt(&scratch, arguments, &is_under_way, Signal::KILL);
        scratch.sh(&format!("shunt {arguments}; same big s/{name}"));
    }
    scratch.expect(
        &format!("(($(used) < {})); ls -A s | xargs; shunt check s", (2 * MEBIBYTES + 1) << 10),
        &[".shunt f imported", "2 logged files checked, 0 orphans, 0 damaged"],
    );
}
