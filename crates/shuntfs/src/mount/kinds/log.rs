//! The options of `log`.

use anyhow::{Result, bail};
use shunt_fuse::Mount;
use shunt_logfs::{Keeper, Log, stores};
use shunt_stack::Lifetimes;
use shunt_vfs::CacheMode;

use super::Request;

pub(super) fn mount(mut request: Request) -> Result<Mount> {
    request.refuse_own_options()?;
    let store = if request.common.cache == CacheMode::Exclusive {
        stores::open_exclusively(request.source())?
    } else {
        if request.mirror.lifetimes != Lifetimes::default() {
            bail!("the timeout options need `cache=exclusive`: programs under `shunt run` change the store");
        }
        if request.locks == Some(false) {
            bail!("option `locks=mount` needs `cache=exclusive`: programs under `shunt run` share the locks");
        }
        (request.mirror.cache, request.mirror.forward_locks) = (CacheMode::None, true);
        stores::open_for_work(request.source())?
    };
    let keeper = Keeper::for_mount(store.clone())?;
    request.mount(Log::new(request.open_mirror()?, store, keeper))
}
