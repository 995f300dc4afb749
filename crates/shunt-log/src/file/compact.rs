//! Compaction: copies what is still visible to a new log, and deletes all others.
//!
//! The new log ends with a truncation to zero that ranks just below the copy. That one frame
//! voids every older item, so a crash at any point leaves the file as it was.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Release};

use rustix::io::Errno;

use super::{Admin, Held, LoggedFile, Progress};
use crate::control::notice;
use crate::format::item::{Change, Item};
use crate::format::record::Record;
use crate::sys::sync;
use crate::view::BlobReader;
use crate::writer::{Contents, LogWriter};
use crate::{Error, Result};

const FRAME_BYTES: usize = 1 << 20;
const FRAME_RECORDS: usize = 4096;
const SMALL_COPY: u64 = 16 << 10;
/// In units of the garbage slack: what overwriting may leave before anyone acts, and the largest
/// file that a writer compacts itself. Larger ones need more memory than a writer may take.
const OVERWRITE_SLACK: u64 = 32;

impl LoggedFile {
    /// Drops overwritten bytes. Writers wait meanwhile; readers on this host do not.
    pub fn compact(&self, progress: Progress<'_>) -> Result<()> {
        self.compact_if(|| true, progress)
    }

    fn compact_if(&self, is_due: impl Fn() -> bool, progress: Progress<'_>) -> Result<()> {
        let admin = self.admin()?;
        if !is_due() {
            return Ok(());
        }
        let mut compact = || match self.chain {
            Some(_) => self.compact_shared(&admin, progress),
            None => self.compact_local(&admin, progress),
        };
        // The reserve would only be lost on a larger copy.
        if self.control.head().size <= SMALL_COPY { self.area.with_reserve(compact) } else { compact() }?;
        self.area.refill_reserve();
        self.words().next_survey.store(0, Release);
        Ok(())
    }

    fn compact_local(&self, admin: &Admin<'_>, progress: Progress<'_>) -> Result<()> {
        let mut held = admin.hold()?;
        let old = self.seal_logs();
        let (log, _) = self.write_copy(&mut held, progress)?;
        self.leave_log(log.row);
        // What is still staged is in the copy.
        for (_, row) in self.control.rows() {
            row.slot.drained.fetch_max(row.slot.fill.load(Acquire), Release);
            row.slot.note_logged.fetch_max(row.slot.noted.load(Acquire), Release);
        }
        self.delete_logs(&old)
    }

