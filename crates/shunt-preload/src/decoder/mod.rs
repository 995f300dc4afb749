//! Finds a library's system calls and plans their diversion. A disassembler would slow every
//! program's start, so this is part of the `shunt` binary, which the patcher runs as `shunt sites`.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod image;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Writes the plan for the calls numbered `hooked` to the standard output, and to `cache`.
pub fn run(library: &Path, hooked: &[u32], cache: &Path) -> Result<()> {
    let plan = || {
        let file = std::fs::read(library)?;
        let image = image::Image::parse(&file)?;
        ensure!(!image.code.is_empty(), "it has no code");
        arch::plan(&image, &hooked.iter().copied().chain(crate::protocol::CALL_LIMIT as u32..1024).collect())
    };
    let plan = plan().with_context(|| std::format!("cannot hook {}", library.display()))?.encode();
    // Another user's cache is not ours to write.
    let _ = keep(&plan, cache);
    Ok(std::io::stdout().write_all(&plan).and_then(|()| std::io::stdout().flush())?)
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
