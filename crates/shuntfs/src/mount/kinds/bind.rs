//! bindfs's options.

use std::num::NonZeroU16;
use std::path::Path;

use anyhow::{Result, bail};
use shunt_fuse::{Mount, RawOption};
use shunt_stack::{Bind, BindOptions, ChangePolicy, LinkRemoval, Permissions, Size, XattrPolicy};
use shunt_stack::{group_id, read_lines, require_utf8, user_id};

use super::Request;
use super::accounts::{group, user};

/// These give files away, which only root can.
#[rustfmt::skip]
const FOR_ROOT: &[&str] = &[
    "map", "map-passwd", "map-passwd-rev", "map-group", "map-group-rev", "uid-offset", "gid-offset", "create-for-user",
    "create-for-group", "create-as-user",
];

pub(super) fn mount(mut request: Request) -> Result<Mount> {
    let (mut options, mut removal) = (BindOptions::default(), LinkRemoval::default());
    for option in &request.own {
        if FOR_ROOT.contains(&&*option.name) && !rustix::process::geteuid().is_root() {
            bail!("option `{}` needs root", option.name);
        }
        match &*option.name {
            "no-allow-other" => {
                request.common.allow_other = !option.flag()?;
                request.mirror.allow_other = request.common.allow_root;
            }
            "enable-lock-forwarding" | "disable-lock-forwarding" => {
                request.mirror.forward_locks = option.flag()? && option.name.starts_with("enable");
            }
            "direct-io" | "no-direct-io" => request.common.direct_io = option.flag()? && option.name == "direct-io",
            "resolve-symlinks" => _ = option.flag()?,
            "resolved-symlink-deletion" => removal = link_removal(option)?,
            // libfuse's, for a page cache that passthrough does without and that is otherwise kept while it is good.
            "kernel_cache" | "auto_cache" => _ = option.flag()?,
            _ if apply_flag(&mut options, option)? => {}
            _ => apply_value(&mut options, option)?,
        }
    }
    if request.order.has("mirror") && request.order.has("mirror-only") && request.order.is_drop_in {
        bail!("options `mirror` and `mirror-only` exclude each other");
    }
    request.mirror.resolve_links = request.order.has("resolve-symlinks").then_some(removal);
    request.mount(Bind::new(request.open_mirror()?, options))
}

fn link_removal(option: &RawOption) -> Result<LinkRemoval> {
    Ok(match option.text()? {
        "deny" => LinkRemoval::Deny,
        "symlink-only" => LinkRemoval::LinkOnly,
        "symlink-first" => LinkRemoval::LinkFirst,
        "target-first" => LinkRemoval::TargetFirst,
        _ => bail!(option.invalid("deny, symlink-only, symlink-first or target-first")),
    })
}

/// False if it is not one of the flags.
fn apply_flag(options: &mut BindOptions, option: &RawOption) -> Result<bool> {
    match &*option.name {
        "create-as-user" => options.create_as_mounter = false,
        "create-as-mounter" => options.create_as_mounter = true,
        "chown-normal" => options.chown = ChangePolicy::Normal,
        "chown-ignore" => options.chown = ChangePolicy::Ignore,
        "chown-deny" => options.chown = ChangePolicy::Deny,
        "chgrp-normal" => options.chgrp = ChangePolicy::Normal,
        "chgrp-ignore" => options.chgrp = ChangePolicy::Ignore,
        "chgrp-deny" => options.chgrp = ChangePolicy::Deny,
        "chmod-normal" => options.chmod = ChangePolicy::Normal,
        "chmod-ignore" => options.chmod = ChangePolicy::Ignore,
        "chmod-deny" => options.chmod = ChangePolicy::Deny,
        "chmod-allow-x" => options.chmod_allow_x = true,
        "xattr-none" => options.xattr = XattrPolicy::None,
        "xattr-ro" => options.xattr = XattrPolicy::ReadOnly,
        "xattr-rw" => options.xattr = XattrPolicy::ReadWrite,
        "delete-deny" => options.delete_deny = true,
        "rename-deny" => options.rename_deny = true,
        "hide-hard-links" => options.hide_hard_links = true,
        "realistic-permissions" => options.realistic_permissions = true,
        "ctime-from-mtime" => options.ctime_from_mtime = true,
        "block-devices-as-files" => options.block_devices_as_files = true,
        "enable-ioctl" => options.enable_ioctl = true,
        // Always so.
        "multithreaded" => {}
        _ => return Ok(false),
    }
    Ok(option.flag()?)
}

