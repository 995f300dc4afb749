//! Recognising a placeholder that something outside Shunt has written to.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use shunt_log::{FileId, PLACEHOLDER_LEN};

/// An edit may shift the text this far. A tar archive has it beyond.
const HEAD: usize = 512;
/// This much of the text, at its own place, is no accident.
const REMNANT: usize = 16;
/// A flattening repeats the text at a multiple of this.
const PERIOD: usize = 1 << 20;
/// From here on the text is padding, in which a repair keeps its note.
pub const PADDING_AT: u64 = 300;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// The text is cut short, or one byte is wrong. The file holds nothing of anyone's.
    Garbled,
    /// The whole text stands at `text_at`, and more follows. A repair that was killed has noted
    /// where in the logged file that goes.
    Appended {
        text_at: u64,
        noted: Option<u64>,
    },
    Edited,
}

impl Change {
    /// What was done to `file`, which was the placeholder of `id`. `None` if no trace of that is left.
    pub fn of(file: &File, id: FileId) -> io::Result<Option<Self>> {
        let (text, size, head) = (id.placeholder_text().into_bytes(), file.metadata()?.len(), read_head(file, 0)?);
        let (words, padding) = text.split_at(PADDING_AT as usize);
        for text_at in (0..size.div_ceil(PERIOD as u64)).rev().map(|index| index * PERIOD as u64) {
            let found = read_head(file, text_at)?;
            let Some(rest) = found.strip_prefix(words).filter(|rest| rest.len() > padding.len()) else { continue };
            let noted = parse_note(&rest[..padding.len()]);
            if noted.is_some() || rest.starts_with(padding) {
                return Ok(Some(Self::Appended { text_at, noted }));
            }
        }
        let wrong_bytes = head.iter().zip(&text).filter(|(found, written)| found != written).count();
        if (REMNANT..=text.len()).contains(&head.len()) && wrong_bytes <= 1 {
            return Ok(Some(Self::Garbled));
        }
        let is_zeroed = head.len() == text.len() && head.iter().all(|&byte| byte == 0);
        Ok((is_zeroed || has_remnant(&head, &text) || id_in(&head) == Some(id)).then_some(Self::Edited))
    }

    pub fn finding(self) -> &'static str {
        match self {
            Self::Garbled => "the placeholder's text is damaged",
            Self::Appended { .. } => "the placeholder was appended to outside Shunt",
            Self::Edited => "the placeholder was edited outside Shunt",
        }
    }

    pub fn error(self) -> anyhow::Error {
        anyhow::anyhow!("{}; `shunt check --repair` on its store brings the bytes back", self.finding())
    }
}

/// What stands in place of the padding while appended bytes are moved to `offset` in the logs.
pub fn note(offset: u64) -> String {
    format!("append at {offset:020}\n")
}

fn parse_note(padding: &[u8]) -> Option<u64> {
    str::from_utf8(padding).ok()?.strip_prefix("append at ")?.strip_suffix('\n')?.parse().ok()
}

pub fn read_head(file: &File, at: u64) -> io::Result<Vec<u8>> {
    let mut head = vec![0; HEAD];
    let len = file.read_at(&mut head, at)?;
    head.truncate(len);
    Ok(head)
}

/// The id in a placeholder's last line, wherever an edit has moved that.
pub fn id_in(head: &[u8]) -> Option<FileId> {
    head.split(|&byte| byte == b'\n').find_map(|line| {
        let after_version = line.strip_prefix(b"shunt ")?.splitn(2, |&byte| byte == b' ').nth(1)?;
        FileId::parse(str::from_utf8(after_version.get(..32)?).ok()?)
    })
}

/// Whether it is worth asking a store about `file`. Almost no plain file passes.
pub fn is_suspect(file: &File) -> io::Result<bool> {
    let stat = file.metadata()?;
    // Reading a pipe, or a file in /proc, which has no size, may take its bytes away.
    if !stat.is_file() || stat.len() == 0 {
        return Ok(false);
    }
    let any = FileId::parse(&"0".repeat(32)).expect("these are 32 hexadecimal digits").placeholder_text();
    let has_text_at = |at| read_head(file, at).map(|head| has_remnant(&head, any.as_bytes()) || id_in(&head).is_some());
    let last_period = stat.len() - stat.len() % PERIOD as u64;
    Ok(stat.len() == PLACEHOLDER_LEN || has_text_at(0)? || last_period > 0 && has_text_at(last_period)?)
}

fn has_remnant(head: &[u8], text: &[u8]) -> bool {
    let mut pairs = head.windows(REMNANT).zip(text.windows(REMNANT));
    pairs.any(|(found, written)| found == written && found != [b' '; REMNANT])
}
