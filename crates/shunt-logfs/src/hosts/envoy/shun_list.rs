//! The files that a host's processes have mapped or locked. Those may outlive the envoy that they told.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// It lies beside the host's table, and goes with that.
pub struct ShunList(PathBuf);

impl ShunList {
    pub fn beside(table: &Path) -> Self {
        let mut path = table.as_os_str().to_owned();
        path.push(".shunned");
        Self(path.into())
    }

    pub fn add(&self, inode: u64) -> io::Result<()> {
        let mut list = File::options().append(true).create(true).open(&self.0)?;
        // The program's umask is for its own files.
        list.set_permissions(Permissions::from_mode(0o600))?;
        list.write_all(&inode.to_le_bytes())
    }

    pub fn read(&self) -> BTreeSet<u64> {
        fs::read(&self.0).unwrap_or_default().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }
}
