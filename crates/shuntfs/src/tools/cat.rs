//! `shunt cat`.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use shunt_log::{Error, Stat, Store, admin, may_be_placeholder};
use shunt_logfs::stores;

use super::files::Finder;
use super::hosts::Company;
use super::job::{Job, shown};

const CHUNK: usize = 1 << 20;
/// Around damage, reads are this short, so that the sound bytes beside it come through.
const SECTOR: usize = 512;

pub fn run(job: &Job, paths: &[PathBuf], salvage: bool) -> Result<()> {
    let (finder, mut out) = (Finder::default(), File::from(io::stdout().as_fd().try_clone_to_owned()?));
    // So reads see what jobs on other hosts have not closed yet.
    let mut hosts = Company::default();
    for path in paths {
        if let Some(store) = store_of_logged(&finder, path) {
            hosts.join(&store, None);
        }
        match print(job, &finder, path, &mut out, salvage) {
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => break,
            outcome => drop(job.attempt(path, || outcome)),
        }
    }
    Ok(())
}

fn store_of_logged(finder: &Finder, path: &Path) -> Option<Arc<Store>> {
    let path = path
        .canonicalize()
        .ok()
        .filter(|path| path.metadata().is_ok_and(|it| may_be_placeholder(it.mode(), it.len())))?;
    finder.stores.at(stores::roots_of(&path).next()?.as_os_str().as_bytes()).ok()
}

fn print(job: &Job, finder: &Finder, path: &Path, out: &mut File, salvage: bool) -> Result<()> {
    let open = || rustix::fs::open(path, OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty());
    let file = match admin::File::open(&finder.stores, open) {
        Ok(Ok(logged)) => logged,
        Ok(Err(plain)) => {
            let mut plain = File::from(plain);
            finder.refuse_altered(path, &plain).and_then(|()| refuse_own_output(&plain, out))?;
            return Ok(io::copy(&mut plain, out).map(drop)?);
        }
        Err(error) => return Err(error.into()),
    };
    let (base, file) = (file.base.as_fd(), &file.handle);
    refuse_own_output(base, out)?;
    let (mut buffer, mut at, mut careful_until, mut lost) = (vec![0; CHUNK], 0, 0, 0);
    loop {
        let is_careful = at < careful_until;
        let count = match file.read(base, Some(at), &mut [&mut buffer[..if is_careful { SECTOR } else { CHUNK }]]) {
            Ok(0) => break,
            Ok(count) => count,
            Err(Error::Damaged(_)) if !is_careful => {
                careful_until = at + CHUNK as u64;
                continue;
            }
            Err(Error::Damaged(_)) if salvage => {
                let count = file.size(base)?.saturating_sub(at).min(SECTOR as u64);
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

fn refuse_own_output(input: impl AsFd, out: &File) -> Result<()> {
    let input = Stat::of(input)?;
    anyhow::ensure!(!input.is_regular() || !input.is_same_file(&Stat::of(out)?), "it is also the output");
    Ok(())
}
