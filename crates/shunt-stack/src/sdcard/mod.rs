//! Android's shared storage: names without case, and owners and modes that follow from the path.

mod owners;
mod spellings;

use std::ffi::{OsStr, OsString};
use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use shunt_vfs::*;

use owners::Owners;
pub use owners::SdcardOptions;
use spellings::Spellings;

use crate::listing::is_dot;
use crate::{Adjusted, Mirror, MirrorDir, MirrorFile, forward};

/// A [`Mirror`] under Android's model. The lower files all belong to the daemon; as on FAT, there
/// are no links or special files, and `chmod` and `chown` do nothing.
pub struct Sdcard {
    mirror: Mirror,
    owners: Owners,
    spellings: Spellings,
    /// The other spellings by which the kernel holds an inode, and would go on holding a removed one.
    aliases: Mutex<FxHashMap<Ino, FxHashSet<(Ino, OsString)>>>,
}

impl Sdcard {
    /// Fails if the package list cannot be read.
    pub fn new(mirror: Mirror, options: SdcardOptions) -> io::Result<Self> {
        Ok(Self { mirror, owners: Owners::new(options)?, spellings: Spellings::default(), aliases: Mutex::default() })
    }

    fn show(&self, attr: Attr) -> Attr {
        self.owners.of(&self.mirror.path(attr.ino)).show(attr)
    }

    fn show_entry(&self, entry: Entry) -> Entry {
        Entry { attr: self.show(entry.attr), ..entry }
    }

    fn check_allowed(&self, parent: Ino, name: &OsStr) -> Result<()> {
        match self.owners.is_forbidden(&self.mirror.path(parent).join(name)) {
            true => Err(Errno::ACCESS),
            false => Ok(()),
        }
    }

    /// The entry for `name` in any case, and its spelling on disk.
    fn find(&self, parent: Ino, name: &OsStr) -> Result<(Entry, OsString)> {
        let lookup = |name: OsString| Ok((self.mirror.lookup(&self.mirror.daemon(), parent, &name)?, name));
        match lookup(name.into()) {
            Err(Errno::NOENT) => lookup(self.spellings.find(&self.mirror, parent, name)?.ok_or(Errno::NOENT)?),
            outcome => outcome,
        }
    }

    fn spelling(&self, parent: Ino, name: &OsStr) -> Result<(Ino, OsString)> {
        let (entry, spelling) = self.find(parent, name)?;
        self.mirror.forget(entry.attr.ino, 1);
        Ok((entry.attr.ino, spelling))
    }

    /// The kernel knows that the name `asked` has changed, but not that its other spellings have.
    fn name_changed(&self, ino: Ino, parent: Ino, asked: &OsStr, spelling: &OsStr) {
        let Some(kernel) = self.mirror.kernel() else {
            return;
        };
        let aliases = self.aliases.lock().remove(&ino).unwrap_or_default();
        for (parent, alias) in aliases.iter().filter(|(_, alias)| alias != asked) {
            kernel.name(*parent, alias);
        }
        if asked != spelling {
            kernel.all_names();
            kernel.name(parent, spelling);
        }
    }

    fn remove(&self, parent: Ino, name: &OsStr, remove: impl FnOnce(&Caller, &OsStr) -> Result<()>) -> Result<()> {
        let (ino, spelling) = self.spelling(parent, name)?;
        remove(&self.mirror.daemon(), &spelling)?;
        self.spellings.update(&self.mirror, parent, &spelling, false);
        self.name_changed(ino, parent, name, &spelling);
        Ok(())
    }

    fn made(&self, parent: Ino, name: &OsStr, entry: Entry) -> Entry {
        self.spellings.update(&self.mirror, parent, name, true);
        self.show_entry(entry)
    }
}

const FILE_MODE: u16 = 0o664;
const DIRECTORY_MODE: u16 = 0o775;

impl FileSystem for Sdcard {
    type File = MirrorFile;
    type Dir = MirrorDir;

    forward!(mirror: mounted, inode_number, read_link, backing_file, read, write, flush, release, sync, allocate, seek, copy_range, locks, sync_dir, statfs);

    fn policy(&self) -> Policy {
        let mut policy = self.mirror.policy();
        // Making a name makes all its spellings, which the kernel cannot know.
        policy.missing_ttl = Duration::ZERO;
        // Owners change with the package list, and with a rename far above.
        policy.attr_ttl = policy.attr_ttl.min(CacheMode::Auto.ttl());
        policy.acls = false;
        policy
    }

