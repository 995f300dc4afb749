//! `shunt sites`: finds a library's system calls and plans their diversion, for the preloaded
//! library, which runs it the first time that it meets a build of libc.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::abi::{PF_X, PT_LOAD, SHF_EXECINSTR};
use elf::endian::LittleEndian;
use shunt_preload::protocol::plan::{Patch, Plan};

#[derive(clap::Args)]
pub struct Arguments {
    library: PathBuf,
    /// The system calls that have hooks
    #[arg(required = true, value_delimiter = ',', num_args = 1, action = clap::ArgAction::Set)]
    numbers: Vec<u32>,
    /// Where to keep a copy of the plan, if that is allowed
    cache: PathBuf,
}

/// A stretch of a library as it is loaded.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    address: u64,
    bytes: &'a [u8],
}

pub struct Image<'a> {
    code: Vec<Span<'a>>,
    segments: Vec<Span<'a>>,
}

impl<'a> Image<'a> {
    fn parse(file: &'a [u8]) -> Result<Self> {
        let elf = ElfBytes::<LittleEndian>::minimal_parse(file)?;
        let loaded: Vec<_> = elf.segments().into_iter().flatten().filter(|header| header.p_type == PT_LOAD).collect();
        let segment = |header| elf.segment_data(header).map(|bytes| Span { address: header.p_vaddr, bytes });
        let sections = elf
            .section_headers()
            .into_iter()
            .flatten()
            .filter(|header| header.sh_flags & u64::from(SHF_EXECINSTR) != 0);
        let section = |header| elf.section_data(&header).map(|(bytes, _)| Span { address: header.sh_addr, bytes });
        // Older linkers put constants in the executable segment, and only sections tell them apart.
        let mut code: Vec<_> = sections.map(section).collect::<Result<_, _>>()?;
        if code.is_empty() {
            code = loaded.iter().filter(|header| header.p_flags & PF_X != 0).map(segment).collect::<Result<_, _>>()?;
        }
        Ok(Self { code, segments: loaded.iter().map(segment).collect::<Result<_, _>>()? })
    }

    /// The bytes from `address` to the end of its segment.
    fn bytes_at(&self, address: u64) -> &'a [u8] {
        let rest = |span: &Span<'a>| {
            span.bytes.get(address.checked_sub(span.address)? as usize..).filter(|rest| !rest.is_empty())
        };
        self.segments.iter().find_map(rest).unwrap_or_default()
    }

    /// A jump from `at` to the stub that `plan` gets next.
    fn patch(&self, at: u64, plan: &Plan) -> Patch {
        let original = std::array::from_fn(|index| self.bytes_at(at).get(index).copied().unwrap_or(0));
        Patch { at: at as u32, stub: plan.code.len() as u32, original }
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let plan = plan(&arguments.library, &arguments.numbers.iter().copied().collect());
    let plan = plan.with_context(|| format!("cannot hook {}", arguments.library.display()))?.encode();
    // Another user's cache is not ours to write.
    let _ = keep(&plan, &arguments.cache);
    std::io::stdout().write_all(&plan).and_then(|()| std::io::stdout().flush())?;
    Ok(ExitCode::SUCCESS)
}

fn plan(library: &Path, hooked: &BTreeSet<u32>) -> Result<Plan> {
    let file = std::fs::read(library)?;
    let image = Image::parse(&file)?;
    ensure!(!image.code.is_empty(), "it has no code");
    arch::plan(&image, hooked)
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
