//! Plain files in a store: writing them gains nothing, which the user may not expect.

use rustix::fs::OFlags;
use shunt_log::Stat;

use super::descriptors::{self, Kind};
use super::job::job;
use super::state::Process;
use super::{locate, minder, section};
use crate::library::runtime::call::borrow;
use crate::protocol::Message;

/// Each costs a lock that the kernel keeps in a list.
const MAX_WATCHED: usize = 32;

/// Before the first write through a descriptor that is [`Kind::Unwritten`].
#[cold]
pub fn note_write(fd: i32) {
    descriptors::mark(fd, Kind::Plain);
    if let Ok(stat) = Stat::of(borrow(fd))
        && stat.links > 0
        && !locate::is_file_outside(fd, &stat)
    {
        let _ = section::enter(|process| Ok(process.note_plain_write(fd, &stat)));
    }
}

impl Process {
    fn note_plain_write(&self, fd: i32, stat: &Stat) -> Option<()> {
        let fd = borrow(fd);
        let path = shunt_log::path_of(fd).ok()?;
        let store = job().config.store_holding(&path)?;
        rustix::fs::fcntl_getfl(fd).ok().filter(|flags| flags.intersects(OFlags::WRONLY | OFlags::RDWR))?;
        if !store.wants(&path) {
            minder::note_plain(fd, "it does not match --only");
            return None;
        }
        minder::note_plain(fd, "it was plain already");
        let mut written = self.plain_writes.lock();
        if written.len() < MAX_WATCHED && !written.contains(&stat.identity.inode) {
            written.push(stat.identity.inode);
            if self.stores.at(&store.path).ok()?.join_plain_writers(stat).ok()? {
                let advice = "several processes write this plain file, and gain nothing from Shunt; \
                    only files that are created under Shunt are logged";
                minder::tell(Message::Advice, format_args!("{}: {advice}", crate::protocol::printable(&path)));
            }
        }
        Some(())
    }
}
