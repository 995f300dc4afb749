//! What FUSE does not say about a caller, and /proc does. The caller is waiting for us, so its thread cannot change.

use std::fs::{self, File};
use std::io::Read;

use rustix::process::Gid;
use rustix::thread::CapabilitySet;
use shunt_vfs::Caller;

const KERNEL_THREADS_PARENT: u64 = 2;
/// In a user namespace these hold for the files whose owner and group are mapped there, and no others do.
const OVER_FILES: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::SETFCAP);

/// One that cannot be seen in /proc has no groups, and no capabilities unless it is root.
pub(crate) struct Thread {
    id: u32,
    /// The supplementary ones.
    pub(crate) groups: Vec<Gid>,
    capabilities: Option<CapabilitySet>,
    is_root: bool,
    /// It is the kernel's own, or lies outside the daemon's pid namespace. /proc does not show its groups.
    pub(super) is_hidden: bool,
}

impl Thread {
    pub(crate) fn of(caller: &Caller) -> Self {
        let mut status = Vec::with_capacity(4096);
        let path = format!("/proc/{0}/task/{0}/status", caller.pid);
        // `take` spares the two calls that `File` makes to guess a size.
        let _ = File::open(path).and_then(|file| file.take(u64::MAX).read_to_end(&mut status));
        let field = |name: &str, radix: u32| {
            let mut lines = status.split(|&byte| byte == b'\n');
            let line = lines.find_map(|line| line.strip_prefix(name.as_bytes()));
            let words = line.and_then(|line| str::from_utf8(line).ok()).unwrap_or_default();
            words.split_ascii_whitespace().filter_map(move |word| u64::from_str_radix(word, radix).ok())
        };
        // In another pid namespace's /proc, the number is somebody else's.
        let is_the_caller = field("Uid:", 10).nth(3) == Some(caller.uid.into());
        let is_kernels = field("PPid:", 10).next() == Some(KERNEL_THREADS_PARENT) && field("VmSize:", 10).count() == 0;
        let capabilities = field("CapEff:", 16).next().filter(|_| is_the_caller && !is_kernels);
        Self {
            id: caller.pid,
            groups: field("Groups:", 10).filter(|_| is_the_caller).map(|gid| Gid::from_raw(gid as u32)).collect(),
            capabilities: capabilities.map(CapabilitySet::from_bits_retain),
            is_root: caller.uid == 0,
            is_hidden: is_kernels || caller.pid == 0,
        }
    }

    /// Those of its capabilities that hold for all of some files, which have these `owners` and groups.
    pub(crate) fn capabilities_over(&self, owners: impl ExactSizeIterator<Item = Option<(u32, u32)>>) -> CapabilitySet {
        let path = |name: &str| format!("/proc/{}/{name}", self.id);
        let is_in_our_namespace = || {
            fs::read_link(path("ns/user"))
                .is_ok_and(|its| fs::read_link("/proc/self/ns/user").is_ok_and(|our| its == our))
        };
        let is_mapped = |map: &str, id: u32| fs::read_to_string(path(map)).is_ok_and(|map| has_outer_id(&map, id));
        let mut within =
            owners.map(|it| it.is_some_and(|(uid, gid)| is_mapped("uid_map", uid) && is_mapped("gid_map", gid)));
        match self.capabilities {
            None if self.is_root => CapabilitySet::all(),
            Some(all) if all.is_empty() || is_in_our_namespace() => all,
            Some(all) if within.len() > 0 && within.all(|is_within| is_within) => all & OVER_FILES,
            _ => CapabilitySet::empty(),
        }
    }
}

/// Each line of a `map` has the first id inside, the first outside, and a count.
fn has_outer_id(map: &str, id: u32) -> bool {
    map.lines().any(|line| {
        let mut numbers = line.split_ascii_whitespace().filter_map(|word| word.parse::<u32>().ok());
        numbers
            .nth(1)
            .and_then(|first| id.checked_sub(first))
            .zip(numbers.next())
            .is_some_and(|(step, count)| step < count)
    })
}
