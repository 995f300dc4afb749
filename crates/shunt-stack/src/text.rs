//! Files of lines that people write.

use std::io;
use std::path::Path;

/// `error`, with the file that it is about.
pub(crate) fn about(path: &Path, error: impl Into<io::Error>) -> io::Error {
    let error = error.into();
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Gives `read` each line, trimmed, that is neither blank nor a `#` comment. Any system's line ends
/// and byte-order marks will do, and what is not UTF-8 comes as U+FFFD. What `read` complains of comes back with the file and the line.
pub fn read_lines(path: &Path, mut read: impl FnMut(&str) -> Result<(), String>) -> io::Result<()> {
    let bytes = std::fs::read(path).map_err(|error| about(path, error))?;
    for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes).lines().flat_map(|line| line.split('\r'))) {
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() && !line.starts_with('#') {
            let explain = |complaint| require_utf8(line).err().unwrap_or(complaint);
            read(line).map_err(|it| about(path, io::Error::other(format!("line {number}: {}", explain(it)))))?;
        }
    }
    Ok(())
}

/// For text whose every letter counts, from a file in which other parts may be in any encoding.
pub fn require_utf8(text: &str) -> Result<(), String> {
    if text.contains(char::REPLACEMENT_CHARACTER) { Err("it is not UTF-8".into()) } else { Ok(()) }
}
