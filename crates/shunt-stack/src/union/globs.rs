//! libc's globs, which are mergerfs's: on bytes, and with braces.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

fn c_string(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

/// Nothing for a path that is no glob.
pub(super) fn find(pattern: &Path) -> Vec<PathBuf> {
    if !pattern.as_os_str().as_bytes().iter().any(|byte| b"*?[{".contains(byte)) {
        return Vec::new();
    }
    // SAFETY: all zeros are an empty list, and `glob` leaves so many strings in it until it is freed.
    unsafe {
        let mut list: libc::glob_t = std::mem::zeroed();
        libc::glob(c_string(pattern).as_ptr(), libc::GLOB_BRACE, None, &raw mut list);
        let path = |index| OsStr::from_bytes(CStr::from_ptr(*list.gl_pathv.add(index)).to_bytes()).into();
        let found = (0..list.gl_pathc).map(path).collect();
        libc::globfree(&raw mut list);
        found
    }
}

pub(super) fn matches(pattern: &Path, path: &Path) -> bool {
    // SAFETY: both strings outlive the call.
    unsafe { libc::fnmatch(c_string(pattern).as_ptr(), c_string(path).as_ptr(), 0) == 0 }
}
