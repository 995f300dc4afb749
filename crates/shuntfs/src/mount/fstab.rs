//! Being called by `mount`, or by another tool's name.
//!
//! For the type `fuse.shunt`, `mount` runs `mount.fuse.shunt` if there is one, and otherwise
//! `mount.fuse`, which runs `shunt`. Either way the arguments are `SPEC MOUNTPOINT -o OPTIONS`,
//! where SPEC is `KIND:SOURCE`, or the source alone with `kind=KIND` among the options.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Result, bail};
use clap::ValueEnum;
use shunt_fuse::{MountOptions, RawOption};

use super::drop_in;
use super::kinds::is_common;
use super::order::Kind;

/// Whether an option is for `mount` and systemd, or is the kernel's account of a mount, and not for the file system.
pub fn is_for_mount(option: &RawOption) -> bool {
    let names: &[&str] = match option.value {
        None => &["auto", "noauto", "nofail", "_netdev", "user", "users", "nouser", "owner", "group"],
        Some(_) => &["comment", "user_id", "group_id"],
    };
    names.contains(&&*option.name) || option.name.starts_with("x-") || option.name.starts_with("X-")
}

/// Rewrites the arguments of a call by `mount`, or by another tool's name, into a `shunt` command line.
pub fn translate_arguments(arguments: Vec<OsString>, is_subcommand: impl Fn(&OsStr) -> bool) -> Result<Vec<OsString>> {
    let Some((program, rest)) = arguments.split_first() else {
        return Ok(arguments);
    };
    let name = Path::new(program).file_name().and_then(OsStr::to_str).unwrap_or_default();
    let helper_for = name.strip_prefix("mount.").map(|kind| kind.strip_prefix("fuse.").unwrap_or(kind));
    let tool = drop_in::NAMES.into_iter().find(|tool| *tool == helper_for.unwrap_or(name));
    let (spec, mountpoint, flags) = match rest {
        [spec, mountpoint, flags @ ..] if helper_for.is_some() => (spec, mountpoint, flags),
        [spec, mountpoint, flags @ ..]
            if tool.is_none() && !is_subcommand(spec) && flags.first().is_some_and(|flag| flag == "-o") =>
        {
            (spec, mountpoint, flags)
        }
        _ => return Ok(tool.map_or_else(|| arguments.clone(), |tool| [&["shunt".into(), tool.into()], rest].concat())),
    };
    // A helper's other flags are `mount`'s own.
    let lists: Vec<_> = flags.windows(2).filter(|pair| pair[0] == "-o").map(|pair| pair[1].clone()).collect();
    let list = lists.join(OsStr::new(","));
    if let Some(tool) = tool {
        return Ok(vec!["shunt".into(), tool.into(), spec.clone(), mountpoint.clone(), "-o".into(), list]);
    }

    let mut options = RawOption::split(&list);
    let named = options.extract_if(.., |option| option.name == "kind").last().and_then(|option| option.value);
    options.retain(|option| !is_for_mount(option) && option.name != "user");
    let (kind, source) = split_spec(spec);
    let Some(kind) =
        named.as_deref().or(kind).or_else(|| may_be_a_mirror(source, &options).then_some("mirror".as_ref()))
    else {
        let kinds: Vec<_> = Kind::value_variants()
            .iter()
            .filter_map(|kind| Some(kind.to_possible_value()?.get_name().to_owned()))
            .collect();
        bail!("the kind is missing: write `KIND:{}`, where KIND is one of {}", spec.display(), kinds.join(", "));
    };
    // `mount -a` knows by this name that it is mounted already.
    options.insert(0, RawOption { name: "fsname".into(), value: Some(spec.clone()) });
    let options = OsString::from_vec(options.iter().map(written).collect::<Vec<_>>().join(&b','));
    let translated =
        ["shunt".as_ref(), "mount".as_ref(), "-o".as_ref(), &*options, "--".as_ref(), kind, source, mountpoint];
    Ok(translated.map(OsString::from).into())
}

fn split_spec(spec: &OsStr) -> (Option<&OsStr>, &OsStr) {
    let mut parts = spec.as_bytes().splitn(2, |byte| b":#".contains(byte)).map(OsStr::from_bytes);
    match (parts.next(), parts.next()) {
        (Some(kind), Some(source)) if kind.to_str().is_some_and(|kind| Kind::from_str(kind, false).is_ok()) => {
            (Some(kind), source)
        }
        _ => (None, spec),
    }
}

/// One directory with no kind's own options can mean nothing else. A remount does not care.
fn may_be_a_mirror(source: &OsStr, options: &[RawOption]) -> bool {
    let has_own_options =
        MountOptions::from_list(options.into()).is_ok_and(|(_, others)| !others.iter().all(is_common));
    let is_one_path =
        source.as_bytes().starts_with(b"/") && !source.as_bytes().iter().any(|byte| b":*?[=".contains(byte));
    options.iter().any(|option| option.name == "remount")
        || (!has_own_options && (is_one_path || Path::new(source).is_dir()))
}

fn written(option: &RawOption) -> Vec<u8> {
    let escape = |&byte: &u8| b",\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    let value =
        option.value.iter().flat_map(|value| [b'='].into_iter().chain(value.as_bytes().iter().flat_map(escape)));
    option.name.bytes().chain(value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> String {
        let is_subcommand = |word: &OsStr| ["run", "mount", "bindfs"].iter().any(|name| word == *name);
        match translate_arguments(line.split(' ').map(OsString::from).collect(), is_subcommand) {
            Ok(arguments) => arguments.join(OsStr::new(" ")).into_string().unwrap(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn both_ways_of_naming_the_kind_are_understood() {
        assert_eq!(
            translated("shunt union:/a:/b=RO /m -o rw,nofail,x-systemd.automount,cache=none"),
            "shunt mount -o fsname=union:/a:/b=RO,rw,cache=none -- union /a:/b=RO /m"
        );
        assert_eq!(
            translated("/sbin/mount.fuse.shunt /a,b /m -n -o kind=bind"),
            r"shunt mount -o fsname=/a\,b -- bind /a,b /m"
        );
    }

    #[test]
    fn a_missing_kind_is_called_that() {
        for line in
            ["shunt /a:/b /m -o rw", "shunt /disk* /m -o rw", "shunt /a /m -o force-user=7", "shunt onion:/a /m -o rw"]
        {
            assert!(translated(line).starts_with("the kind is missing: write `KIND:"), "{line}");
        }
    }

    #[test]
    fn another_tools_name_stands_for_its_subcommand() {
        assert_eq!(translated("/usr/bin/bindfs /a /m -o ro -f"), "shunt bindfs /a /m -o ro -f");
        assert_eq!(translated("/sbin/mount.mergerfs /a:/b /m -v -o rw"), "shunt mergerfs /a:/b /m -o rw");
    }

    #[test]
    fn ordinary_command_lines_are_left_alone() {
        for line in
            ["shunt", "shunt run /store -- cc -o a", "shunt mount mirror -o ro /a /b", "shunt bindfs /a -o ro /m"]
        {
            assert_eq!(translated(line), line);
        }
    }
}
