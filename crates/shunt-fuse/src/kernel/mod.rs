//! The kernel's side: the FUSE protocol, its device, and the mount table.

pub(crate) mod attach;
pub(crate) mod device;
pub(crate) mod opcodes;
pub(crate) mod reply;
pub(crate) mod request;
pub(crate) mod unmount;
