//! The protocol between hosts, on one local directory. The `shuntfs` crate tries it on CephFS.

mod deaths;
mod order;
#[allow(dead_code)]
#[path = "../store/support.rs"]
mod support;

use std::path::Path;

use support::{Process, SMALL, options};

fn host(root: &Path, name: &str) -> Process {
    Process::new(root, options(SMALL, Some(name)))
}
