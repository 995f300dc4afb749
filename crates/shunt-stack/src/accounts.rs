//! Users and groups by name or by number.

use nix::unistd::{Group, User};

/// The last number means "no id".
fn number(name: &str) -> Option<u32> {
    name.parse().ok().filter(|id| *id != u32::MAX)
}

/// The id of the user `name`, which may be a number.
pub fn user_id(name: &str) -> Option<u32> {
    number(name).or_else(|| Some(User::from_name(name).ok()??.uid.as_raw()))
}

/// The id of the group `name`, which may be a number.
pub fn group_id(name: &str) -> Option<u32> {
    number(name).or_else(|| Some(Group::from_name(name).ok()??.gid.as_raw()))
}
