//! bindfs's options.

use anyhow::{Result, bail};
use shunt_fuse::{Mount, RawOption};
use shunt_stack::{Bind, BindOptions, ChangePolicy, Permissions, XattrPolicy};

use super::Request;
use super::accounts::{group, user};

/// These give files away, which only root can.
const FOR_ROOT: &[&str] = &["map", "uid-offset", "gid-offset", "create-for-user", "create-for-group", "create-as-user"];

pub(super) fn mount(mut request: Request) -> Result<Mount> {
    let mut options = BindOptions::default();
    for option in &request.own {
        if FOR_ROOT.contains(&&*option.name) && !rustix::process::geteuid().is_root() {
            bail!("option `{}` needs root", option.name);
        }
        if option.name == "no-allow-other" {
            request.common.allow_other = !option.flag()?;
        } else if !apply_flag(&mut options, option)? {
            apply_value(&mut options, option)?;
        }
    }
    request.mount(Bind::new(request.open_mirror()?, options))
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
        // Always so.
        "multithreaded" => {}
        _ => return Ok(false),
    }
    Ok(option.flag()?)
}

fn apply_value(options: &mut BindOptions, option: &RawOption) -> Result<()> {
    let permissions = || option.parsed::<Permissions>("permissions such as 0644:a+X or g=rD:o-rwx");
    match &*option.name {
        "force-user" => options.users.forced = Some(user(option, option.text()?)?),
        "force-group" => options.groups.forced = Some(group(option, option.text()?)?),
        "create-for-user" => options.create_for_user = Some(user(option, option.text()?)?),
        "create-for-group" => options.create_for_group = Some(group(option, option.text()?)?),
        "uid-offset" => options.users.offset = option.parsed("a number")?,
        "gid-offset" => options.groups.offset = option.parsed("a number")?,
        "perms" => options.perms = permissions()?,
        "create-with-perms" => options.create_with_perms = permissions()?,
        "chmod-filter" => options.chmod_filter = permissions()?,
        "map" => add_mappings(options, option)?,
        "mirror" | "mirror-only" => {
            options.mirror_only |= option.name == "mirror-only";
            for name in option.text()?.split([':', ',']) {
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

fn add_mappings(options: &mut BindOptions, option: &RawOption) -> Result<()> {
    for mapping in option.text()?.split([':', ',']) {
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
