//! From an order to a mounted file system of each kind.

mod accounts;
mod audit;
mod bind;
mod log;
mod sdcard;
mod union;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use shunt_fuse::{Mount, MountOptions, RawOption};
use shunt_stack::{Mirror, MirrorOptions};
use shunt_vfs::FileSystem;

use super::order::{Kind, Order};
pub use union::{expand_config_files, is_switched_on};

/// What every kind takes, beside the options of any FUSE mount.
const COMMON: &[&str] = &["locks", "noescorts", "noforget", "attr_timeout", "entry_timeout", "negative_timeout"];

/// libfuse's and the kernel's options that only tune the transport, or ask for what is always so.
#[rustfmt::skip]
const TRANSPORT: &[&str] = &[
    "ac_attr_timeout", "async_read", "atomic_o_trunc", "big_writes", "clone_fd", "congestion_threshold", "hard_remove",
    "intr", "intr_signal", "large_read", "max_background", "max_idle_threads", "max_read", "max_readahead", "max_threads",
    "max_write", "no_remote_flock", "no_remote_lock", "no_remote_posix_lock", "no_splice_move", "no_splice_read",
    "no_splice_write", "noauto_cache", "nonempty", "readdir_ino", "remember", "splice_move", "splice_read",
    "splice_write", "sync_read", "use_ino",
];

pub fn is_common(option: &RawOption) -> bool {
    COMMON.contains(&&*option.name) || TRANSPORT.contains(&&*option.name.replace('-', "_"))
}

/// What a kind is built from.
struct Request<'a> {
    order: &'a Order,
    /// Resolved.
    mountpoint: &'a Path,
    common: MountOptions,
    mirror: MirrorOptions,
    /// Whether `locks=` sends them to the source, if it was given.
    locks: Option<bool>,
    /// The options that are the kind's own, or nobody's.
    own: Vec<RawOption>,
}

impl<'a> Request<'a> {
    fn source(&self) -> &'a Path {
        Path::new(&self.order.source)
    }

    fn open_mirror(&self) -> Result<Mirror> {
        Ok(Mirror::new(self.source(), self.mirror.clone())?)
    }

    fn refuse_own_options(&self) -> Result<()> {
        self.own.first().map_or(Ok(()), |option| Err(option.unsupported().into()))
    }

    fn mount(&self, file_system: impl FileSystem) -> Result<Mount> {
        let mounted = shunt_fuse::mount(Arc::new(file_system), self.mountpoint, &self.common);
        mounted.with_context(|| format!("cannot mount on {}", self.mountpoint.display()))
    }

    fn apply_common(&mut self, option: &RawOption) -> Result<()> {
        match &*option.name {
            "locks" => {
                self.mirror.forward_locks = match option.text()? {
                    "mount" => false,
                    "source" => true,
                    _ => bail!(option.invalid("mount or source")),
                };
                self.locks = Some(self.mirror.forward_locks);
            }
            "noescorts" => self.common.escorts &= !option.flag()?,
            // mergerfs has its own meanings for these.
            "noforget" | "remember" if self.order.kind == Kind::Union => self.own.push(option.clone()),
            "noforget" => self.mirror.never_forget = option.flag()?,
            "attr_timeout" => self.mirror.lifetimes.attributes = Some(option.lifetime()?),
            "entry_timeout" => self.mirror.lifetimes.names = Some(option.lifetime()?),
            "negative_timeout" => self.mirror.lifetimes.missing_names = Some(option.lifetime()?),
            _ => {}
        }
        Ok(())
    }
}

pub fn mount(order: &Order, mountpoint: &Path) -> Result<Mount> {
    let (mut common, others) = MountOptions::from_list(order.options.clone())?;
    let names_branches = order.kind == Kind::Union && (order.is_drop_in || order.has("branches"));
    if order.source.is_empty() && !names_branches {
        bail!("the source is empty");
    }
    if !order.has("fsname") && !order.source.is_empty() {
        let (kind, source) = (order.kind.to_possible_value().unwrap_or_default(), std::path::absolute(&order.source)?);
        common.source = match (order.is_drop_in, order.kind) {
            (true, Kind::Audit) => "loggedfs".into(),
            (true, _) => source.display().to_string(),
            (false, _) => format!("{}:{}", kind.get_name(), source.display()),
        };
    }
    // A store's keepers are started by the operations that meet it.
    common.escorts = order.kind != Kind::Log;
    let mirror = MirrorOptions {
        cache: common.cache,
        read_only: common.read_only,
        allow_other: common.allow_other || common.allow_root,
        mountpoint: Some(mountpoint.into()),
        trusts_kernel_threads: true,
        ..MirrorOptions::default()
    };
    let mut request = Request { order, mountpoint, common, mirror, locks: None, own: Vec::new() };
    for option in others {
        if is_common(&option) { request.apply_common(&option)? } else { request.own.push(option) }
    }
    match order.kind {
        Kind::Log => log::mount(request),
        Kind::Mirror => {
            request.refuse_own_options()?;
            request.mount(request.open_mirror()?)
        }
        Kind::Bind => bind::mount(request),
        Kind::Union => union::mount(request),
        Kind::Audit => audit::mount(request),
        Kind::Sdcard => sdcard::mount(request),
    }
}
