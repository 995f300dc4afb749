//! `--sync`: carrying a reader's request to the hosts that write, through Valkey or Redis.
//!
//! The server only wakes keepers. Bytes and offsets go through the store, as they do without it.

mod answer;
mod ask;
mod mail;
mod server;
mod url;

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use anyhow::Result;
use shunt_log::{HIDDEN_NAME, Store};

use self::ask::Asker;
use self::mail::Mail;
pub use self::url::{SyncUrl, hide_passwords_in_arguments};
use super::election;
use super::thread::spawn;
use crate::stores;

/// Of the keepers that have `--sync`, one on each host talks to the server.
pub fn start(store: Arc<Store>, url: &SyncUrl) -> Result<()> {
    let mail =
        Arc::new(Mail { server: url.server()?, store: stores::path_of(&store).join(HIDDEN_NAME).metadata()?.ino() });
    let address = shunt_log::admin::Facts::of(&store).sync_address;
    // Those who wait for the office must not be taken for readers, so it has a name of its own.
    let office_address = format!("{address}/office");
    let office = election::try_for_office(&office_address);
    if office.is_ok()
        && let Err(error) = mail.server.query::<()>(&redis::cmd("PING"))
    {
        stores::warn(format_args!("--sync: {error:#}; falling back to close-to-open"));
    }
    spawn("sync", move || {
        let serve = || -> Result<()> {
            let _office = office.or_else(|_| election::wait_for_office(&office_address))?;
            let (readers, shared) = (election::wait_for_office(&address)?, mail.clone());
            spawn("requests", move || answer::serve(&shared, &store))?;
            Asker::serve(mail, &readers);
            Ok(())
        };
        if let Err(error) = serve() {
            stores::warn(format_args!("--sync: cannot listen for readers: {error:#}; falling back to close-to-open"));
        }
    })
}
