//! How many requests reach the daemon. With `cache=exclusive` no count depends on time.

use std::collections::BTreeMap;

use crate::harness::{Scratch, eventually};

/// The requests that a Python program causes, as in `open=1 release=1`; forgets come when they like.
fn requests_of(t: &Scratch, program: &str) -> String {
    let settled = || {
        let mut counts = BTreeMap::<String, u64>::new();
        eventually(|| {
            let status = t.status();
            let unopened = status["features"].as_array().unwrap().contains(&"no_open".into());
            counts = serde_json::from_value(status["requests"].clone()).unwrap();
            unopened || counts["open"] + counts["create"] == counts["release"]
        });
        counts
    };
    let before = settled();
    t.python(&format!("import os\n{program}"));
    let counts = settled().into_iter().map(|(name, count)| (count - before[&name], name));
    let words: Vec<_> = counts
        .filter(|(count, name)| *count > 0 && name != "forget")
        .map(|(count, name)| format!("{name}={count}"))
        .collect();
    words.join(" ")
}

fn count(requests: &str, opcode: &str) -> u64 {
    let word = requests.split(' ').find_map(|word| word.strip_prefix(opcode)?.strip_prefix('='));
    word.map_or(0, |count| count.parse().unwrap())
}

const FILES: &str = "mkdir s/d; for i in {0..199}; do echo $i > s/d/$i; done; ln -s d/7 s/link";
const READ_ALL: &str = "
for i in range(200):
    f = os.open(f'm/d/{i}', os.O_RDONLY); assert int(os.read(f, 4096)) == i; os.close(f)";
const READ_OFTEN: &str = "for _ in range(200): assert open('m/f').read() == 'x'";

#[test]
fn warm_metadata_costs_none_on_any_layer() {
    for kind in ["mirror", "bind -o force-user=7", "union", "audit -o log=log"] {
        let t = scratch!();
        t.sh(&format!("{FILES}; shunt mount {kind} s m -o cache=exclusive"));
        let look = "for _ in range(50): assert os.stat('m/link').st_size == 2 and not os.path.exists('m/d/no')";
        requests_of(&t, look);
        assert_eq!(requests_of(&t, look), "", "{kind}");
    }
}

#[test]
fn warm_files_and_listings_cost_none_when_read_only_and_exclusive() {
    let t = scratch!();
    t.sh(&format!("{FILES}; shunt mount mirror s m -o ro,cache=exclusive"));
    let walk = format!("assert len(os.listdir('m/d')) == 200{READ_ALL}");
    let cold = requests_of(&t, &walk);
    assert_eq!((count(&cold, "lookup"), count(&cold, "open"), count(&cold, "read")), (1, 1, 200), "{cold}");
    assert_eq!(requests_of(&t, &walk), "");
}

#[test]
fn a_passed_through_file_costs_its_open_and_release() {
    let t = scratch!();
    t.sh(&format!("{FILES}; truncate -s 1M s/d/*; shunt mount mirror s m -o cache=exclusive"));
    if !t.has_feature("passthrough") {
        return;
    }
    let read_all = READ_ALL.replace("4096)", "4096).strip(b'\\0')");
    requests_of(&t, &read_all);
    assert_eq!(requests_of(&t, &read_all), "open=200 release=200");
    let scribble = "
f = os.open('m/d/0', os.O_RDWR)
for i in range(1000):
    os.pwrite(f, b'x' * 4096, i * 7 % 100 * 4096); os.pread(f, 4096, i % 100 * 4096)";
    let requests = requests_of(&t, scribble);
    // The first write looks for file capabilities to drop.
    assert_eq!(requests.replace("getattr=1 ", ""), "getxattr=1 open=1 release=1");
}

#[test]
fn a_small_file_that_is_read_often_keeps_its_attributes_and_bytes_in_the_kernel() {
    for kind in ["mirror", "bind -o perms=a+r", "union"] {
        let t = scratch!();
        t.sh(&format!("echo -n x > s/f; sleep 0.1; shunt mount {kind} s m -o cache=exclusive"));
        let requests = requests_of(&t, READ_OFTEN);
        assert!(count(&requests, "getattr") + count(&requests, "read") < 50, "{kind}: {requests}");
    }
}

#[test]
fn without_passthrough_warm_bytes_come_from_the_page_cache() {
    let t = scratch!();
    t.sh("echo -n x > s/f; sleep 0.1; shunt mount mirror s m -o nopassthrough");
    let requests = requests_of(&t, READ_OFTEN);
    assert!(count(&requests, "read") < 50 && count(&requests, "flush") == 0, "{requests}");

    t.sh(&format!("shunt unmount m; {FILES}; shunt mount mirror s m -o nopassthrough,cache=exclusive"));
    assert_eq!(count(&requests_of(&t, READ_ALL), "read"), 200);
    let warm = requests_of(&t, READ_ALL);
    assert_eq!((count(&warm, "read"), count(&warm, "flush")), (0, 0), "{warm}");
}

#[test]
fn a_cold_long_listing_looks_nothing_up_and_a_short_one_fetches_few_attributes() {
    let long = "assert sum(e.stat().st_size for e in os.scandir('m/d')) == 690";
    for kind in ["mirror", "bind -o perms=a+r", "union"] {
        let t = scratch!();
        t.sh(&format!("{FILES}; shunt mount {kind} s m"));
        let requests = requests_of(&t, long);
        assert_eq!(count(&requests, "lookup"), 1, "{kind}: {requests}");

        t.sh(&format!("shunt unmount m; shunt mount {kind} s m"));
        let requests = requests_of(&t, "assert len(os.listdir('m/d')) == 200");
        assert_eq!(count(&requests, "readdirplus"), 1, "{kind}: {requests}");
    }
}

#[test]
fn stats_counts_one_command() {
    let t = scratch!();
    t.sh("shunt mount mirror s m; mkdir m/before");
    t.expect("shunt stats m -- mkdir m/a m/b | awk '$1 == \"mkdir\" { print $2 }'; shunt stats m -- false >/dev/null || echo $?", &["2", "1"]);
}
