//! A file's directory of claims, with the marks of who is writing it.

use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use rustix::fs::OFlags;
use rustix::io::Errno;

use crate::format::claim::{Claim, Group, MAX_CLAIMS, is_host_name};
use crate::format::placeholder::FileId;
use crate::layout::{Area, BlobReader, LOCAL_HOST, log_name};
use crate::sys::Tolerate;
use crate::sys::{Dir, Fd, Identity, LockMode, Time};
use crate::{Error, Result};

const CLAIMS: &str = "claims";
const OWNER: &str = "owner";
const WRITERS: &str = "writers";
const ALONE: &str = "alone";

pub struct Chain {
    dir: Dir,
    id: FileId,
}

fn mark_name(host: &str, session: u64) -> String {
    format!("{host}@{session:x}")
}

impl Chain {
    /// Makes the chain, or what is missing of it.
    pub fn create(area: &Area, id: FileId, owner: Identity) -> Result<()> {
        area.dir.child_or_create(CLAIMS)?.child_or_create(&id.to_string())?.put(OWNER, &owner.to_string()).map(drop)
    }

    pub fn open(area: &Area, id: FileId) -> Result<Option<Self>> {
        let claims = area.dir.child_afresh(CLAIMS, area.root.is_network);
        let dir = claims.and_then(|claims| claims.child_afresh(&id.to_string(), area.root.is_network));
        Ok(dir.tolerate(Errno::NOENT)?.map(|dir| Self { dir: dir.keep(), id }))
    }

    /// From here on the chain counts as gone, however long its removal takes. Returns false if it did before.
    pub fn disown(&self) -> Result<bool> {
        let existed = self.exists()?;
        self.dir.remove(OWNER).tolerate(Errno::STALE).map(|_| existed)
    }

    /// Asks the server: NFS may remember that a new chain had no owner yet.
    pub fn is_disowned(&self) -> Result<bool> {
        self.dir.reopen().tolerate(Errno::NOENT).tolerate(Errno::STALE)?;
        self.exists().map(|exists| !exists)
    }

    pub fn remove(self, area: &Area) -> Result<()> {
        let Self { dir, id } = self;
        let own = area.root.is_network.then(|| area.live_of(&area.root.host_name).ok()).flatten();
        dir.remove_dir(WRITERS, own.as_ref())?;
        drop(dir);
        area.dir.child(CLAIMS)?.remove_dir(&id.to_string(), own.as_ref())
    }

    /// Every chain's id, and when it last changed.
    pub fn all(area: &Area) -> Result<Vec<(FileId, Time)>> {
        let Some(claims) = area.dir.child(CLAIMS).tolerate(Errno::NOENT)? else { return Ok(Vec::new()) };
        let entry = |name: &String| Some((FileId::parse(name)?, claims.stat(name).ok()??.changed));
        Ok(claims.list()?.iter().filter_map(entry).collect())
    }

    /// False while a one-host file is being handed over to this chain.
    pub fn is_complete(&self, area: &Area) -> Result<bool> {
        let control =
            area.files_of(LOCAL_HOST).and_then(|files| files.stat(&self.id.to_string())).tolerate(Errno::NOENT)?;
        Ok(control.flatten().is_none() || self.claim(0)?.is_some())
    }

    /// False once the file has been flattened or freed.
    pub fn exists(&self) -> Result<bool> {
        Ok(self.dir.get(OWNER).tolerate(Errno::STALE)?.flatten().is_some())
    }

    pub fn owner(&self) -> Result<Identity> {
        let text = self
            .dir
            .get(OWNER)?
            .ok_or_else(|| Error::damaged(format_args!("the claims of {} are missing", self.id)))?;
        Identity::parse(&text)
            .ok_or_else(|| Error::damaged(format_args!("the owner among the claims of {} is unreadable", self.id)))
    }

    pub fn set_owner(&self, owner: Identity) -> Result<()> {
        self.dir.replace(OWNER, &owner.to_string())
    }

    pub fn sync(&self) -> Result<()> {
        self.dir.sync()
    }

    pub fn claim(&self, number: u64) -> Result<Option<Claim>> {
        let decode = |text: String| {
            Claim::decode(&text, number)
                .ok_or_else(|| Error::damaged(format_args!("claim {number} of {} is unreadable", self.id)))
        };
        self.dir.get(&number.to_string())?.map(decode).transpose()
    }

    pub fn existing_claim(&self, number: u64) -> Result<Claim> {
        self.claim(number)?.ok_or_else(|| Error::damaged(format_args!("claim {number} of {} is missing", self.id)))
    }

    /// Whether there is anything after the first `known` claims.
    pub fn has_news(&self, known: u64) -> Result<bool> {
        let is_there = self.dir.reopen().tolerate(Errno::NOENT).tolerate(Errno::STALE)?.flatten().is_some();
        Ok(!is_there || self.dir.get(&known.to_string())?.is_some() || !self.exists()?)
    }

