//! Finding a call's treatment by its number.

use rustix::io::Errno;
use syscalls::Sysno;

use super::rows::{FCHROOT, OLD_ROWS, ROWS};
use super::shortcuts::{self, Shortcut};
use super::{confinement, counting, landing, lifecycle, shortage, unknown};
use crate::library::process::{calm, tally};
use crate::library::runtime::arch;
use crate::library::runtime::call::{Call, Hook, Reply};
use crate::library::runtime::fate::Fate;
use crate::protocol::CALL_LIMIT;

#[derive(Clone, Copy)]
struct Treatment {
    shortcut: Option<Shortcut>,
    /// What must land first.
    step: Option<landing::Step>,
    hook: Hook,
    /// Its hook mostly makes a system call.
    needs_kernel: bool,
    makes_descriptor: bool,
}

const NOTHING: Treatment =
    Treatment { shortcut: None, step: None, hook: |_| Ok(None), needs_kernel: true, makes_descriptor: false };

const SERVED_FROM_MEMORY: &[Sysno] = &[
    Sysno::read,
    Sysno::pread64,
    Sysno::lseek,
    Sysno::write,
    Sysno::pwrite64,
    Sysno::writev,
    Sysno::pwritev,
    Sysno::pwritev2,
];

const BY_NUMBER: [Option<Treatment>; CALL_LIMIT] = {
    let mut all = [None; CALL_LIMIT];
    /// A constant can have no `for`.
    macro_rules! for_each {
        ($row:pat in $rows:expr, $number:ident: $($change:tt)*) => {
            let mut rest = $rows;
            while let [first, others @ ..] = rest {
                let $row = *first;
                let old = if let Some(old) = all[$number as usize] { old } else { NOTHING };
                (all[$number as usize], rest) = (Some(Treatment { $($change)*, ..old }), others);
            }
        };
    }
    for_each!((number, shortcut) in shortcuts::ROWS, number: shortcut: Some(shortcut));
    for_each!((number, step) in landing::ROWS, number: step: Some(step));
    for_each!((number, hook) in ROWS, number: hook);
    for_each!((number, hook) in OLD_ROWS, number: hook);
    for_each!(number in SERVED_FROM_MEMORY, number: needs_kernel: false);
    for_each!(number in shortage::HOOKED, number: makes_descriptor: true);
    for_each!(number in shortage::OTHERS, number: hook: shortage::make, makes_descriptor: true);
    all[FCHROOT] = Some(Treatment { hook: lifecycle::chroot, ..NOTHING });
    all
};

/// The same without its gaps, since the loader copies and relocates each page of pointers for each process.
/// The first is for calls that are newer than Shunt.
const PACKED: ([Treatment; 128], [u8; CALL_LIMIT]) = {
    let (mut treatments, mut places) = ([Treatment { hook: unknown::call, ..NOTHING }; _], [0; _]);
    let (mut number, mut count) = (0, 0);
    while number < CALL_LIMIT {
        if let Some(treatment) = BY_NUMBER[number] {
            count += 1;
            (treatments[count as usize], places[number]) = (treatment, count);
        }
        number += 1;
    }
    (treatments, places)
};
/// A function for each of those, so that its parts are inlined: after a system call each return is mispredicted.
static TREATERS: [[extern "C" fn(&mut Call) -> Fate; 16]; PACKED.0.len() / 16] = {
    macro_rules! rows {
        ($($row:literal)*) => { [$(rows!($row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),*] };
        ($row:literal: $($column:literal)*) => { [$(treat::<{ 16 * $row + $column }>),*] };
    }
    rows!(0 1 2 3 4 5 6 7)
};
/// Each call's place among those, or 0 if it has no hook.
pub static PLACES: [u8; CALL_LIMIT] = PACKED.1;

#[inline]
pub extern "C" fn dispatch(call: &mut Call) -> Fate {
    let place = match PLACES.get(call.number) {
        Some(0) => return Fate::Left,
        place => place.map_or(0, |&place| usize::from(place) % PACKED.0.len()),
    };
    TREATERS.as_flattened()[place](call)
}

extern "C" fn treat<const PLACE: usize>(call: &mut Call) -> Fate {
    if let Some(shortcut) = const { PACKED.0[PLACE].shortcut }
        && let Some(state) = calm::state()
        && let Some(reply) = shortcut(call, state)
    {
        return conclude(call, reply, true);
    }
    treat_in_full::<PLACE>(call)
}

#[inline(never)]
extern "C" fn treat_in_full<const PLACE: usize>(call: &mut Call) -> Fate {
    let Treatment { step, hook, needs_kernel, makes_descriptor, .. } = const { PACKED.0[PLACE] };
    if confinement::is_confined() {
        confinement::before(call);
        return Fate::Left;
    }
    if tally::is_wanted() {
        counting::before(call);
    }
    let reply = match step.map_or(Ok(()), |step| step(call)).and_then(|()| hook(call)) {
        Err(Errno::MFILE) if makes_descriptor => {
            shortage::repeat(&|| step.map_or(Ok(()), |step| step(call)).and_then(|()| hook(call)))
        }
        reply => reply,
    };
    conclude(call, reply, needs_kernel)
}

#[inline(always)]
fn conclude(call: &mut Call, reply: Reply, needs_kernel: bool) -> Fate {
    call.number = match reply {
        Ok(None) => return Fate::Left,
        Ok(Some(result)) => result,
        Err(errno) => -errno.raw_os_error() as usize,
    };
    if needs_kernel { arch::performed() } else { Fate::Served }
}
