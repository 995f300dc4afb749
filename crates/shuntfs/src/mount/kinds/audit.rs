//! The options of `audit`.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result, bail};
use shunt_fuse::{Mount, OptionError, RawOption};
use shunt_stack::{Audit, AuditOptions, OPERATIONS};
use shunt_vfs::CacheMode;

use super::Request;
use super::accounts::user;

pub(super) fn mount(mut request: Request) -> Result<Mount> {
    let mut options = AuditOptions::default();
    let filter = &mut options.filter;
    let mut log_path = None;
    for option in &request.own {
        match &*option.name {
            "log" => log_path = Some(option.bytes()?),
            "complete" => options.refusals = option.flag()?,
            "include" => filter.include.push(option.parsed("a glob")?),
            "exclude" => filter.exclude.push(option.parsed("a glob")?),
            "ops" => filter.operations.extend(operations(option)?),
            "exclude-ops" => filter.excluded_operations.extend(operations(option)?),
            "uid" => {
                for name in option.text()?.split(':') {
                    filter.uids.push(user(option, name)?);
                }
            }
            "result" => {
                filter.succeeded = match option.text()? {
                    "ok" => Some(true),
                    "error" => Some(false),
                    _ => bail!(option.invalid("ok or error")),
                }
            }
            _ => bail!(option.unsupported()),
        }
    }
    if options.refusals {
        request.mirror.cache = CacheMode::None;
    }
    options.direct_io = request.common.direct_io || options.refusals;

    let mirror = request.open_mirror()?;
    let log = match log_path {
        Some(path) => {
            let opened = File::options().append(true).create(true).mode(0o600).open(path);
            opened.with_context(|| format!("cannot open the log {}", path.display()))?
        }
        None if request.foreground => std::io::stdout().as_fd().try_clone_to_owned()?.into(),
        None => bail!("audit needs `-o log=FILE`, or -f to log to standard output"),
    };
    request.mount(Audit::new(mirror, options, log))
}

fn operations(option: &RawOption) -> Result<Vec<String>, OptionError> {
    let names: Vec<_> = option.text()?.split(':').map(String::from).collect();
    if !names.iter().all(|name| OPERATIONS.contains(&&**name)) {
        return Err(option.invalid(format!("some of {}", OPERATIONS.join(":"))));
    }
    Ok(names)
}
