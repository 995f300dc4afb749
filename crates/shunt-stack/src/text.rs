//! Files of lines that people write.

use std::io;
use std::path::Path;

/// `error`, with the file that it is about.
pub(crate) fn about(path: &Path, error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Gives `read` each line, trimmed, that is neither blank nor a `#` comment. Any system's line ends
/// and byte-order marks will do. What `read` complains of comes back with the file and the line.
pub fn read_lines(path: &Path, mut read: impl FnMut(&str) -> Result<(), String>) -> io::Result<()> {
    let text = std::fs::read_to_string(path).map_err(|error| about(path, error))?;
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() && !line.starts_with('#') {
            read(line).map_err(|complaint| about(path, io::Error::other(format!("line {number}: {complaint}"))))?;
        }
    }
    Ok(())
}
