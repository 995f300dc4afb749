//! Directories where the kernel's check of what it is shown is not enough, so that each lookup below them is checked here.

use std::sync::Arc;

use shunt_vfs::{ACCESS_ACL, Access, Attr, Caller, FileSystem, Ino, Result};

use super::Union;
use super::copies::Part;
use super::directories::PartAttr;
use super::disk::Disk;
use super::options::UnionOptions;
use super::tree::Parts;

impl Union {
    fn needs_guards(&self, options: &UnionOptions) -> bool {
        self.mirror().options().allow_other && !options.changes_access()
    }

    /// Whether a part may keep out somebody whom the kernel lets in by the `main` one.
    pub(super) fn disagree(&self, options: &UnionOptions, main: &Attr, parts: &[PartAttr]) -> bool {
        if !self.needs_guards(options) || parts.len() == 1 && options.has_acls() {
            return false;
        }
        let acl_of = |&(ref disk, Attr { ino, .. }): &PartAttr| {
            disk.run(move |mirror| mirror.get_xattr(&mirror.daemon(), ino, ACCESS_ACL.as_ref())).ok()
        };
        let rules: Vec<_> = parts.iter().map(|part| (&part.1, acl_of(part))).collect();
        let shown = rules.iter().find(|(attr, _)| attr.ino == main.ino).filter(|_| options.has_acls());
        let (access, shown_acl) =
            (|attr: &Attr| (attr.uid, attr.gid, attr.perm & 0o555), shown.and_then(|it| it.1.as_ref()));
        rules.iter().any(|(attr, acl)| {
            let is_public = attr.perm & 0o555 == 0o555 && acl.is_none();
            !is_public && (access(attr), acl.as_ref()) != (access(main), shown_acl)
        })
    }

    /// `caller`, for a change in any part of `directories`, of which the kernel has checked one each.
    pub(super) fn working_in(&self, mut caller: Caller<'static>, directories: &[Ino]) -> Caller<'static> {
        let mut tree = self.tree.lock();
        caller.is_unchecked |= directories.iter().any(|&ino| tree.get(ino).is_ok_and(|it| it.parts_differ));
        caller
    }

    /// The parts of those directories, from `ino` up, whose parts disagree on who may enter.
    pub(super) fn guards(&self, options: &UnionOptions, ino: Ino) -> Vec<Parts> {
        if !self.needs_guards(options) {
            return Vec::new();
        }
        let tree = self.tree.lock();
        tree.ancestors(ino)
            .filter(|(_, directory)| directory.parts_disagree)
            .map(|(_, directory)| directory.parts.clone())
            .collect()
    }
}

/// Whether `caller` could pass all `guards` on `disk` without the union.
pub(super) fn pass(caller: &Caller, guards: &[Parts], disk: &Arc<Disk>) -> Result<()> {
    let (caller, mut parts) =
        (caller.detached(), guards.iter().flat_map(|parts| parts.iter()).filter(|part| part.is_on(disk)));
    parts.try_for_each(|&Part { ino, .. }| disk.run(move |mirror| mirror.access(&caller, ino, Access::EXEC_OK)))
}
