//! `shunt cat`.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use shunt_log::{Error, LoggedFile, Placeholder, Stat};

use super::files::{Finder, attach, leads_to, refuse_appended};
use super::job::{Job, shown};

const CHUNK: usize = 1 << 20;
/// Around damage, reads are this short, so that the sound bytes beside it come through.
const SECTOR: usize = 512;

pub fn run(job: &Job, paths: &[PathBuf], salvage: bool) -> Result<()> {
    let (mut finder, mut out) = (Finder::default(), File::from(io::stdout().as_fd().try_clone_to_owned()?));
    for path in paths {
        match print(job, &mut finder, path, &mut out, salvage) {
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => break,
            outcome => drop(job.attempt(path, || outcome)),
        }
    }
    Ok(())
}

fn print(job: &Job, finder: &mut Finder, path: &Path, out: &mut File, salvage: bool) -> Result<()> {
    let (mut descriptor, file) = open(finder, path)?;
    refuse_own_output(&descriptor, out)?;
    let Some(file) = file else { return Ok(io::copy(&mut descriptor, out).map(drop)?) };
    let (mut buffer, mut at, mut careful_until, mut lost) = (vec![0; CHUNK], 0, 0, 0);
    loop {
        let is_careful = at < careful_until;
        let count = match file.read(at, &mut buffer[..if is_careful { SECTOR } else { CHUNK }]) {
            Ok(0) => break,
            Ok(count) => count,
            Err(Error::Flattened) if file.is_plain_now(&descriptor)? => {
                descriptor.seek(SeekFrom::Start(at))?;
                io::copy(&mut descriptor, out)?;
                break;
            }
            Err(Error::Flattened) => continue,
            Err(Error::Damaged(_)) if !is_careful => {
                careful_until = at + CHUNK as u64;
                continue;
            }
            Err(Error::Damaged(_)) if salvage => {
                let count = file.size()?.saturating_sub(at).min(SECTOR as u64);
                buffer[..SECTOR].fill(0);
                lost += count;
                count as usize
            }
            Err(error) => return Err(error).with_context(|| format!("cannot read byte {at}")),
        };
        out.write_all(&buffer[..count]).context("cannot print it")?;
        at += count as u64;
    }
    if lost > 0 {
        job.fail(format_args!("{}: {lost} damaged bytes came out as zeros; `shunt check` says which", shown(path)));
    }
    Ok(())
}

/// The file, and its logs unless it is plain.
fn open(finder: &mut Finder, path: &Path) -> Result<(File, Option<Arc<LoggedFile>>)> {
    loop {
        let file =
            File::from(rustix::fs::open(path, OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty()).map_err(Error::from)?);
        let Some(placeholder) = Placeholder::read(&file, &Stat::of(&file)?)? else {
            return finder.refuse_altered(path, &file).map(|()| (file, None));
        };
        refuse_appended(&file, &placeholder)?;
        match finder.store_of(path, &placeholder).and_then(|store| Ok(attach(&store, &file, &placeholder)?)) {
            Err(_) if !leads_to(path, &placeholder) => {}
            logged => return Ok((file, logged?)),
        }
    }
}

fn refuse_own_output(input: &File, out: &File) -> Result<()> {
    let input = Stat::of(input)?;
    anyhow::ensure!(!input.is_regular() || !input.is_same_file(&Stat::of(out)?), "it is also the output");
    Ok(())
}
