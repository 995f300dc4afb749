//! Where a stub's call goes.

use crate::library::hooks;
use crate::library::runtime::call::Call;
use crate::library::runtime::fate::Fate;
use crate::protocol::CALL_LIMIT;

pub trait Dispatch {
    /// A call with a lower number comes only if it has a hook.
    const SIFTED_BELOW: usize;

    extern "C" fn dispatch(call: &mut Call) -> Fate;
}

pub struct Hooks;

impl Dispatch for Hooks {
    const SIFTED_BELOW: usize = CALL_LIMIT;

    extern "C" fn dispatch(call: &mut Call) -> Fate {
        hooks::dispatch(call)
    }
}
