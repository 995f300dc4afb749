//! Builds the preloaded library, so that the binary can carry it.
//!
//! Cargo cannot yet make one package's shared object a dependency of another, and the library
//! needs a profile of its own.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use walkdir::WalkDir;

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"))
}

/// Whether rustc can build an empty library with `option`.
fn links_with(option: &str, target: &str, out: &Path) -> bool {
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["/dev/null", "--crate-type=cdylib", option, "--target", target, "--out-dir"]).arg(out);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.output().is_ok_and(|output| output.status.success())
}

fn main() {
    let (target, out) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")));
    let profile = if variable("PROFILE") == "release" { "preload" } else { "preload-dev" };
    // One directory serves check, clippy, build and test.
    let work = out.ancestors().nth(3).unwrap_or(&out).join("preload");

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--quiet", "--manifest-path=../shunt-preload/Cargo.toml", "--features=library"]);
    cargo.args(["--crate-type=cdylib", "--profile", profile, "--target", &target, "--target-dir"]).arg(&work);
    // It must be started before any library whose initialiser could open a file.
    cargo.args(["--", "-Clink-arg=-Wl,-z,initfirst,-z,nodelete,-z,defs,-soname,libshunt.so"]);
    // The C runtime's start and end would cost each process four searches for a symbol, and two page faults.
    cargo.arg("-Clink-arg=-nostartfiles");
    // Each mapping slows a process's start and its forks. Only lld, and newer versions of GNU ld, know this option.
    cargo.args(Some("-Clink-arg=-Wl,--no-rosegment").filter(|option| links_with(option, &target, &out)));
    // A cancelled thread unwinds through the hooks.
    cargo.arg("-Cforce-unwind-tables");
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    if target.starts_with("x86_64") {
        // The store needs it anyway, and each commit would otherwise call it through a pointer.
        let inherited = variable("CARGO_ENCODED_RUSTFLAGS");
        let flags = inherited.split('\x1f').filter(|flag| !flag.is_empty()).chain(["-Ctarget-feature=+cmpxchg16b"]);
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.collect::<Vec<_>>().join("\x1f"));
    }
    assert!(cargo.status().is_ok_and(|status| status.success()), "the preloaded library did not build");

    let library = fs::read(work.join(&target).join(profile).join("libshunt_preload.so")).expect("it was just built");
    fs::write(out.join("libshunt.so"), &library).expect("OUT_DIR can be written");
    // The decoder's plans are cached beside the library, so a new decoder needs a new place too.
    let decoder = WalkDir::new("../shunt-preload/src/decoder").sort_by_file_name().into_iter().flatten();
    let decoder: Vec<_> = decoder.filter_map(|entry| fs::read(entry.path()).ok()).collect();
    let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((&library, decoder));
    println!("cargo::rustc-env=SHUNT_LIBRARY_HASH={hash:016x}");
    for source in ["shunt-preload", "shunt-log/src", "shunt-log/Cargo.toml"] {
        println!("cargo::rerun-if-changed=../{source}");
    }
}
