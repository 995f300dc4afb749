//! Landing what dead and silent hosts have left in their rings.

use std::collections::BTreeSet;
use std::io;

use shunt_log::Store;
use shunt_log::admin::UserArea;
use shunt_log::buffer::{Keeping, Since};

use super::roll::{Life, Roll, host_of};
use crate::stores;

/// So many living members end a search for dead ones, so that no host has to look at thousands.
const ROLL_CALL: usize = 8;

/// For the tools.
pub fn complete_files_of_dead_hosts(store: &Store, area: &UserArea) -> io::Result<()> {
    let roll = Roll::new(store, area);
    Recovery { store, area, roll: &roll }.bury_the_dead(false, usize::MAX)
}

pub struct Recovery<'a> {
    pub store: &'a Store,
    pub area: &'a UserArea,
    pub roll: &'a Roll,
}

impl Recovery<'_> {
    /// Before a job starts. Anything may have happened to the files since their writers died.
    pub fn after_a_break(&self) -> io::Result<()> {
        self.bury_the_dead(false, ROLL_CALL)
    }

    /// After a death that a keeper has seen. No host has touched those files without marking them as overtaken.
    pub fn at_once(&self) -> io::Result<()> {
        self.bury_the_dead(true, 0)
    }

    /// Looks at the absent members, and at those with pending writes until it has found so many `living` ones.
    fn bury_the_dead(&self, is_recent: bool, living: usize) -> io::Result<()> {
        let marks = match self.roll.pending() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            marks => marks?,
        };
        let is_dead = |member: &String| matches!(self.roll.life_of(member), Ok(Life::Dead | Life::Gone));
        let mut members: Vec<_> =
            marks.into_iter().map(|(member, _)| member).collect::<BTreeSet<_>>().into_iter().collect();
        fastrand::shuffle(&mut members);
        let absent = if is_recent { self.roll.absent()? } else { Vec::new() };
        if !absent.iter().chain(members.iter().take(living)).any(is_dead) {
            return Ok(());
        }
        self.roll.alone(|| {
            let dead: BTreeSet<_> = absent.iter().chain(&members).filter(|member| is_dead(member)).collect();
            let board_of = |member: &str| self.area.buffers_of(host_of(member)).ok().flatten();
            let deserted = |member| board_of(member).filter(|board| board.is_deserted() == Ok(true));
            // The host that landed last knows the file's time, and the others' landings will change that.
            let search = |file| stores::search(self.store, file);
            let boards = dead.iter().filter(|_| !is_recent).filter_map(|member| deserted(member));
            let as_left: BTreeSet<_> = boards.flat_map(|board| board.files_as_left(&search)).collect();
            for member in dead {
                let is_untouched = |inode| is_recent || as_left.contains(&inode);
                let is_complete = match deserted(member) {
                    Some(board) => self.complete(member, &board, false, &is_untouched)?,
                    None => self.roll.pending()?.iter().all(|(each, _)| each != member),
                };
                // The mark is what makes others look for its logged writes.
                if is_complete && absent.contains(member) && !self.area.has_files_in_use(host_of(member)) {
                    self.roll.bury(member)?;
                }
            }
            Ok(())
        })
    }

    /// Lands a member's writes although its processes live. They must share this process's page cache.
    pub fn in_place_of(&self, member: &str) -> io::Result<()> {
        let board = self.area.buffers_of(host_of(member)).map_err(io::Error::other)?;
        board.map_or(Ok(()), |board| self.complete(member, &board, true, &|_| true).map(drop))
    }

    /// Returns whether nothing is left.
    fn complete(
        &self,
        member: &str,
        board: &Keeping,
        takes_all: bool,
        is_untouched: &dyn Fn(u64) -> bool,
    ) -> io::Result<bool> {
        let marked: Vec<_> =
            self.roll.pending()?.into_iter().filter(|(each, _)| each == member).map(|(_, inode)| inode).collect();
        let since = |inode| match self.roll.overtaken(member, inode) {
            Ok(since) if marked.contains(&inode) && is_untouched(inode) => since,
            Ok(Since::Written(bytes)) if bytes.is_empty() => Since::Unknown,
            _ => Since::Resized,
        };
        board.complete(&|file| stores::search(self.store, file), takes_all, &since);
        let left = board.inodes();
        let mut landed = marked.iter().filter(|inode| !left.contains(inode));
        landed.try_for_each(|&inode| self.roll.unmark_pending(member, inode, true)).map(|()| left.is_empty())
    }
}
