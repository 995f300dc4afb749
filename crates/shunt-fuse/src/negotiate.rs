//! Turns a policy into the features that this kernel has.

use fuser::{InitFlags, KernelConfig};
use rustix::thread::CapabilitySet;
use shunt_vfs::{ListingAttributes, Policy};

use crate::MountOptions;

pub(crate) const MAX_REQUEST: u32 = 1 << 20;

/// What the kernel has agreed to.
#[derive(Clone, Copy)]
pub(crate) struct Granted(InitFlags);

const NAMES: &[(InitFlags, &str)] = &[
    (InitFlags::FUSE_PASSTHROUGH, "passthrough"),
    (InitFlags::FUSE_NO_OPEN_SUPPORT, "no_open"),
    (InitFlags::FUSE_NO_OPENDIR_SUPPORT, "no_opendir"),
    (InitFlags::FUSE_DO_READDIRPLUS, "readdirplus"),
    (InitFlags::FUSE_CACHE_SYMLINKS, "cache_symlinks"),
    (InitFlags::FUSE_HANDLE_KILLPRIV_V2, "handle_killpriv_v2"),
    (InitFlags::FUSE_MAX_PAGES, "max_pages"),
    (InitFlags::FUSE_PARALLEL_DIROPS, "parallel_dirops"),
    (InitFlags::FUSE_ATOMIC_O_TRUNC, "atomic_o_trunc"),
    (InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP, "direct_io_allow_mmap"),
    (InitFlags::FUSE_POSIX_ACL, "posix_acl"),
    (InitFlags::FUSE_POSIX_LOCKS, "posix_locks"),
    (InitFlags::FUSE_FLOCK_LOCKS, "flock_locks"),
];

impl Granted {
    pub(crate) fn has(self, feature: InitFlags) -> bool {
        self.0.contains(feature)
    }

    pub(crate) fn names(self) -> Vec<String> {
        let granted = NAMES.iter().filter(|(feature, _)| self.has(*feature));
        granted.map(|(_, name)| name.to_string()).collect()
    }
}

/// `SHUNT_FUSE_WITHOUT=NAME,…` (or `all`) hides features, which shows how an older kernel behaves.
fn withheld() -> InitFlags {
    let list = std::env::var("SHUNT_FUSE_WITHOUT").unwrap_or_default();
    let listed = |name: &str| list.split(',').any(|item| item == name || item == "all");
    let features = NAMES.iter().filter(|(_, name)| listed(name));
    features.map(|(feature, _)| *feature).collect()
}

fn may_register_backing_files() -> bool {
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

pub(crate) fn negotiate(policy: &Policy, options: &MountOptions, config: &mut KernelConfig) -> Granted {
    let offered = config.capabilities() - withheld();
    // An open that the kernel does not send can be neither direct nor truncating, and holds no lock.
    let no_open =
        policy.no_open && !options.direct_io && !policy.locks && offered.contains(InitFlags::FUSE_NO_OPEN_SUPPORT);
    let passthrough = policy.backing_files && options.passthrough && !options.direct_io && !no_open;
    let listings = policy.listing_attributes;
    let wishes = [
        (InitFlags::FUSE_MAX_PAGES | InitFlags::FUSE_PARALLEL_DIROPS, true),
        (InitFlags::FUSE_ASYNC_DIO | InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP, true),
        (InitFlags::FUSE_HAS_IOCTL_DIR, true),
        (InitFlags::FUSE_NO_OPEN_SUPPORT, no_open),
        (InitFlags::FUSE_NO_OPENDIR_SUPPORT, policy.no_open_dir),
        (InitFlags::FUSE_PASSTHROUGH, passthrough && may_register_backing_files()),
        (InitFlags::FUSE_ATOMIC_O_TRUNC, policy.open_truncates && !no_open),
        (InitFlags::FUSE_DO_READDIRPLUS, listings != ListingAttributes::Never),
        (InitFlags::FUSE_READDIRPLUS_AUTO, listings == ListingAttributes::Adaptive),
        (InitFlags::FUSE_CACHE_SYMLINKS, policy.cache_symlinks),
        (InitFlags::FUSE_AUTO_INVAL_DATA, policy.watch_mtime),
        (InitFlags::FUSE_HANDLE_KILLPRIV_V2, policy.clears_set_id),
        (InitFlags::FUSE_POSIX_ACL, policy.acls && policy.check_permissions),
        (InitFlags::FUSE_DONT_MASK, policy.applies_umask),
        (InitFlags::FUSE_POSIX_LOCKS | InitFlags::FUSE_FLOCK_LOCKS, policy.locks),
    ];
    let mut granted = InitFlags::empty();
    for (features, wanted) in wishes {
        if wanted && config.add_capabilities(features & offered).is_ok() {
            granted |= features & offered;
        }
    }

    let large = granted.contains(InitFlags::FUSE_MAX_PAGES);
    // These fail only for values outside fuser's fixed limits.
    let _ = config.set_max_write(if large { MAX_REQUEST } else { 128 << 10 });
    // Read-ahead and releases are background requests, and wait for each other beyond this.
    let _ = config.set_max_background(1024);
    if granted.contains(InitFlags::FUSE_PASSTHROUGH) {
        // One level leaves room for an overlay on top; files of a stacked source are served by us.
        let _ = config.set_max_stack_depth(1);
    }
    Granted(granted)
}
