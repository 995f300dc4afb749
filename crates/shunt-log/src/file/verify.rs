//! What `shunt info` and `shunt check` learn of a file.

use alloc::collections::BTreeSet;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use super::{LoggedFile, Progress, rings_name};
use crate::control::{INLINE_LOG, log_start};
use crate::format::frame::HEADER_LEN;
use crate::format::item::BLOCK;
use crate::store::{Placeholder, Store, log_name};
use crate::sys::Stat;
use crate::view::{BlobReader, Frames, Logs, Pattern};
use crate::{Error, Result};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Info {
    pub size: u64,
    /// Each writer has a log; one that comes later takes over an earlier one's.
    pub logs: usize,
    pub hosts: Vec<String>,
    /// On disk, under `.shunt`.
    pub stored_bytes: u64,
    /// The entries that opening the file reads, and their length.
    pub index_entries: u64,
    pub index_bytes: u64,
    /// `None` for a file of one host.
    pub claims: Option<u64>,
    /// Hosts that have the file open for writing, or died with it open.
    pub writing_hosts: Vec<String>,
}

/// One fault that [`LoggedFile::verify`] found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    /// The bytes of the file that cannot be read; `None` if reads do not depend on what is damaged.
    pub bytes: Option<Range<u64>>,
    pub cause: String,
}

impl LoggedFile {
    fn all_logs(&self) -> Result<BTreeSet<(String, u64)>> {
        let mut logs = self.chain.as_ref().map_or(Ok(BTreeSet::new()), |chain| chain.logs(&self.area))?;
        let own = self.control.logs().filter(|(_, log)| log.length > log_start(log.number));
        logs.extend(own.map(|(_, log)| (self.host.name.to_string(), log.number)));
        Ok(logs)
    }

    pub fn info(&self) -> Result<Info> {
        let (size, index_entries, index_bytes) = self.with_view(false, |view, head| {
            let entries = view.published.batches.len() + view.local.batches.len();
            Ok((head.size, entries as u64, view.published.encoded_len + view.local.encoded_len))
        })?;
        let logs = self.all_logs()?;
        let mut blocks = Stat::of(&*self.control.fd)?.blocks
            + self.host.live().stat(&rings_name(self.id()))?.map_or(0, |stat| stat.blocks);
        for (host, number) in logs.iter().filter(|(_, number)| *number != INLINE_LOG || self.chain.is_some()) {
            blocks += self.area.files_of(host)?.stat(&log_name(self.id(), *number))?.map_or(0, |stat| stat.blocks);
        }
        // A writer that outgrows the inline log moves on to one of its own.
        let has_outgrown = logs.len() > 1 && logs.iter().any(|(_, number)| *number == INLINE_LOG);
        let is_inline_full = self.control.logs().any(|(_, log)| log.number == INLINE_LOG && log.is_sealed);
        let writers = self.chain.as_ref().map_or(Ok(Vec::new()), |chain| chain.writers())?;
        Ok(Info {
            size,
            logs: logs.len() - usize::from(has_outgrown && is_inline_full),
            hosts: logs.into_iter().map(|(host, _)| host).collect::<BTreeSet<_>>().into_iter().collect(),
            stored_bytes: blocks * 512,
            index_entries,
            index_bytes,
            claims: self.chain.as_ref().map(|_| self.basis()[2]),
            writing_hosts: writers.into_iter().map(|(host, _)| host).collect(),
        })
    }

    /// Verifies every checksum, those of overwritten bytes too.
    pub fn verify(&self, progress: Progress<'_>) -> Result<Vec<Damage>> {
        let basis = self.basis();
        let mut faults = Vec::new();
        match self.verify_logs(&mut faults, progress) {
            Err(Error::Damaged(cause)) => faults.push(cause),
            other => other?,
        }
        let mut found = match self.with_view(false, |_, _| Ok(())) {
            Err(Error::Damaged(cause)) => {
                return Ok(alloc::vec![Damage { bytes: Some(0..self.control.head().size), cause }]);
            }
            other => other.and_then(|()| if faults.is_empty() { Ok(Vec::new()) } else { self.unreadable_bytes() })?,
        };
        // A compaction meanwhile takes logs away, which is no damage.
        if found.is_empty() && self.basis()[..3] == basis[..3] {
            found.extend(faults.into_iter().map(|cause| Damage { bytes: None, cause }));
        }
        Ok(found)
    }

    fn verify_logs(&self, faults: &mut Vec<String>, progress: Progress<'_>) -> Result<()> {
        let mut reader = BlobReader::default();
        let mut note = |outcome: Result<()>| match outcome {
            Err(Error::Damaged(cause)) => {
                faults.push(cause);
                Ok(())
            }
            other => other,
        };
        for (_, log) in self.control.logs().filter(|(_, log)| log.length > log_start(log.number)) {
            let fd = self.open_log(&self.host.name, log.number)?;
            let (mut frames, mut at) = (Frames::new(&fd, self.id(), log.number, log.length), log_start(log.number));
            while at < log.length {
                let frame = frames.frame(at)?;
                note(reader.stream(&fd, &frame.blob, |_| ()))?;
                progress(frame.end - at)?;
                at = frame.end;
            }
        }
        let published = self.with_view(false, |view, _| {
            Ok(view
                .published
                .batches
                .iter()
                .filter_map(|batch| Some((batch.host.clone(), batch.blob?)))
                .collect::<Vec<_>>())
        })?;
        for (host, blob) in published {
            note(self.open_log(&host, blob.log).and_then(|log| reader.stream(&log, &blob, |_| ())))?;
            progress(blob.len() + HEADER_LEN as u64)?;
        }
        Ok(())
    }

    /// Reads the file, and narrows each failure down to blocks.
    fn unreadable_bytes(&self) -> Result<Vec<Damage>> {
        const STRETCH: u64 = 1 << 20;
        let (mut reader, mut buffer, mut found) =
            (BlobReader::default(), alloc::vec![0; STRETCH as usize], Vec::<Damage>::new());
        let mut at = 0;
        while let Some((start, size)) = self.with_view(false, |view, head| {
            Ok(view.first_data_from(at).filter(|&at| at < head.size).map(|at| (at, head.size)))
        })? {
            at = size.min(start + STRETCH);
            let mut suspects = alloc::vec![start..at];
            while let Some(range) = suspects.pop() {
                let len = range.end - range.start;
                match self.fill(&mut reader, &Pattern::range(range.start, len), &mut buffer[..len as usize], false) {
                    Err(Error::Damaged(_)) if len > BLOCK / 8 => {
                        suspects.extend([range.start + len / 2..range.end, range.start..range.start + len / 2])
                    }
                    Err(Error::Damaged(cause)) => match found.last_mut().and_then(|last| last.bytes.as_mut()) {
                        Some(last) if last.end == range.start => last.end = range.end,
                        _ => found.push(Damage { bytes: Some(range), cause }),
                    },
                    other => drop(other?),
                }
            }
        }
        Ok(found)
    }
}

impl Store {
    /// Rebuilds a one-host file's control words from its logs, and publishes what dead hosts left.
    pub fn repair(&self, placeholder: &Placeholder) -> Result<()> {
        match self.attach(placeholder) {
            Err(Error::Damaged(_)) => LoggedFile::attach_local(
                self.area(placeholder.stat.uid)?,
                placeholder.id,
                Some(&placeholder.stat),
                true,
            )
            .map(drop),
            other => other.and_then(|file| file.recover_dead_hosts(true).and_then(|()| file.refresh())),
        }
    }
}
