//! Verifying a file's checksums, and telling which bytes a fault costs.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use crate::file::view::{OpenLog, Pattern};
use crate::file::{LoggedFile, Progress};
use crate::format::control::log_start;
use crate::format::frame::HEADER_LEN;
use crate::format::item::BLOCK;
use crate::layout::{BlobReader, Frames};
use crate::{Error, Result};

/// One fault that [`File::verify`](super::File::verify) found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Damage {
    /// The bytes of the file that cannot be read; `None` if reads do not depend on what is damaged.
    pub bytes: Option<Range<u64>>,
    pub cause: String,
}

/// Verifies every checksum, those of overwritten bytes too.
pub fn verify(file: &LoggedFile, progress: Progress<'_>) -> Result<Vec<Damage>> {
    let basis = file.control().basis();
    let mut faults = Vec::new();
    match verify_logs(file, &mut faults, progress) {
        Err(Error::Damaged(cause)) => faults.push(cause),
        other => other?,
    }
    let mut found = match file.reader.with_view(false, |_, _| Ok(())) {
        Err(Error::Damaged(cause)) => {
            return Ok(alloc::vec![Damage { bytes: Some(0..file.control().head().size), cause }]);
        }
        other => other.and_then(|()| if faults.is_empty() { Ok(Vec::new()) } else { unreadable_bytes(file) })?,
    };
    // A compaction meanwhile takes logs away, which is no damage.
    if found.is_empty() && file.control().basis() == basis {
        found.extend(faults.into_iter().map(|cause| Damage { bytes: None, cause }));
    }
    Ok(found)
}

fn verify_logs(file: &LoggedFile, faults: &mut Vec<String>, progress: Progress<'_>) -> Result<()> {
    let mut reader = BlobReader::default();
    let mut note = |outcome: Result<()>| match outcome {
        Err(Error::Damaged(cause)) => {
            faults.push(cause);
            Ok(())
        }
        other => other,
    };
    for (_, log) in file.control().logs().filter(|(_, log)| log.length > log_start(log.number)) {
        let fd = file.pending().logs.open_log(&file.control().host.name, log.number)?;
        let (mut frames, mut at) =
            (Frames::new(&fd, file.control().id(), log.number, log.length), log_start(log.number));
        while at < log.length {
            let frame = frames.frame(at)?;
            note(reader.stream(&fd, &frame.blob, |_| ()))?;
            progress(frame.end - at)?;
            at = frame.end;
        }
    }
    let published = file.reader.with_view(false, |follower, _| {
        Ok(follower
            .view
            .published
            .batches
            .iter()
            .filter_map(|batch| Some((batch.host.clone(), batch.blob?)))
            .collect::<Vec<_>>())
    })?;
    for (host, blob) in published {
        note(file.pending().logs.open_log(&host, blob.log).and_then(|log| reader.stream(&log, &blob, |_| ())))?;
        progress(blob.len() + HEADER_LEN as u64)?;
    }
    Ok(())
}

/// Reads the file, and narrows each failure down to blocks.
fn unreadable_bytes(file: &LoggedFile) -> Result<Vec<Damage>> {
    const STRETCH: u64 = 1 << 20;
    let (mut reader, mut buffer, mut found) =
        (BlobReader::default(), alloc::vec![0; STRETCH as usize], Vec::<Damage>::new());
    let mut at = 0;
    while let Some((start, size)) = file.reader.with_view(false, |follower, head| {
        Ok(follower.view.first_data_from(at).filter(|&at| at < head.size).map(|at| (at, head.size)))
    })? {
        at = size.min(start + STRETCH);
        let mut suspects = alloc::vec![start..at];
        while let Some(range) = suspects.pop() {
            let len = range.end - range.start;
            match file.reader.fill(&mut reader, &Pattern::range(range.start, len), &mut buffer[..len as usize], false) {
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
