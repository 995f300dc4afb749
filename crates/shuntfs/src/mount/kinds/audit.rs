//! The options of `audit`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use shunt_fuse::{Mount, OptionError, RawOption};
use shunt_stack::{Audit, AuditFormat, AuditLog, AuditOptions, LoggedFs, OPERATIONS, Pattern, Transfers};
use shunt_vfs::CacheMode;

use super::Request;
use super::accounts::user;

pub(super) fn mount(mut request: Request) -> Result<Mount> {
    let mut options = AuditOptions::default();
    let filter = &mut options.filter;
    let (mut log_path, mut rules, mut is_loggedfs, mut is_fast) = (None, None, false, false);
    for option in &request.own {
        match &*option.name {
            "log" => log_path = Some(option.bytes()?),
            "config" => rules = Some(option.bytes()?),
            "format" => is_loggedfs = is_second_of(option, ["json", "loggedfs"])?,
            "on-log-error" => options.goes_on_without_log = is_second_of(option, ["fail", "continue"])?,
            "result" => filter.succeeded = Some(!is_second_of(option, ["ok", "error"])?),
            "complete" => options.refusals = option.flag()?,
            "fast" => is_fast = option.flag()?,
            "include" => filter.include.push(glob(&request, option)?),
            "exclude" => filter.exclude.push(glob(&request, option)?),
            "ops" => filter.operations.extend(operations(option)?),
            "exclude-ops" => filter.excluded_operations.extend(operations(option)?),
            "uid" => {
                for name in option.text()?.split(':') {
                    filter.uids.push(user(option, name)?);
                }
            }
            _ => bail!(option.unsupported()),
        }
    }
    let own_user = rustix::process::geteuid().as_raw();
    if !request.mirror.allow_other && !filter.uids.is_empty() && !filter.uids.contains(&own_user) {
        bail!("option `uid` can never match: without `allow_other` no other user gets in");
    }
    if is_loggedfs || rules.is_some() {
        options.format = AuditFormat::LoggedFs(loggedfs(request.mountpoint, rules)?);
    }
    options.transfers = match request.common.direct_io || options.refusals {
        false if is_fast => Transfers::None,
        false if request.order.is_drop_in => Transfers::Uncached,
        _ => Transfers::All,
    };
    // LoggedFS has the kernel check permissions only for a public mount.
    options.refusals |= request.order.is_drop_in && !request.mirror.allow_other;
    if options.refusals {
        (request.mirror.cache, request.mirror.trusts_kernel_threads) = (CacheMode::None, false);
    }
    let audit = Audit::new(request.open_mirror()?, options, || open_log(&request, log_path))?;
    request.mount(audit)
}

fn open_log(request: &Request, path: Option<&OsStr>) -> io::Result<AuditLog> {
    match path {
        Some(path) => {
            let opened = File::options().append(true).create(true).mode(0o600).open(path).map(AuditLog::File);
            opened.map_err(|error| io::Error::other(format!("cannot open the log {}: {error}", path.display())))
        }
        None if request.order.foreground => Ok(AuditLog::File(io::stdout().as_fd().try_clone_to_owned()?.into())),
        None if request.order.is_drop_in => {
            if !Path::new("/dev/log").exists() {
                tracing::warn!("there is no system log, so nothing is recorded until there is one; -l names a file");
            }
            Ok(AuditLog::System)
        }
        None => Err(io::Error::other("audit needs `-o log=FILE`, or -f to log to standard output")),
    }
}

fn loggedfs(mountpoint: &Path, rules: Option<&OsStr>) -> Result<LoggedFs> {
    let mut format = LoggedFs::new(mountpoint);
    if let Some(path) = rules {
        let xml = if path == "-" { io::stdin().lock().bytes().collect() } else { std::fs::read(path) };
        let configure = |xml: Vec<u8>| format.configure(&String::from_utf8_lossy(&xml)).map_err(|error| anyhow!(error));
        let outcome = xml.map_err(|error| anyhow!(error)).and_then(configure);
        outcome.with_context(|| path.display().to_string())?;
    }
    Ok(format)
}

fn is_second_of(option: &RawOption, words: [&str; 2]) -> Result<bool, OptionError> {
    let value = option.text()?;
    if words.contains(&value) { Ok(value == words[1]) } else { Err(option.invalid(words.join(" or "))) }
}

/// Refuses one that starts with the place of the mount or its source, unless the source has such a path inside.
fn glob(request: &Request, option: &RawOption) -> Result<Pattern> {
    let (text, source) = (option.text()?, request.source());
    for top in [request.mountpoint.into(), std::path::absolute(source)?, source.canonicalize().unwrap_or_default()] {
        if let (Ok(rest), Ok(inside)) = (Path::new(text).strip_prefix(&top), top.strip_prefix("/"))
            && !source.join(inside).exists()
        {
            let name = &option.name;
            bail!("option `{name}={text}` can never match: paths start at the mount's root, as in /{}", rest.display());
        }
    }
    Ok(option.parsed("a glob")?)
}

fn operations(option: &RawOption) -> Result<Vec<String>, OptionError> {
    let names: Vec<_> = option.text()?.split(':').map(String::from).collect();
    if !names.iter().all(|name| OPERATIONS.contains(&&**name)) {
        return Err(option.invalid(format!("some of {}", OPERATIONS.join(":"))));
    }
    Ok(names)
}
