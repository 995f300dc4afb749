//! The native half of Shunt's Java library: a [`shunt_vfs::FileSystem`] that asks a JVM.
//!
//! It holds no file system logic. Each operation is written to the thread's [`frame`] and
//! answered by one upcall to `shunt.Bridge`, which keeps the paths and the handles.

#[cfg(feature = "ablation")]
mod ablation;
mod exports;
mod file_system;
mod frame;
mod mounts;
mod policy;
mod upcall;