fn apply_value(options: &mut BindOptions, option: &RawOption) -> Result<()> {
    let permissions = || option.parsed::<Permissions>("permissions such as 0644:a+X or g=rD:o-rwx");
    let rate = || {
        option
            .parsed::<Size>(Size::EXPECTED)
            .ok()
            .filter(|size| size.0 > 0)
            .ok_or_else(|| option.invalid(Size::EXPECTED))
    };
    match &*option.name {
        // With bindfs's old names, and libfuse's.
        "force-user" | "user" | "owner" | "uid" => options.users.forced = Some(user(option, option.text()?)?),
        "force-group" | "group" | "gid" => options.groups.forced = Some(group(option, option.text()?)?),
        "create-for-user" => options.create_for_user = Some(user(option, option.text()?)?),
        "create-for-group" => options.create_for_group = Some(group(option, option.text()?)?),
        "uid-offset" => options.users.offset = option.parsed("a number")?,
        "gid-offset" => options.groups.offset = option.parsed("a number")?,
        "perms" => options.perms = permissions()?,
        "create-with-perms" => options.create_with_perms = permissions()?,
        "chmod-filter" => options.chmod_filter = permissions()?,
        "umask" => {
            let mask = u16::from_str_radix(option.text()?, 8).map_err(|_| option.invalid("octal bits such as 002"))?;
            options.perms = format!("{:o}", 0o777 & !mask).parse().unwrap_or_default();
        }
        "read-rate" => options.read_rate = Some(rate()?.0),
        "write-rate" => options.write_rate = Some(rate()?.0),
        "forward-odirect" => {
            options.forward_odirect = Some(option.parsed::<NonZeroU16>("an alignment such as 512")?.get().into())
        }
        "map-passwd" | "map-passwd-rev" => add_accounts(&mut options.users.pairs, option, user_id)?,
        "map-group" | "map-group-rev" => add_accounts(&mut options.groups.pairs, option, group_id)?,
        "map" => add_mappings(options, option)?,
        "mirror" | "mirror-only" => {
            options.mirror_only |= option.name == "mirror-only";
            for name in option.text()?.split_terminator([':', ',']) {
                match name.strip_prefix('@') {
                    Some(name) => options.mirror_groups.push(group(option, name)?),
                    None => options.mirror_users.push(user(option, name)?),
                }
            }
        }
        _ => bail!(option.unsupported()),
    }
    Ok(())
}

/// Pairs each id in a file like /etc/passwd with the id that its name has here.
fn add_accounts(pairs: &mut Vec<(u32, u32)>, option: &RawOption, id_here: fn(&str) -> Option<u32>) -> Result<()> {
    let path = Path::new(option.bytes()?);
    Ok(read_lines(path, |line| {
        // These take accounts from NIS, or leave them out.
        if line.starts_with(['+', '-']) {
            return Ok(());
        }
        let mut fields = line.split(':').map(str::trim);
        let (name, listed) = (fields.next().unwrap_or_default(), fields.nth(1).and_then(id_here));
        let listed = listed.ok_or(format!("expected NAME:PASSWORD:ID, not {line:?}"))?;
        require_utf8(name)?;
        let Some(here) = id_here(name) else {
            tracing::warn!("{}: there is no `{name}` here, so {listed} is not mapped", path.display());
            return Ok(());
        };
        let pair = if option.name.ends_with("-rev") { (here, listed) } else { (listed, here) };
        match pairs.iter().find(|other| other.0 == pair.0 || other.1 == pair.1) {
            Some(other) if *other != pair => return Err(format!("the id of `{name}` is mapped twice")),
            Some(_) => {}
            None => pairs.push(pair),
        }
        Ok(())
    })?)
}

fn add_mappings(options: &mut BindOptions, option: &RawOption) -> Result<()> {
    for mapping in option.text()?.split_terminator([':', ',']) {
        let malformed = || option.invalid("USER/USER or @GROUP/@GROUP, separated by colons");
        let (lower, shown) = mapping.split_once('/').ok_or_else(malformed)?;
        let (pairs, pair) = match (lower.strip_prefix('@'), shown.strip_prefix('@')) {
            (None, None) => (&mut options.users.pairs, (user(option, lower)?, user(option, shown)?)),
            (Some(lower), Some(shown)) => (&mut options.groups.pairs, (group(option, lower)?, group(option, shown)?)),
            _ => bail!(malformed()),
        };
        if pairs.iter().any(|other| other.0 == pair.0 || other.1 == pair.1) {
            bail!(option.invalid("each id once at most on each side"));
        }
        pairs.push(pair);
    }
    Ok(())
}