    /// The number of claims, of which `known` are known to exist, and the last one.
    /// It takes a number of looks that is logarithmic in the news.
    pub fn tip(&self, known: u64) -> Result<(u64, Claim)> {
        let exists = |number: u64| Ok::<_, Error>(self.dir.get(&number.to_string())?.is_some());
        // NFS says so of a directory that another host has removed.
        self.dir.reopen().tolerate(Errno::STALE)?.ok_or(Error::OVERTAKEN)?;
        let (mut count, mut step) = (known, 1);
        while exists(count + step - 1)? {
            count += step;
            step *= 2;
        }
        while step > 1 {
            step /= 2;
            if exists(count + step - 1)? {
                count += step;
            }
        }
        Ok((count, count.checked_sub(1).map_or(Ok(Claim::default()), |last| self.existing_claim(last))?))
    }

    /// Returns false if another claim has that number.
    pub fn add(&self, number: u64, claim: &Claim) -> Result<bool> {
        if number >= MAX_CLAIMS {
            return Err(Error::explained(Errno::OVERFLOW, "the file has been published too often; copy it"));
        }
        // NFS may repeat a request that has succeeded, and report that the name exists.
        Ok(self.dir.put(&number.to_string(), &claim.encode(number))? || self.claim(number)?.as_ref() == Some(claim))
    }

    pub fn groups(&self, area: &Area, claim: &Claim) -> Result<Vec<Group>> {
        let name = log_name(self.id, claim.index.log);
        let access = if claim.host == area.root.host_name { OFlags::RDONLY } else { area.root.access_to_growing_log() };
        let log = area.files_of(&claim.host).and_then(|files| files.open(&name, access)).tolerate(Errno::NOENT)?;
        let log = log.ok_or_else(|| Error::damaged(format_args!("log {name} of host {} is missing", claim.host)))?;
        let mut bytes = Vec::new();
        BlobReader::default().stream(&log, &claim.index, |chunk| bytes.extend_from_slice(chunk))?;
        Group::decode_all(&bytes).ok_or_else(|| Error::damaged(format_args!("an index in log {name} is malformed")))
    }

    /// The logs that the claims since the last compaction refer to, as far as those can be read.
    pub fn logs(&self, area: &Area) -> Result<BTreeSet<(String, u64)>> {
        let (count, last) = self.tip(0)?;
        let mut logs = BTreeSet::new();
        for number in last.compacted..count {
            let claim = self.existing_claim(number)?;
            // A merged index repeats the groups of the claims before it.
            let groups = if claim.base == number && number != last.compacted {
                Ok(Vec::new())
            } else {
                self.groups(area, &claim)
            };
            for group in groups.or_else(|error| if error.needs_message() { Ok(Vec::new()) } else { Err(error) })? {
                logs.extend(group.items.iter().filter_map(|item| Some((group.host.clone(), item.blob()?.log))));
            }
            logs.insert((claim.host, claim.index.log));
        }
        Ok(logs)
    }

    /// The hosts that may have unpublished writes, with their sessions.
    pub fn writers(&self) -> Result<Vec<(String, u64)>> {
        let names = self.dir.child_afresh(WRITERS, true).and_then(|writers| writers.list());
        let names = names.tolerate(Errno::NOENT).tolerate(Errno::STALE)?.flatten();
        let parse = |name: &String| {
            let (host, session) = name.rsplit_once('@').filter(|(host, _)| is_host_name(host))?;
            Some((host.into(), u64::from_str_radix(session, 16).ok()?))
        };
        Ok(names.iter().flatten().filter_map(parse).collect())
    }

    pub fn session_of(&self, host: &str) -> Result<Option<u64>> {
        Ok(self.writers()?.into_iter().find(|(each, _)| each == host).map(|(_, session)| session))
    }

    /// Makes the mark if need be. It counts as attended for as long as the result lives.
    pub fn mark_writer(&self, host: &str, session: u64) -> Result<Fd> {
        let mark = self.dir.child_or_create(WRITERS)?.open_or_create(&mark_name(host, session))?;
        mark.lock(0, LockMode::Shared).map(|()| mark)
    }

    /// Whether a process that has joined the writers under this mark is alive.
    pub fn is_attended(&self, host: &str, session: u64) -> Result<bool> {
        let mark = self.dir.child(WRITERS).and_then(|writers| writers.open(&mark_name(host, session), OFlags::RDONLY));
        mark.tolerate(Errno::NOENT)?.map_or(Ok(false), |mark| mark.is_locked(0))
    }

    pub fn unmark_writer(&self, host: &str, session: u64) -> Result<()> {
        self.dir
            .child(WRITERS)
            .and_then(|writers| writers.remove(&mark_name(host, session)))
            .tolerate(Errno::NOENT)
            .map(drop)
    }

    pub fn writers_but(&self, own: &str) -> Result<Vec<String>> {
        Ok(self.writers()?.into_iter().map(|(host, _)| host).filter(|host| host != own).collect())
    }

    /// The host that has asked to be left alone with the file.
    pub fn alone(&self) -> Result<Option<String>> {
        self.dir.reopen().and_then(|_| self.dir.get(ALONE)).tolerate(Errno::STALE).map(Option::flatten)
    }

    pub fn mark_alone(&self, host: &str) -> Result<bool> {
        Ok(self.dir.put(ALONE, host)? || self.alone()?.as_deref() == Some(host))
    }

    pub fn unmark_alone(&self) -> Result<()> {
        self.dir.remove(ALONE)
    }
}
