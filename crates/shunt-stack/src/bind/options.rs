//! What a [`Bind`](super::Bind) changes. Fields are named after bindfs's options.

use super::Permissions;

/// What `chown`, `chgrp` or `chmod` does to the lower file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ChangePolicy {
    /// It is carried out.
    #[default]
    Normal,
    /// It succeeds and does nothing.
    Ignore,
    /// It fails with `EPERM`.
    Deny,
}

/// What can be done with extended attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum XattrPolicy {
    None,
    ReadOnly,
    #[default]
    ReadWrite,
}

/// How lower user or group ids are shown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdMap {
    /// Everything is shown with this id.
    pub forced: Option<u32>,
    /// A lower id, and the id that it is shown as.
    pub pairs: Vec<(u32, u32)>,
    /// Added to the ids that are in no pair.
    pub offset: i64,
}

/// What the kernel shows for an id that it cannot represent.
const NOBODY: u32 = 65534;

/// The last number means "none", and would make the kernel refuse the inode.
fn id(number: i64) -> Option<u32> {
    u32::try_from(number).ok().filter(|id| *id != u32::MAX)
}

impl IdMap {
    pub(super) fn shown(&self, lower: u32) -> u32 {
        let paired = || self.pairs.iter().find(|pair| pair.0 == lower).map(|pair| pair.1);
        self.forced.or_else(paired).unwrap_or(i64::from(lower).checked_add(self.offset).and_then(id).unwrap_or(NOBODY))
    }

    /// The lower id that a pair gives `shown`.
    pub(super) fn paired(&self, shown: u32) -> Option<u32> {
        self.pairs.iter().find(|pair| pair.1 == shown).map(|pair| pair.0)
    }

    /// None for an id that the offset leads no lower id to.
    pub(super) fn lower(&self, shown: u32) -> Option<u32> {
        self.paired(shown).or_else(|| id(i64::from(shown).checked_sub(self.offset)?))
    }
}

/// bindfs's options. The default changes nothing.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct BindOptions {
    pub users: IdMap,
    pub groups: IdMap,
    pub perms: Permissions,
    /// These users see themselves as the owner of everything.
    pub mirror_users: Vec<u32>,
    /// So do the members of these groups.
    pub mirror_groups: Vec<u32>,
    /// Everybody else but root is kept out.
    pub mirror_only: bool,
    pub create_as_mounter: bool,
    pub create_for_user: Option<u32>,
    pub create_for_group: Option<u32>,
    pub create_with_perms: Permissions,
    pub chown: ChangePolicy,
    pub chgrp: ChangePolicy,
    pub chmod: ChangePolicy,
    pub chmod_filter: Permissions,
    /// The execute bits of files can be changed whatever `chmod` says.
    pub chmod_allow_x: bool,
    pub xattr: XattrPolicy,
    pub delete_deny: bool,
    pub rename_deny: bool,
    pub hide_hard_links: bool,
    pub realistic_permissions: bool,
    pub ctime_from_mtime: bool,
    pub block_devices_as_files: bool,
    pub enable_ioctl: bool,
    /// In bytes per second.
    pub read_rate: Option<u64>,
    pub write_rate: Option<u64>,
    /// The alignment that the source wants for `O_DIRECT`.
    pub forward_odirect: Option<usize>,
}

impl BindOptions {
    pub(super) fn depends_on_caller(&self) -> bool {
        !self.mirror_users.is_empty() || !self.mirror_groups.is_empty()
    }

    /// Whether the owners and modes that the kernel enforces differ from the lower ones.
    pub(super) fn changes_access(&self) -> bool {
        let unchanged = IdMap::default();
        self.users != unchanged || self.groups != unchanged || !self.perms.is_empty() || self.depends_on_caller()
    }

    pub(super) fn changes_creator(&self) -> bool {
        self.create_as_mounter || self.create_for_user.is_some() || self.create_for_group.is_some()
    }
}
