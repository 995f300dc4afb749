//! What the kernel may do without asking Java.

use std::time::Duration;

use shunt_fuse::{MountOptions, OptionError, RawOption};
use shunt_vfs::{CacheMode, FOREVER, ListingAttributes, Policy};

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
        let lifetime = match option.name.as_str() {
            "attr_timeout" => &mut policy.attr_ttl,
            "entry_timeout" => &mut policy.name_ttl,
            "negative_timeout" => &mut policy.missing_ttl,
            "noescorts" => {
                options.escorts &= !option.flag()?;
                continue;
            }
            _ => return Err(option.unsupported()),
        };
        let expected = "a number of seconds";
        *lifetime =
            Duration::try_from_secs_f64(option.parsed(expected)?).map_err(|_| option.invalid(expected))?.min(FOREVER);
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
