//! Finds a library's system calls and plans their diversion. A disassembler would slow every
//! program's start, so this is part of the `shunt` binary, which the patcher runs as `shunt sites`.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod arch;
mod cache;
mod functions;
mod image;

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::Path;
use std::string::ToString;
use std::vec::Vec;

use anyhow::{Result, ensure};
use syscalls::Sysno;

pub use self::cache::keep;
use self::functions::Survey;
use self::image::Image;
use crate::protocol::plan::{Plan, Role, USUAL_DISTANCE};
use crate::protocol::{CALL_LIMIT, COPY_SUFFIX, jump};

/// Plans the diversion of the calls numbered `hooked`, in the code that is mapped from `offset` of
/// the ELF file on the standard input. The plan goes to the standard output, and to `cache`.
pub fn run(offset: u64, hooked: &[u32], cache: &Path) -> Result<()> {
    #[allow(unsafe_code)]
    // SAFETY: a program has the file mapped as code, so nobody changes it.
    let file = unsafe { memmap2::Mmap::map(&std::io::stdin()) }?;
    let image = Image::parse(&file, offset)?;
    let mut plan = plan(&image, hooked).unwrap_or_else(|why| Plan {
        role: Role::Unserved,
        code: why.to_string().into(),
        ..Plan::default()
    });
    link_for_usual_place(&mut plan);
    let bytes = plan.encode();
    // The patcher keeps the empty plans, in its index. Another user's cache is not ours to write.
    if plan.role == Role::Unserved || !plan.patches.is_empty() {
        let _ = keep(&bytes, cache, None);
    }
    if plan.role == Role::Glibc && !plan.patches.is_empty() {
        let mut path = cache.as_os_str().to_os_string();
        path.push(COPY_SUFFIX);
        let modified = File::from(std::io::stdin().as_fd().try_clone_to_owned()?).metadata()?.modified()?;
        let _ = keep(&patched(&file, offset, &plan), path.as_ref(), Some(modified));
    }
    Ok(std::io::stdout().write_all(&bytes).and_then(|()| std::io::stdout().flush())?)
}

/// An error says why the code cannot be served.
fn plan(image: &Image<'_>, hooked: &[u32]) -> Result<Plan> {
    ensure!(!image.is_go, "it holds Go code, whose stacks are too small for the hooks");
    let is_hooked = |number: u32| match image.role {
        Role::Loader => [Sysno::openat, Sysno::mmap, Sysno::munmap, Sysno::write, Sysno::writev]
            .iter()
            .any(|&call| call as u32 == number),
        _ => number as usize >= CALL_LIMIT || hooked.contains(&number),
    };
    let plan = arch::plan(image, &Survey::of(image), &is_hooked)?;
    ensure!(plan.patches.is_empty() || !image.has_relocated_code, "the loader rewrites its code");
    Ok(Plan { role: image.role, start: image.start as u32, ..plan })
}

/// From the stubs' byte at `offset` to the library's `address`, with the plan at its usual place.
fn usual_distance(plan: &Plan, offset: u32, address: u32) -> usize {
    (USUAL_DISTANCE + address as usize).wrapping_sub(plan.start as usize + plan.code_at() + offset as usize)
}

fn link_for_usual_place(plan: &mut Plan) {
    for link in plan.links.clone().into_iter().filter(|_| jump::HAS_RELATIVE_LINKS) {
        let distance = usual_distance(plan, link.at, link.target);
        jump::link(&mut plan.code[link.at as usize..], 0, distance);
    }
}

/// The library with its jumps to that place.
fn patched(library: &[u8], offset: u64, plan: &Plan) -> Vec<u8> {
    let mut copy = library.to_vec();
    for patch in &plan.patches {
        let site = offset as usize + patch.at.wrapping_sub(plan.start) as usize;
        jump::put(&mut copy[site..], usual_distance(plan, patch.stub, patch.at), 0);
    }
    copy
}
