//! Being called by `mount`.
//!
//! For the type `fuse.shunt`, `mount` runs `mount.fuse.shunt` if there is one, and otherwise
//! `mount.fuse`, which runs `shunt`. Either way the arguments are `SPEC MOUNTPOINT -o OPTIONS`,
//! where SPEC is `KIND:SOURCE`, or the source alone with `kind=KIND` among the options.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// For `mount` and systemd, not for the file system.
const NOT_OURS: &[&str] = &["auto", "noauto", "nofail", "_netdev", "user", "users", "nouser", "owner", "group"];

/// Rewrites the arguments that `mount -t fuse.shunt` passes into a `shunt mount` command line.
pub fn translate_helper_arguments(arguments: Vec<OsString>) -> Vec<OsString> {
    let [program, spec, mountpoint, rest @ ..] = &arguments[..] else {
        return arguments;
    };
    let named_as_helper = Path::new(program).file_name().is_some_and(|name| name.as_bytes().starts_with(b"mount."));
    // No subcommand has one of these in its name.
    let spec_comes_first =
        spec.as_bytes().iter().any(|byte| b"/:#".contains(byte)) && rest.first().is_some_and(|flag| flag == "-o");
    if !named_as_helper && !spec_comes_first {
        return arguments;
    }

    let (mut kind, source) = split_spec(spec.as_bytes());
    // `mount -a` knows by this name that it is mounted already.
    let mut options = vec![[b"fsname=", &escaped(spec.as_bytes())[..]].concat()];
    let lists = rest.windows(2).filter(|pair| pair[0] == "-o");
    for option in lists.flat_map(|pair| pair[1].as_bytes().split(|&byte| byte == b',')) {
        let is_for_mount = NOT_OURS.iter().any(|name| name.as_bytes() == option)
            || [&b"x-"[..], b"X-", b"comment=", b"user="].iter().any(|prefix| option.starts_with(prefix));
        match option.strip_prefix(b"kind=") {
            Some(named) => kind = named,
            None if is_for_mount => {}
            None => options.push(option.into()),
        }
    }
    let options = OsString::from_vec(options.join(&b','));
    let (kind, source) = (OsStr::from_bytes(kind), OsStr::from_bytes(source));
    let translated =
        ["shunt".as_ref(), "mount".as_ref(), "-o".as_ref(), &*options, "--".as_ref(), kind, source, mountpoint];
    translated.map(OsString::from).into()
}

fn split_spec(spec: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = spec.splitn(2, |byte| b":#".contains(byte));
    match (parts.next(), parts.next()) {
        (Some(kind), Some(source)) if !kind.contains(&b'/') => (kind, source),
        _ => (b"mirror", spec),
    }
}

fn escaped(value: &[u8]) -> Vec<u8> {
    let escape = |&byte: &u8| b",\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    value.iter().flat_map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(line: &str) -> String {
        let arguments = translate_helper_arguments(line.split(' ').map(OsString::from).collect());
        arguments.join(OsStr::new(" ")).into_string().unwrap()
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
    fn ordinary_command_lines_are_left_alone() {
        for line in ["shunt", "shunt run /store -- cc -o a", "shunt mount mirror -o ro /a /b"] {
            assert_eq!(translated(line), line);
        }
    }
}
