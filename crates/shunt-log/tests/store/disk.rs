//! A disk that loses power: it keeps, drops or garbles each sector and each name that was not synced.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use shunt_log::{PLACEHOLDER_LEN, Stat};

const SECTOR: usize = 512;

#[derive(Clone, PartialEq)]
enum Node {
    File(u64),
    Link(PathBuf),
}

type Names = BTreeMap<PathBuf, Node>;

/// Each history starts with what is durable, and goes on with every state since.
pub struct Disk {
    root: PathBuf,
    /// Holds a link to every file, so that it can come back with the same inode.
    attic: tempfile::TempDir,
    files: BTreeMap<u64, Vec<Vec<u8>>>,
    directories: BTreeMap<PathBuf, Vec<Names>>,
    /// A file's sync also covers its name, as on ext4, XFS and the network file systems.
    syncs_names: bool,
}

fn record<T: PartialEq + Default>(history: &mut Vec<T>, now: T) {
    if history.is_empty() {
        history.push(T::default());
    }
    if history.last() != Some(&now) {
        history.push(now);
    }
}

fn make_durable<T>(history: &mut Vec<T>) {
    history.drain(..history.len() - 1);
}

impl Disk {
    /// All that is under `root` now counts as durable.
    pub fn new(root: &Path, syncs_names: bool) -> Self {
        let attic = tempfile::tempdir_in(root.parent().unwrap()).unwrap();
        let mut disk =
            Self { root: root.into(), attic, files: BTreeMap::new(), directories: BTreeMap::new(), syncs_names };
        disk.look();
        disk.files.values_mut().for_each(make_durable);
        disk.directories.values_mut().for_each(make_durable);
        disk
    }

    fn in_attic(&self, inode: u64) -> PathBuf {
        self.attic.path().join(inode.to_string())
    }

    /// Notes the present state, which the kernel might write out at any time.
    pub fn look(&mut self) {
        let mut unvisited: BTreeSet<_> = self.directories.keys().cloned().chain([self.root.clone()]).collect();
        while let Some(directory) = unvisited.pop_first() {
            let mut names = Names::new();
            for entry in fs::read_dir(&directory).into_iter().flatten().map(Result::unwrap) {
                let (path, stat) = (entry.path(), entry.metadata().unwrap());
                if stat.is_dir() {
                    unvisited.insert(path);
                } else if stat.is_symlink() {
                    names.insert(path.clone(), Node::Link(fs::read_link(path).unwrap()));
                } else if !entry.file_name().to_string_lossy().starts_with("positions.") {
                    if !self.in_attic(stat.ino()).exists() {
                        fs::hard_link(&path, self.in_attic(stat.ino())).unwrap();
                    }
                    record(self.files.entry(stat.ino()).or_default(), fs::read(&path).unwrap());
                    names.insert(path, Node::File(stat.ino()));
                }
            }
            record(self.directories.entry(directory).or_default(), names);
        }
    }

    /// Until the next [`look`](Self::look), the store's own files have no second name, which it would take for a backup's.
    pub fn hide_attic(&self) {
        let inside = self.directories.iter().filter(|(directory, _)| **directory != self.root);
        for (path, node) in inside.filter_map(|(_, history)| history.last()).flatten() {
            if let Node::File(inode) = *node
                && path.metadata().is_ok_and(|stat| stat.ino() == inode && stat.nlink() == 2)
            {
                fs::remove_file(self.in_attic(inode)).unwrap();
            }
        }
    }

    /// To be called after [`look`](Self::look).
    pub fn sync(&mut self, target: BorrowedFd<'_>) {
        let inode = Stat::of(target).unwrap().identity.inode;
        self.files.get_mut(&inode).into_iter().for_each(make_durable);
        for (path, history) in &mut self.directories {
            let holds_it = self.syncs_names && history.last().unwrap().values().any(|node| *node == Node::File(inode));
            if holds_it || path.metadata().is_ok_and(|stat| stat.ino() == inode) {
                make_durable(history);
            }
        }
    }

    /// Puts under the root what a restart might find after the last [`look`](Self::look).
    pub fn lose_power(&self, random: &mut fastrand::Rng, garbles: bool) {
        fs::remove_dir_all(&self.root).unwrap();
        // Mostly complete states get furthest into recovery, and mostly lost ones test what was synced.
        let luck = [0, 50, 90, 99][random.usize(..4)];
        for (directory, history) in &self.directories {
            fs::create_dir_all(directory).unwrap();
            for (path, node) in pick(history, luck, random) {
                match node {
                    Node::Link(text) => std::os::unix::fs::symlink(text, path).unwrap(),
                    Node::File(inode) => {
                        let is_placeholder = *directory == self.root;
                        fs::hard_link(self.in_attic(*inode), path).unwrap();
                        write_sparse(path, &survivor(&self.files[inode], is_placeholder, luck, garbles, random));
                    }
                }
            }
        }
    }
}

/// A restart fills no holes.
fn write_sparse(path: &Path, bytes: &[u8]) {
    let file = fs::File::create(path).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
    let sectors = (0..).step_by(SECTOR).zip(bytes.chunks(SECTOR));
    for (start, sector) in sectors.filter(|(_, sector)| sector.iter().any(|&byte| byte != 0)) {
        file.write_all_at(sector, start).unwrap();
    }
}

fn pick<'a, T>(history: &'a [T], luck: u8, random: &mut fastrand::Rng) -> &'a T {
    match random.u8(..100) {
        roll if roll < luck => &history[history.len() - 1],
        _ if random.bool() => &history[0],
        _ => &history[random.usize(..history.len())],
    }
}

fn survivor(history: &[Vec<u8>], is_placeholder: bool, luck: u8, garbles: bool, random: &mut fastrand::Rng) -> Vec<u8> {
    let (picked, is_new_placeholder) = (pick(history, luck, random), is_placeholder && history[0].is_empty());
    // Journalling file systems write a new file's block before its length.
    if is_new_placeholder && picked.len() as u64 <= PLACEHOLDER_LEN {
        return picked.clone();
    }
    let (len, history) = (picked.len(), &history[usize::from(is_new_placeholder)..]);
    let mut bytes = vec![0; len];
    for (start, sector) in (0..).step_by(SECTOR).zip(bytes.chunks_mut(SECTOR)) {
        // A cut is no write: while the length has not reached the disk, the bytes are still there.
        let mut states: Vec<&[u8]> = history.iter().map(|state| state.get(start..).unwrap_or_default()).collect();
        states.iter_mut().for_each(|state| *state = &state[..state.len().min(sector.len())]);
        states.dedup_by(|next, kept| next.len() < kept.len() && kept.starts_with(next) || next == kept);
        let state = pick(&states, luck, random);
        sector[..state.len()].copy_from_slice(state);
        // A flattening leaves a hole after the text, and nothing can garble that.
        let byte_in = |state: &[u8], at: usize| state.get(at).copied().or(is_placeholder.then_some(0));
        if garbles && states.len() > 1 && random.u8(..100) >= luck && random.bool() {
            for (at, byte) in sector.iter_mut().enumerate() {
                if states.iter().any(|state| byte_in(state, at) != byte_in(states[0], at)) {
                    *byte = random.u8(..);
                }
            }
        }
    }
    bytes
}
