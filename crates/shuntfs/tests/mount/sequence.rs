//! One random sequence of calls gives the same results in a plain directory and through every door.

const MOUNT: &str = "cd m && {}";
const PRELOAD: &str = "cd s && shunt run . --keep-logs -- {}";

/// `SHUNT_TEST_SEED` tries another sequence.
fn compare(mount: Option<&str>, store: &str, doors: &[&str]) {
    let t = scratch!();
    let seed = std::env::var("SHUNT_TEST_SEED").unwrap_or("1".into());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mount/sequence.py");
    t.sh("mkdir plain b");
    mount.iter().for_each(|mount| _ = t.sh(&format!("shunt mount {mount}")));
    t.sh(&format!("python3 '{script}' {seed} 4000 plain '{store}' '{}'", doors.join("' '")));
    mount.iter().for_each(|_| _ = t.sh("shunt unmount m"));
    if !store.is_empty() {
        t.sh("shunt check s; shunt flatten s; diff -r --exclude .shunt plain s");
    }
}

#[test]
fn through_each_layer() {
    for mount in ["mirror s m", "mirror s m -o nopassthrough", "bind s m -o force-user=0", "union s:b m -o create=mfs"]
    {
        compare(Some(mount), "", &[MOUNT]);
    }
}

#[test]
fn through_a_log_mount() {
    for options in ["cache=auto", "cache=exclusive", "allow_other,nopassthrough"] {
        compare(Some(&format!("log s m -o {options}")), "s", &[MOUNT]);
    }
}

#[test]
fn through_the_preload() {
    compare(None, "s", &[PRELOAD, PRELOAD]);
}

#[test]
fn through_the_preload_with_buffers() {
    compare(
        None,
        "s",
        &["cd s && shunt run . --eager -- {}", "cd s && shunt run . -- {}", "cd s && shunt run . --eager -- {}"],
    );
}

#[test]
fn through_the_preload_and_a_log_mount_at_once() {
    compare(Some("log s m"), "s", &[MOUNT, PRELOAD, PRELOAD]);
}