    /// Writes and syncs the copy, and returns its log and items. On failure nothing of it is left.
    pub(crate) fn write_copy(&self, held: &mut Held<'_>, progress: Progress<'_>) -> Result<(LogWriter, Vec<Item>)> {
        let voided = self.words().era.load(Acquire) as u32;
        let era = held.next_era(false)?;
        held.next_era(false)?;
        // The view is made before the copy begins, and stays while the head does.
        self.with_view(true, |_, _| Ok(()))?;
        let mut log = self.new_log()?;
        let (row, number) = (log.row, log.number);
        let (mut items, mut is_complete) = (Vec::new(), false);
        let mut write = || {
            let mut append = |contents: Contents<'_>, notes: &[Item]| {
                let blob = log.append(&self.control, contents, notes)?.ok_or(Errno::BUSY)?;
                items.extend_from_slice(notes);
                if let Contents::Records { records, .. } = contents {
                    items.push(Item::describe(records, blob));
                }
                Ok::<_, Error>(log.fd.clone())
            };
            let (mut records, mut data) = (Vec::new(), Vec::new());
            self.copy_out(true, 1, |offset, bytes| {
                if !records.is_empty() && (data.len() + bytes.len() > FRAME_BYTES || records.len() == FRAME_RECORDS) {
                    append(Contents::Records { records: &records, data: &data }, &[])?;
                    records.clear();
                    data.clear();
                }
                records.push(Record { seq: held.seq, offset, len: bytes.len() as u32, at: data.len() as u32, era });
                data.extend_from_slice(bytes);
                progress(bytes.len() as u64)
            })?;
            let contents = if records.is_empty() {
                Contents::Nothing
            } else {
                Contents::Records { records: &records, data: &data }
            };
            let grow = Item::single(era, held.seq, Change::Grow { size: held.size });
            let fd = append(contents, &[grow])?;
            sync(&*fd)?;
            append(Contents::Nothing, &[Item::single(voided, held.seq, Change::Truncate { size: 0 })])?;
            is_complete = self.chain.is_none();
            log.summarize(&self.control)?;
            sync(&*fd).and_then(|()| self.sync_names())
        };
        if let Err(error) = write() {
            // Once the closing truncation is in place, the copy is the file.
            if !is_complete {
                let _ = self.delete_logs(&[(row, number)]);
            }
            self.leave_log(row);
            return Err(error);
        }
        self.control.row(row).log.set_synced(number, log.length);
        if self.chain.is_some() {
            self.control.row(row).log.published.store(log.length, Release);
        }
        Ok((log, items))
    }

    /// Whether the logs hold more than `times` the size, and `slacks` of garbage besides.
    fn exceeds(&self, times: u64, slacks: u64) -> bool {
        let allowed = self
            .control
            .head()
            .size
            .saturating_mul(times)
            .saturating_add(slacks * self.area.site.options.tuning.garbage_slack);
        self.words().logged.load(Acquire) > allowed.max(self.words().retry_at.load(Acquire))
    }

    /// A failed compaction loses nothing, and is tried again once the logs have grown by half.
    fn compact_quietly(&self, times: u64, slacks: u64) {
        self.compact_quietly_if(|| self.exceeds(times, slacks));
    }

    fn compact_quietly_if(&self, is_due: impl Fn() -> bool) {
        if is_due() {
            let failed = self.compact_if(&is_due, &mut |_| Ok(())).is_err();
            self.words().retry_at.store(if failed { self.words().logged.load(Acquire) / 2 * 3 } else { 0 }, Release);
        }
    }

    pub(crate) fn compact_after_shrinking(&self) {
        self.words().retry_at.store(0, Release);
        self.compact_quietly(2, 1);
    }

    /// The last writer's part. No keeper sees a file that is only ever open for a moment.
    pub(crate) fn compact_before_leaving(&self) {
        let (words, slack) = (self.words(), self.area.site.options.tuning.garbage_slack);
        self.compact_quietly_if(|| self.control.head().size == 0 && words.logged.load(Acquire) > slack / 16);
        if self.chain.is_some() {
            self.compact_after_shrinking();
        }
        if self.chain.is_none() || self.has_notice(notice::SURVEY) {
            let _ = self.compact_if_worthwhile();
        }
    }

    /// A large file is the keeper's to compact; a writer steps in only if no keeper does.
    pub(super) fn compact_if_overgrown(&self) {
        let slack = OVERWRITE_SLACK * self.area.site.options.tuning.garbage_slack;
        self.compact_quietly(if self.control.head().size <= slack { 3 } else { 6 }, OVERWRITE_SLACK);
        if self.words().logged.load(Acquire) > slack && !self.has_notice(notice::RINGS) {
            let _ = self.rings_or_create();
        }
    }

    /// Has the keeper count the live bytes at its next visit.
    pub(super) fn ask_for_survey(&self) {
        self.words().notices.fetch_or(notice::SURVEY, Release);
        let _ = self.rings_or_create();
    }

    /// The keeper's part. In a file with holes the size says little, so now and then it counts.
    pub(super) fn compact_if_worthwhile(&self) -> Result<()> {
        self.compact_quietly(3, OVERWRITE_SLACK);
        let (words, slack) = (self.words(), self.area.site.options.tuning.garbage_slack);
        let logged = words.logged.load(Acquire);
        let was_asked = words.notices.fetch_and(!notice::SURVEY, Release) & notice::SURVEY != 0;
        // A checkpoint in the making has holes too, and is not worth reading the index for.
        let is_due = logged > words.next_survey.load(Acquire).max(OVERWRITE_SLACK * slack)
            && logged < self.control.head().size / 4;
        if was_asked || is_due {
            words.next_survey.store(4 * logged, Release);
            if logged > 2 * self.live_bytes()? + slack {
                self.compact(&mut |_| Ok(()))
                    .or_else(|error| if error.errno() == Errno::BUSY { Ok(()) } else { Err(error) })?;
            }
        }
        Ok(())
    }

    /// The bytes that are neither overwritten nor holes.
    pub fn live_bytes(&self) -> Result<u64> {
        let (mut reader, mut at, mut live) = (BlobReader::default(), 0, 0);
        while let Some((ranges, end)) = self.data_from(&mut reader, at, 8 << 20, false)? {
            live += ranges.iter().map(|(start, end)| end - start).sum::<u64>();
            at = end;
        }
        Ok(live)
    }
}
