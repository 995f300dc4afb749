//! Each operation as a frame. The order of its fields is that of the `*Calls` classes in Java.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;
use std::time::Duration;

use shunt_vfs::{
    Access, Attr, CacheMode, Caller, Entry, FallocateFlags, FileKind, FileSystem, Ino, Listing, NewNode, OFlags,
    Opened, OpenedDir, Policy, RenameFlags, Result, SetAttr, StatFs, WriteFlags, XattrFlags,
};

use crate::frame::{Frame, Op};
use crate::upcall::Bridge;

// Apart from the count of its `Arc`, which each open changes.
#[repr(align(128))]
pub(crate) struct JavaFileSystem {
    bridge: Arc<Bridge>,
    cache: CacheMode,
    policy: Policy,
}

/// The number of a listing that Java holds.
pub(crate) struct Directory {
    bridge: Arc<Bridge>,
    number: u64,
}

impl Drop for Directory {
    fn drop(&mut self) {
        let frame = Frame::anonymous().put(self.number);
        let _ = self.bridge.call(Op::ReleaseDirectory, frame);
    }
}

impl JavaFileSystem {
    pub(crate) fn new(bridge: Bridge, cache: CacheMode, policy: Policy) -> Self {
        Self { bridge: Arc::new(bridge), cache, policy }
    }

    fn call(&self, op: Op, frame: Frame) -> Result<Frame> {
        self.bridge.call(op, frame)
    }

    fn run(&self, op: Op, frame: Frame) -> Result<()> {
        self.call(op, frame).map(drop)
    }

    fn entry(&self, op: Op, frame: Frame) -> Result<Entry> {
        Ok(self.aged(&mut self.call(op, frame)?))
    }

    /// Attributes that are already of some age have that much less time to live.
    fn aged(&self, reply: &mut Frame) -> Entry {
        let mut entry = Entry::from(reply.attributes());
        let age = Duration::from_nanos(reply.number());
        if !age.is_zero() {
            entry.ttl = Some(self.policy.name_ttl.saturating_sub(age));
            entry.attr.ttl = Some(self.policy.attr_ttl.saturating_sub(age));
        }
        entry
    }

    /// The entry at an offset of a listing, if its attributes were listed and still hold.
    fn listed_entry(&self, caller: &Caller, dir: &Directory, offset: u64) -> Option<Entry> {
        let frame = Frame::new(caller).put(dir.number).put(offset);
        let mut reply = self.call(Op::ListEntry, frame).ok()?;
        reply.flag().then(|| self.aged(&mut reply))
    }
}

fn opened(reply: &mut Frame) -> Opened<u64> {
    Opened {
        handle: reply.number(),
        direct_io: reply.flag(),
        keep_cache: reply.flag(),
        flush: reply.flag(),
        parallel_writes: true,
        prefers_cache: false,
    }
}

impl FileSystem for JavaFileSystem {
    type File = u64;
    type Dir = Directory;

    fn policy(&self) -> Policy {
        self.policy
    }

    fn unmounted(&self) {
        let _ = self.run(Op::Unmounted, Frame::anonymous());
    }

