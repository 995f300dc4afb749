//! Finds a library's system calls and plans their diversion. A disassembler would slow every
//! program's start, so this is part of the `shunt` binary, which the patcher runs as `shunt sites`.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod arch;
mod functions;
mod image;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::string::ToString;

use anyhow::{Context, Result, ensure};
use syscalls::Sysno;

use self::functions::Survey;
use self::image::Image;
use crate::protocol::CALL_LIMIT;
use crate::protocol::plan::{Plan, Role};

/// Plans the diversion of the calls numbered `hooked`, in the code that is mapped from `offset` of
/// the ELF file on the standard input. The plan goes to the standard output, and to `cache`.
pub fn run(offset: u64, hooked: &[u32], cache: &Path) -> Result<()> {
    #[allow(unsafe_code)]
    // SAFETY: a program has the file mapped as code, so nobody changes it.
    let file = unsafe { memmap2::Mmap::map(&std::io::stdin()) }?;
    let image = Image::parse(&file, offset)?;
    let plan = plan(&image, hooked).unwrap_or_else(|why| Plan {
        role: Role::Unserved,
        code: why.to_string().into(),
        ..Plan::default()
    });
    let bytes = plan.encode();
    // The patcher keeps the empty plans, in its index. Another user's cache is not ours to write.
    if plan.role == Role::Unserved || !plan.patches.is_empty() {
        let _ = keep(&bytes, cache);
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

/// Puts a whole file at `path`, or none.
pub fn keep(bytes: &[u8], path: &Path) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().context("no directory")?)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(PermissionsExt::from_mode(0o644))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
