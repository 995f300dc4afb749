//! The files that are kept beside the library.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};

/// Puts a whole file at `path`, or none. One with the same bytes stays: another host may have it mapped, and
/// NFS would take its pages away.
pub fn keep(bytes: &[u8], path: &Path, modified: Option<SystemTime>) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().context("no directory")?)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(PermissionsExt::from_mode(0o644))?;
    modified.into_iter().try_for_each(|time| file.as_file().set_modified(time))?;
    file.as_file().sync_all()?;
    if let Err(refused) = file.persist_noclobber(path)
        && !std::fs::read(path).is_ok_and(|kept| kept == bytes)
    {
        refused.file.persist(path)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_file_is_replaced_only_if_it_differs() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        let put = |bytes: &[u8]| keep(bytes, &path, None).map(|()| path.metadata().unwrap().ino()).unwrap();
        let first = put(b"one");
        assert_eq!(put(b"one"), first);
        assert_ne!(put(b"two"), first);
        assert_eq!(std::fs::read(&path).unwrap(), b"two");
    }
}
