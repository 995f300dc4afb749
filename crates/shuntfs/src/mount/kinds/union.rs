//! mergerfs's options.

use std::path::Path;

use anyhow::{Result, anyhow, bail};
use shunt_fuse::{Mount, RawOption};
use shunt_stack::{Refusal, Union, UnionOptions, read_lines, require_utf8};

use super::Request;

/// Where mergerfs's differ from ours.
const MERGERFS_DEFAULTS: &str = "category.create=pfrd,minfreespace=4G,moveonenospc=pfrd,ignorepponrename=false,\
                                 cache.files=off,cache.negative-entry=0,cache.readdir=false,cache.symlinks=false";
/// mergerfs's own limit on files that name each other.
const MAX_NESTING: usize = 6;

/// Puts the lines of each `config=` file in its place.
pub fn expand_config_files(mut options: Vec<RawOption>) -> Result<Vec<RawOption>> {
    for _ in 0..=MAX_NESTING {
        if options.iter().all(|option| option.name != "config") {
            return Ok(options);
        }
        for option in std::mem::take(&mut options) {
            match &*option.name {
                "config" => {
                    read_lines(Path::new(option.bytes()?), |line| read_line(line).map(|option| options.push(option)))?
                }
                _ => options.push(option),
            }
        }
    }
    bail!("option `config`: the files name each other in a circle")
}

fn read_line(line: &str) -> Result<RawOption, String> {
    require_utf8(line)?;
    let (name, value) = line.split_once('=').map_or((line, None), |(name, value)| (name.trim(), Some(value.trim())));
    if name.is_empty() || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter)) {
        return Err(format!("expected NAME or NAME=VALUE, not {line:?}"));
    }
    Ok(RawOption { name: name.into(), value: value.map(Into::into) })
}

/// Whether the last word on a switch of mergerfs's turns it on.
pub fn is_switched_on(options: &[RawOption], name: &str) -> bool {
    let mut settings = UnionOptions::default();
    options
        .iter()
        .filter(|option| option.name.replace('_', "-") == name)
        .for_each(|option| _ = set(&mut settings, option));
    settings.is_on(name)
}

fn set(options: &mut UnionOptions, option: &RawOption) -> Result<()> {
    options.set(&option.name, option.value.as_deref().unwrap_or_default()).map_err(|refusal| match refusal {
        Refusal::Unknown => option.unsupported().into(),
        Refusal::Lacking => anyhow!("option `{}` is not supported: Shunt has only its default", option.name),
        Refusal::Expected(what) => option.invalid(what).into(),
        Refusal::Branches(complaint) => anyhow!(complaint),
    })
}

pub(super) fn mount(mut request: Request) -> Result<Mount> {
    let mut options = UnionOptions::default();
    let is_drop_in = request.order.is_drop_in;
    if is_drop_in {
        RawOption::split(MERGERFS_DEFAULTS.as_ref()).iter().try_for_each(|option| set(&mut options, option))?;
        // There `passthrough.io` for writers is the end of `moveonenospc`; here only of its default.
        let is_for_writers =
            |option: &RawOption| option.name.starts_with("passthrough") && matches!(option.text(), Ok("rw" | "wo"));
        if request.own.iter().any(is_for_writers) {
            set(&mut options, &RawOption::new("moveonenospc=false"))?;
        }
    }
    if let Some(seconds) = request.mirror.lifetimes.missing_names.map(|lifetime| lifetime.as_secs_f64()) {
        set(&mut options, &RawOption::new(format!("cache.negative-entry={seconds}")))?;
    }
    set(&mut options, &RawOption { name: "branches".into(), value: Some(request.order.source.clone()) })?;
    request.own.iter().try_for_each(|option| set(&mut options, option))?;

    let paths: Vec<_> = options.branches.iter().map(|branch| &*branch.path).collect();
    match paths.first() {
        None => bail!("a union needs a branch"),
        // Some may come later. But a line on which none is right is more likely a mistake.
        Some(first)
            if !is_drop_in
                && !request.order.has("branches-mount-timeout")
                && paths.iter().all(|path| is_missing(path)) =>
        {
            bail!("branch `{}`: no such directory", first.display())
        }
        Some(_) if is_drop_in && paths.contains(&request.mountpoint) => bail!("the mountpoint is among the branches"),
        Some(_) => {}
    }
    if !request.order.has("fsname") && (is_drop_in || request.order.source.is_empty()) {
        request.common.source = without_common_start(&paths);
    }
    options.source_name.clone_from(&request.common.source);
    request.mount(Union::new(options, request.mirror.clone())?)
}

/// A server that hangs is not asked.
fn is_missing(path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    statx(CWD, path, AtFlags::STATX_DONT_SYNC, StatxFlags::empty())
        .is_err_and(|error| error == rustix::io::Errno::NOENT)
}

/// mergerfs's name for a pool.
fn without_common_start(paths: &[&Path]) -> String {
    let texts: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    let is_shared = |end: &usize| texts.len() > 1 && texts.iter().all(|text| text.get(..*end) == texts[0].get(..*end));
    let start = texts[0].char_indices().map(|(at, _)| at).take_while(is_shared).last().unwrap_or(0);
    texts.iter().map(|text| &text[start..]).collect::<Vec<_>>().join(":")
}
