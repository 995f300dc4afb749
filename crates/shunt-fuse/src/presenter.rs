//! How the kernel is to see an inode. Every reply with attributes gets them from here.

use std::time::Duration;

use shunt_vfs::{Attr, Entry, FileSystem, Policy};

use crate::kernel::reply::{Reply, Shown};
use crate::passthrough::Passthrough;

pub(crate) struct Presenter<'a, F> {
    pub(crate) file_system: &'a F,
    pub(crate) policy: &'a Policy,
    pub(crate) passthrough: &'a Passthrough,
}

impl<F: FileSystem> Presenter<'_, F> {
    pub(crate) fn show<'a>(&self, attr: &'a Attr) -> Shown<'a> {
        let ttl = match self.passthrough.may_be_mapped_for_writing(attr.ino) {
            true => Duration::ZERO,
            false => attr.ttl.unwrap_or(self.policy.attr_ttl),
        };
        Shown { attr, number: self.file_system.inode_number(attr.ino), ttl }
    }

    /// Returns the inode number that programs see.
    pub(crate) fn put_entry(&self, reply: &mut Reply, entry: &Entry) -> u64 {
        let shown = self.show(&entry.attr);
        let number = shown.number;
        reply.entry(shown, entry.generation, entry.ttl.unwrap_or(self.policy.name_ttl));
        number
    }
}
