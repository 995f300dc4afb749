//! Shunt's preload door.
//!
//! [`protocol`] is what `shunt run` and the preloaded library say to each other. The library
//! itself is behind the `library` feature, and is of use only as the shared object that the
//! `shunt` binary embeds. The `decoder` feature is for that binary alone.
#![no_std]

extern crate alloc;
#[cfg(any(test, feature = "decoder"))]
extern crate std;

#[cfg(feature = "decoder")]
pub mod decoder;
#[cfg(feature = "library")]
mod library;
pub mod protocol;