    fn lookup(&self, _: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        if is_dot(name) {
            return self.mirror.lookup(&self.mirror.daemon(), parent, name).map(|entry| self.show_entry(entry));
        }
        self.check_allowed(parent, name)?;
        let (mut entry, spelling) = self.find(parent, name)?;
        if spelling != name {
            entry.ttl = Some(Duration::ZERO);
            self.aliases.lock().entry(entry.attr.ino).or_default().insert((parent, name.into()));
        }
        Ok(self.show_entry(entry))
    }

    fn forget(&self, ino: Ino, count: u64) {
        self.aliases.lock().remove(&ino);
        self.mirror.forget(ino, count);
    }

    fn getattr(&self, caller: &Caller, ino: Ino, file: Option<&MirrorFile>) -> Result<Attr> {
        Ok(self.show(self.mirror.getattr(caller, ino, file)?))
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&MirrorFile>, changes: &SetAttr) -> Result<Attr> {
        let changes = SetAttr { perm: None, uid: None, gid: None, ..*changes };
        if changes.is_empty() {
            return self.getattr(caller, ino, file);
        }
        Ok(self.show(self.mirror.setattr(&self.mirror.daemon(), ino, file, &changes)?))
    }

    fn make(&self, _: &Caller, parent: Ino, name: &OsStr, node: NewNode) -> Result<Entry> {
        let file = NewNode::Special { kind: FileKind::File, perm: FILE_MODE, rdev: 0 };
        let node = match node {
            NewNode::Directory { .. } => NewNode::Directory { perm: DIRECTORY_MODE },
            NewNode::Special { kind: FileKind::File, .. } => file,
            _ => return Err(Errno::PERM),
        };
        let daemon = &self.mirror.daemon();
        let entry = self.mirror.make(daemon, parent, name, node)?;
        if self.owners.needs_nomedia(&self.mirror.path(entry.attr.ino))
            && let Ok(marker) = self.mirror.make(daemon, entry.attr.ino, ".nomedia".as_ref(), file)
        {
            self.mirror.forget(marker.attr.ino, 1);
        }
        Ok(self.made(parent, name, entry))
    }

    fn create(
        &self,
        _: &Caller,
        parent: Ino,
        name: &OsStr,
        _: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<MirrorFile>)> {
        let (entry, opened) = self.mirror.create(&self.mirror.daemon(), parent, name, FILE_MODE, flags)?;
        Ok((self.made(parent, name, entry), opened))
    }

    fn unlink(&self, _: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.remove(parent, name, |daemon, name| self.mirror.unlink(daemon, parent, name))
    }

    fn remove_dir(&self, _: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.remove(parent, name, |daemon, name| self.mirror.remove_dir(daemon, parent, name))
    }

    fn rename(&self, _: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        let (ino, from_spelling) = self.spelling(from.0, from.1)?;
        let replaced = match self.spelling(to.0, to.1) {
            Err(Errno::NOENT) => None,
            outcome => Some(outcome?),
        };
        let to_spelling = replaced.as_ref().map_or(to.1, |(_, spelling)| spelling);
        self.mirror.rename(&self.mirror.daemon(), (from.0, &from_spelling), (to.0, to_spelling), flags)?;

        self.spellings.update(&self.mirror, from.0, &from_spelling, flags.contains(RenameFlags::EXCHANGE));
        self.spellings.update(&self.mirror, to.0, to_spelling, true);
        self.name_changed(ino, from.0, from.1, &from_spelling);
        if let Some((replaced, spelling)) = &replaced {
            self.name_changed(*replaced, to.0, to.1, spelling);
        }
        let owner = |(parent, name): (Ino, &OsStr)| self.owners.of(&self.mirror.path(parent).join(name));
        if let Some(kernel) = self.mirror.kernel().filter(|_| owner(from) != owner(to)) {
            kernel.attributes(ino);
            kernel.all_names();
        }
        Ok(())
    }

    fn open(&self, _: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<MirrorFile>> {
        self.mirror.open(&self.mirror.daemon(), ino, flags)
    }

    fn open_dir(&self, _: &Caller, ino: Ino) -> Result<OpenedDir<MirrorDir>> {
        self.mirror.open_dir(&self.mirror.daemon(), ino)
    }

    fn read_dir(
        &self,
        caller: &Caller,
        ino: Ino,
        dir: &mut MirrorDir,
        offset: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        let directory = self.mirror.path(ino);
        let adjust = |name: &OsStr, entry: &mut Entry| {
            let path = directory.join(name);
            entry.attr = self.owners.of(&path).show(entry.attr);
            if self.owners.is_forbidden(&path) {
                entry.ttl = Some(Duration::ZERO);
            }
        };
        self.mirror.read_dir(caller, ino, dir, offset, &mut Adjusted { listing, adjust })
    }
}
