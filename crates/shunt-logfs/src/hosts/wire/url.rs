//! The value of `--sync`, and keeping its password out of sight.

use std::ffi::{CStr, c_char};
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::server::Server;

/// Where the server is. It takes any text and has no `Display`, so that no message can quote it.
#[derive(Clone)]
pub struct SyncUrl(String);

impl SyncUrl {
    /// Stands in for the option.
    pub const VARIABLE: &str = "SHUNT_SYNC";

    /// For the commands that have no such option.
    pub fn from_environment() -> Option<Self> {
        std::env::var(Self::VARIABLE).ok().map(Self)
    }

    /// A file that holds the address: the user's own, or a new one in `directory`, which only the user can enter.
    pub fn as_file(&self, directory: &Path) -> io::Result<PathBuf> {
        if let Some(path) = self.0.strip_prefix('@') {
            return std::path::absolute(path);
        }
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        std::fs::write(directory.join("sync"), &self.0).map(|()| directory.join("sync"))
    }

    /// `@FILE` stands for the address that FILE holds.
    pub(crate) fn server(&self) -> Result<Server> {
        let url = match self.0.strip_prefix('@') {
            Some(path) => std::fs::read_to_string(path).with_context(|| format!("--sync: cannot read {path}"))?,
            None => self.0.clone(),
        };
        Server::parse(url.trim()).context("--sync")
    }
}

impl From<String> for SyncUrl {
    fn from(text: String) -> Self {
        Self(text)
    }
}

/// Overwrites the password of `--sync` in what `ps` shows of this process.
/// The arguments must have been copied before, and no other thread may run yet.
#[allow(unsafe_code)]
pub fn hide_passwords_in_arguments() {
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    // SAFETY: glibc points this at the first argument, and the kernel lays them out back to back.
    let mut argument = unsafe { program_invocation_name };
    let mut follows_option = false;
    for copy in std::env::args_os().take_while(|copy| copy != "--") {
        // SAFETY: `argument` is the start of a writable string that nothing else refers to.
        let bytes = unsafe { std::slice::from_raw_parts_mut(argument.cast(), CStr::from_ptr(argument).count_bytes()) };
        if bytes != copy.as_encoded_bytes() {
            return;
        }
        if follows_option || bytes.starts_with(b"--sync=") {
            hide_secrets(bytes);
        }
        follows_option = copy == "--sync";
        argument = argument.wrapping_add(bytes.len() + 1);
    }
}

/// Blots out a URL's user and password, and its query, which may hold a password too.
fn hide_secrets(url: &mut [u8]) {
    let start = url.windows(3).position(|word| word == b"://").map_or(0, |scheme| scheme + 3);
    let url = &mut url[start..];
    let (at, query) = (url.iter().rposition(|&byte| byte == b'@'), url.iter().position(|&byte| byte == b'?'));
    url[..at.unwrap_or(0)].fill(b'*');
    if let Some(query) = query {
        url[query + 1..].fill(b'*');
    }
}
