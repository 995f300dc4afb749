//! What has become of a call that came to the hooks.

/// The lowest bit says that the call is done, with its result in place of its number.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Fate {
    Left = 0,
    Served = 1,
    /// With a system call, after which the processor mispredicts every return, though no jump.
    Performed = 3,
}
