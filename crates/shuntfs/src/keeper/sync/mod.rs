//! `--sync`: carrying a reader's request to the hosts that write, through Valkey or Redis.

mod url;

use std::sync::Arc;

use anyhow::{Result, bail};
use shunt_log::Store;

pub use self::url::{SyncUrl, hide_passwords_in_arguments};

pub fn start(_: Arc<Store>, _: &SyncUrl) -> Result<()> {
    bail!("this build has no --sync")
}