    fn lookup(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<Entry> {
        self.entry(Op::Lookup, Frame::new(caller).put(parent).put_name(name))
    }

    fn forget(&self, ino: Ino, count: u64) {
        let _ = self.run(Op::Forget, Frame::anonymous().put(ino).put(count));
    }

    fn getattr(&self, caller: &Caller, ino: Ino, _: Option<&u64>) -> Result<Attr> {
        let frame = Frame::new(caller).put(ino);
        Ok(self.entry(Op::GetAttributes, frame)?.attr)
    }

    fn setattr(&self, caller: &Caller, ino: Ino, file: Option<&u64>, changes: &SetAttr) -> Result<Attr> {
        let frame = Frame::new(caller)
            .put(file.copied().unwrap_or(0))
            .put(ino)
            .put_optional(changes.size)
            .put_optional(changes.perm)
            .put_optional(changes.uid)
            .put_optional(changes.gid)
            .put_time_change(changes.atime)
            .put_time_change(changes.mtime)
            .put(changes.clear_set_id || *changes == SetAttr::default());
        Ok(self.entry(Op::SetAttributes, frame)?.attr)
    }

    fn read_link(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        let frame = Frame::new(caller).put(ino);
        Ok(self.call(Op::ReadLink, frame)?.bytes())
    }

    fn make(&self, caller: &Caller, parent: Ino, name: &OsStr, node: NewNode) -> Result<Entry> {
        let nowhere = OsStr::new("");
        let (kind, perm, device, target) = match node {
            NewNode::Directory { perm } => (FileKind::Directory, perm, 0, nowhere),
            NewNode::Symlink { target } => (FileKind::Symlink, 0o777, 0, target),
            NewNode::Special { kind, perm, rdev } => (kind, perm, rdev, nowhere),
        };
        let frame = Frame::new(caller)
            .put(parent)
            .put_name(name)
            .put(kind.mode_bits() | u32::from(perm))
            .put(device)
            .put_name(target);
        self.entry(Op::Make, frame)
    }

    fn create(
        &self,
        caller: &Caller,
        parent: Ino,
        name: &OsStr,
        perm: u16,
        flags: OFlags,
    ) -> Result<(Entry, Opened<u64>)> {
        let frame = Frame::new(caller).put(parent).put_name(name);
        let mut reply = self.call(Op::Create, frame.put(perm).put(flags.bits()))?;
        Ok((self.aged(&mut reply), opened(&mut reply)))
    }

    fn link(&self, caller: &Caller, ino: Ino, parent: Ino, name: &OsStr) -> Result<Entry> {
        let frame = Frame::new(caller).put(ino).put(parent).put_name(name);
        self.entry(Op::Link, frame)
    }

    fn unlink(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        self.run(Op::Unlink, Frame::new(caller).put(parent).put_name(name))
    }

    fn remove_dir(&self, caller: &Caller, parent: Ino, name: &OsStr) -> Result<()> {
        let frame = Frame::new(caller).put(parent).put_name(name);
        self.run(Op::RemoveDirectory, frame)
    }

    fn rename(&self, caller: &Caller, from: (Ino, &OsStr), to: (Ino, &OsStr), flags: RenameFlags) -> Result<()> {
        let frame = Frame::new(caller).put(from.0).put(to.0);
        let frame = frame.put_name(from.1).put_name(to.1).put(flags.bits());
        self.run(Op::Rename, frame)
    }

    fn open(&self, caller: &Caller, ino: Ino, flags: OFlags) -> Result<Opened<u64>> {
        let frame = Frame::new(caller).put(ino).put(flags.bits());
        Ok(opened(&mut self.call(Op::Open, frame)?))
    }

    fn read(&self, caller: &Caller, _: Ino, file: &u64, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let frame = Frame::new(caller).put(*file).put(offset);
        let frame = frame.lend(buffer.as_mut_ptr(), buffer.len());
        Ok(self.call(Op::Read, frame)?.number() as usize)
    }

    fn write(&self, caller: &Caller, _: Ino, file: &u64, offset: u64, data: &[u8], flags: WriteFlags) -> Result<usize> {
        let frame = Frame::new(caller)
            .put(*file)
            .put(offset)
            .put(flags.append)
            .put(flags.clear_set_id)
            // Java sees it through a read-only view.
            .lend(data.as_ptr(), data.len());
        Ok(self.call(Op::Write, frame)?.number() as usize)
    }

    fn flush(&self, caller: &Caller, _: Ino, file: &u64, _: u64) -> Result<()> {
        self.run(Op::Flush, Frame::new(caller).put(*file))
    }

    fn release(&self, _: Ino, file: &u64) {
        let _ = self.run(Op::Release, Frame::anonymous().put(*file));
    }

    fn sync(&self, caller: &Caller, _: Ino, file: &u64, data_only: bool) -> Result<()> {
        self.run(Op::Sync, Frame::new(caller).put(*file).put(data_only))
    }

    fn allocate(
        &self,
        caller: &Caller,
        _: Ino,
        file: &u64,
        offset: u64,
        length: u64,
        mode: FallocateFlags,
    ) -> Result<()> {
        let frame = Frame::new(caller).put(*file).put(offset).put(length);
        self.run(Op::Allocate, frame.put(mode.bits()))
    }

    fn open_dir(&self, caller: &Caller, ino: Ino) -> Result<OpenedDir<Directory>> {
        let frame = Frame::new(caller).put(ino);
        let exclusive = self.cache == CacheMode::Exclusive;
        Ok(OpenedDir {
            handle: Directory { number: self.call(Op::OpenDirectory, frame)?.number(), bridge: self.bridge.clone() },
            cache: exclusive,
            keep_cache: exclusive,
        })
    }

    fn read_dir(
        &self,
        caller: &Caller,
        _: Ino,
        dir: &mut Directory,
        start: u64,
        listing: &mut dyn Listing,
    ) -> Result<()> {
        for offset in start.. {
            let (name, kind, ino) = {
                let frame = Frame::new(caller).put(dir.number).put(offset);
                let mut reply = self.call(Op::ListName, frame)?;
                let name = OsString::from_vec(reply.bytes());
                let kind = FileKind::from_mode(reply.number() as u32);
                (name, kind, reply.number())
            };
            if name.is_empty() || !listing.has_room(&name) {
                break;
            }
            let entry = listing.wants_entries().then(|| self.listed_entry(caller, dir, offset));
            match entry.flatten() {
                Some(entry) => listing.add_entry(&name, offset + 1, &entry),
                None => listing.add(&name, offset + 1, ino, kind),
            }
        }
        Ok(())
    }

    fn sync_dir(&self, caller: &Caller, ino: Ino) -> Result<()> {
        self.run(Op::SyncDirectory, Frame::new(caller).put(ino))
    }

    fn access(&self, caller: &Caller, ino: Ino, mask: Access) -> Result<()> {
        self.run(Op::Access, Frame::new(caller).put(ino).put(mask.bits()))
    }

    fn statfs(&self, caller: &Caller, _: Ino) -> Result<StatFs> {
        let mut reply = self.call(Op::Space, Frame::new(caller))?;
        let unit = StatFs::default();
        let block = u64::from(unit.block_size);
        Ok(StatFs {
            blocks: reply.number() / block,
            blocks_free: reply.number() / block,
            blocks_available: reply.number() / block,
            files: reply.number(),
            files_free: reply.number(),
            ..unit
        })
    }

    fn get_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<Vec<u8>> {
        let frame = Frame::new(caller).put(ino).put_name(name);
        Ok(self.call(Op::GetXattr, frame)?.bytes())
    }

    fn list_xattrs(&self, caller: &Caller, ino: Ino) -> Result<Vec<u8>> {
        let frame = Frame::new(caller).put(ino);
        Ok(self.call(Op::ListXattrs, frame)?.bytes())
    }

    fn set_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr, value: &[u8], flags: XattrFlags) -> Result<()> {
        let frame = Frame::new(caller).put(ino).put_name(name);
        self.run(Op::SetXattr, frame.put_bytes(value).put(flags.bits()))
    }

    fn remove_xattr(&self, caller: &Caller, ino: Ino, name: &OsStr) -> Result<()> {
        self.run(Op::RemoveXattr, Frame::new(caller).put(ino).put_name(name))
    }
}
