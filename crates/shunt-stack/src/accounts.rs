//! Users and groups by name or by number.

use std::ffi::CString;

use nix::unistd::{Group, Uid, User, getgrouplist};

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

/// The groups that the user `uid` has after a login, the main one first, or `main` in its place.
/// None for a user without an account.
pub fn groups_of(uid: u32, main: Option<u32>) -> Vec<u32> {
    let of = |user: User| {
        let main = main.map_or(user.gid, Into::into);
        let others = getgrouplist(&CString::new(user.name).ok()?, main).ok()?;
        Some([main].iter().chain(&others).map(|gid| gid.as_raw()).collect())
    };
    User::from_uid(Uid::from_raw(uid)).ok().flatten().and_then(of).unwrap_or_default()
}
