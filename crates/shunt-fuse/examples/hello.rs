//! A read-only file system with one file: `cargo run --example hello MOUNTPOINT`.

use std::ffi::OsStr;
use std::sync::Arc;

use shunt_vfs::{
    Attr, CacheMode, Caller, Entry, Errno, FileKind, FileSystem, Ino, Listing, OFlags, Opened, OpenedDir, Policy, ROOT,
    Result,
};

const GREETING: Ino = 2;
const TEXT: &[u8] = b"Hello, world!\n";

struct Hello;

impl FileSystem for Hello {
    type File = &'static [u8];
    type Dir = ();

    // Nothing ever changes, so after the first `cat` the kernel answers everything itself.
    fn policy(&self) -> Policy {
        let mut policy = Policy::new(CacheMode::Exclusive);
        policy.no_open = true;
        policy.no_open_dir = true;
        policy
    }

    fn lookup(&self, caller: &Caller, _parent: Ino, name: &OsStr) -> Result<Entry> {
        if name != "hello.txt" {
            return Err(Errno::NOENT);
        }
        self.getattr(caller, GREETING, None).map(Entry::from)
    }

    fn getattr(&self, _: &Caller, ino: Ino, _: Option<&Self::File>) -> Result<Attr> {
        Ok(match ino {
            ROOT => Attr::new(ino, FileKind::Directory, 0o555),
            _ => Attr { size: TEXT.len() as u64, ..Attr::new(ino, FileKind::File, 0o444) },
        })
    }

    fn open(&self, _: &Caller, _: Ino, _: OFlags) -> Result<Opened<Self::File>> {
        Ok(Opened::new(TEXT))
    }

    fn read(&self, _: &Caller, _: Ino, text: &Self::File, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let rest = text.get(offset as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }

    fn open_dir(&self, _: &Caller, _: Ino) -> Result<OpenedDir<()>> {
        Ok(OpenedDir::new(()))
    }

    fn read_dir(&self, _: &Caller, _: Ino, _: &mut (), offset: u64, listing: &mut dyn Listing) -> Result<()> {
        let names = [
            (".", ROOT, FileKind::Directory),
            ("..", ROOT, FileKind::Directory),
            ("hello.txt", GREETING, FileKind::File),
        ];
        for (next, (name, ino, kind)) in (1..).zip(names).skip(offset as usize) {
            if !listing.has_room(name.as_ref()) {
                break;
            }
            listing.add(name.as_ref(), next, ino, kind);
        }
        Ok(())
    }
}

fn main() -> std::io::Result<()> {
    let mountpoint = std::env::args_os().nth(1).expect("usage: hello MOUNTPOINT");
    shunt_fuse::mount(Arc::new(Hello), mountpoint, &Default::default())?.wait()
}
