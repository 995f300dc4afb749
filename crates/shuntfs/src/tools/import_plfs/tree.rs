//! The one tree that PLFS spreads over its backends.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::container::{self, Container};
use crate::tools::job::Job;

pub struct Backends(Vec<PathBuf>);

pub struct Entry {
    /// From the top of the tree.
    pub path: PathBuf,
    pub kind: Kind,
    pub attributes: Metadata,
    /// Its share of the progress bar.
    pub weight: u64,
}

pub enum Kind {
    Directory,
    Link(PathBuf),
    /// What file-per-process mode writes.
    Plain(PathBuf),
    Container(Box<Container>),
}

/// Each name in some directories, with the paths at which it is.
type Listing = BTreeMap<OsString, Vec<PathBuf>>;

impl Backends {
    pub fn new(given: &[PathBuf]) -> Result<Self> {
        let mut roots = Vec::new();
        for path in given {
            let root = container::local_path(path.as_os_str().as_bytes()).canonicalize();
            let root = root.with_context(|| format!("backend {}", path.display()))?;
            ensure!(root.is_dir(), "backend {} is not a directory", path.display());
            if !roots.contains(&root) {
                roots.push(root);
            }
        }
        Ok(Self(roots))
    }

    pub fn refuse_overlap(&self, destination: &Path) -> Result<()> {
        match self.0.iter().find(|root| destination.starts_with(root)) {
            Some(root) => bail!("the destination is inside the backend {}", root.display()),
            None => Ok(()),
        }
    }

    /// Everything to import, parents first. Only what rules out the whole import is an error.
    pub fn entries(&self, job: &Job) -> Result<Vec<Entry>> {
        let (containers, roots): (Vec<_>, Vec<_>) =
            self.0.iter().cloned().partition(|root| container::is_part_of_one(root));
        let mut top = list(&roots)?;
        refuse_small_files(&top)?;
        for container in containers {
            top.entry(container.file_name().unwrap_or_default().into()).or_default().push(container);
        }

        let (mut entries, mut unvisited) = (Vec::new(), vec![(PathBuf::new(), top)]);
        while let Some((parent, listing)) = unvisited.pop() {
            for (name, places) in listing {
                let path = parent.join(name);
                let Some((entry, below)) = job.attempt(&places[0], || classify(path, &places)) else { continue };
                refuse_small_files(&below)?;
                unvisited.push((entry.path.clone(), below));
                entries.push(entry);
            }
        }
        Ok(entries)
    }
}

fn list(directories: &[PathBuf]) -> Result<Listing> {
    let mut listing = Listing::new();
    for directory in directories {
        let context = || format!("cannot list {}", directory.display());
        for entry in fs::read_dir(directory).with_context(context)? {
            let entry = entry.with_context(context)?;
            listing.entry(entry.file_name()).or_default().push(entry.path());
        }
    }
    Ok(listing)
}

fn refuse_small_files(listing: &Listing) -> Result<()> {
    let is_mark = |name: &OsString| name == "SMALLFILECONTAINER" || name.as_bytes().starts_with(b"dropping.name.");
    match listing.iter().find(|(name, _)| is_mark(name)) {
        Some((_, places)) => bail!(
            "{} was written in PLFS's small-file mode (small_file), which cannot be imported; \
             copy those files out through a PLFS mount",
            places[0].display()
        ),
        None => Ok(()),
    }
}

/// What the name at `places` stands for, and what is below it.
fn classify(path: PathBuf, places: &[PathBuf]) -> Result<(Entry, Listing)> {
    ensure!(!path.ends_with(shunt_log::HIDDEN_NAME), "a store keeps this name for itself");
    let attributes = places[0].symlink_metadata()?;
    if let Some(container) = Container::find(places)? {
        let (attributes, weight) = (container.attributes.clone(), container.data_len);
        return Ok((Entry { path, kind: Kind::Container(Box::new(container)), attributes, weight }, Listing::new()));
    }
    if places.iter().all(|place| place.symlink_metadata().is_ok_and(|stat| stat.is_dir())) {
        return Ok((Entry { path, kind: Kind::Directory, attributes, weight: 0 }, list(places)?));
    }
    let link = |place: &PathBuf| fs::read_link(place).ok();
    let kind = match (link(&places[0]), places) {
        (Some(to), _) if places.iter().all(|place| link(place).as_ref() == Some(&to)) => Kind::Link(to),
        (_, [_, other, ..]) => bail!("{} has the same name, and is not part of the same file", other.display()),
        _ if attributes.is_file() => Kind::Plain(places[0].clone()),
        _ => bail!("it is neither a file, a directory nor a symbolic link"),
    };
    Ok((Entry { path, kind, weight: attributes.len(), attributes }, Listing::new()))
}
