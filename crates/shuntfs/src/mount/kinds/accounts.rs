//! Users and groups in options, by name or by number.

use shunt_fuse::{OptionError, RawOption};

pub fn user(option: &RawOption, name: &str) -> Result<u32, OptionError> {
    shunt_stack::user_id(name).ok_or_else(|| option.invalid(format!("a user, and there is no `{name}`")))
}

pub fn group(option: &RawOption, name: &str) -> Result<u32, OptionError> {
    shunt_stack::group_id(name).ok_or_else(|| option.invalid(format!("a group, and there is no `{name}`")))
}
