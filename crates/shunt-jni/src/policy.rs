//! What the kernel may do without asking Java.

use shunt_fuse::{MountOptions, OptionError, RawOption};
use shunt_vfs::{CacheMode, ListingAttributes, Policy};

/// What a `PathFileSystem` says of itself.
#[derive(Clone, Copy)]
pub(crate) struct Nature {
    pub(crate) kernel_checks: bool,
    pub(crate) only_computes: bool,
}

/// `others` are the options that not all of Shunt's mounts have.
pub(crate) fn policy(options: &mut MountOptions, others: &[RawOption], nature: Nature) -> Result<Policy, OptionError> {
    let mut policy = Policy::new(options.cache);
    options.escorts = nature.only_computes;
    for option in others {
        match option.name.as_str() {
            "attr_timeout" => policy.attr_ttl = option.lifetime()?,
            "entry_timeout" => policy.name_ttl = option.lifetime()?,
            "negative_timeout" => policy.missing_ttl = option.lifetime()?,
            "noescorts" => options.escorts &= !option.flag()?,
            _ => return Err(option.unsupported()),
        }
    }
    if !policy.name_ttl.is_zero() {
        policy.listing_attributes = ListingAttributes::Always;
    }
    let immutable = options.read_only && options.cache == CacheMode::Exclusive;
    // A file system that checks permissions itself does so in `open`.
    policy.no_open = immutable && !options.direct_io && nature.kernel_checks;
    policy.check_permissions = nature.kernel_checks;
    policy.clears_set_id = true;
    Ok(policy)
}
