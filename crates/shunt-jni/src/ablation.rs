//! The JNI-FUSE paper's baseline: `SHUNT_ABLATE=attach,lookup` does both on every call.

use std::sync::LazyLock;

use jni::errors::Result;
use jni::{AttachGuard, JavaVM};

static COSTS: LazyLock<String> = LazyLock::new(|| std::env::var("SHUNT_ABLATE").unwrap_or_default());

/// The thread is detached again when the guard is dropped.
pub(crate) fn pay(vm: &JavaVM) -> Result<Option<AttachGuard<'_>>> {
    let guard = COSTS.contains("attach").then(|| vm.attach_current_thread());
    let guard = guard.transpose()?;
    if COSTS.contains("lookup") {
        let mut env = vm.attach_current_thread_as_daemon()?;
        let class = env.find_class("shunt/Bridge")?;
        env.get_method_id(&class, "serve", "(IJ)I")?;
        env.delete_local_ref(class)?;
    }
    Ok(guard)
}
