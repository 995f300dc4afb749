//! Making an ordinary empty directory of a store that has no files.

use alloc::format;
use alloc::vec::Vec;

use rustix::io::Errno;

use crate::buffer::Glance;
use crate::layout::{ASIDE, BUFFERS, HIDDEN_NAME, Options, RING_PREFIX, Root};
use crate::sys::Dir;
use crate::{Error, Result, Store};

/// Shunt makes no deeper directories.
const DEEPEST: usize = 6;

/// Removes `.shunt` from `root`, after `prepare`. It does nothing if that is no store, or has other entries too.
pub fn dissolve(root: &[u8], prepare: impl FnOnce() -> Result<()>) -> Result<()> {
    if !Root::is_store(rustix::fs::CWD, root) {
        return Ok(());
    }
    let store = Store::open(root, Options::default())?;
    let top = store.root.dir();
    if top.list_some(2)? != [HIDDEN_NAME.as_bytes()] {
        return Ok(());
    }
    prepare()?;
    why_needed(&store)?.map_or(Ok(()), |why| Err(Error::explained(Errno::BUSY, why)))?;
    remove_all(top, HIDDEN_NAME, DEEPEST)
}

fn why_needed(store: &Store) -> Result<Option<&'static str>> {
    if store.has_other_users() {
        return Ok(Some("a part of it is another user's"));
    }
    for (name, _) in store.root.areas()? {
        let area = store.root.hidden()?.child(&name)?;
        for board in area.list()?.iter().filter(|board| board.starts_with(BUFFERS)) {
            let path = [store.path(), format!("/{HIDDEN_NAME}/{name}/{board}").as_bytes()].concat();
            let names: Vec<_> = area.child(board)?.list()?;
            let has_rings = names.iter().any(|name| name.starts_with(RING_PREFIX));
            if names.iter().any(|name| name.starts_with(ASIDE)) || has_rings && Glance::open(&path)?.is_busy() {
                return Ok(Some("it holds writes that are in no file"));
            }
        }
    }
    Ok(store.may_have_logs().then_some("it holds logs"))
}

fn remove_all(parent: &Dir, name: &str, depth: usize) -> Result<()> {
    match parent.remove(name) {
        Err(Error::Os(Errno::ISDIR)) if depth > 0 => {
            let child = parent.child(name)?;
            child.list()?.iter().try_for_each(|entry| remove_all(&child, entry, depth - 1))?;
            parent.remove_dir(name, None)
        }
        outcome => outcome,
    }
}
