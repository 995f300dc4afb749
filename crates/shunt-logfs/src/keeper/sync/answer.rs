//! The writer's keeper: it publishes a file when another host asks.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use shunt_log::Store;
use shunt_log::admin::{Facts, UserArea};

use super::mail::{Answer, BEAT, Mail, Request};
use crate::keeper::thread::spawn;

pub fn serve(mail: &Arc<Mail>, store: &Arc<Store>) {
    let (me, host) = (rustix::process::geteuid(), Facts::of(store).host_name);
    loop {
        let users = me.is_root().then(|| UserArea::users(store).ok()).flatten().filter(|users| !users.is_empty());
        match mail.next_request(&host, &users.unwrap_or(vec![me.as_raw()])) {
            Ok(Some(request)) => {
                let (mail, store) = (mail.clone(), store.clone());
                // A request that is dropped comes again.
                let _ = spawn("answer", move || answer(&mail, store, &request));
            }
            Ok(None) => {}
            // Those who need the server are the ones to say that it is down.
            Err(_) => thread::sleep(BEAT),
        }
    }
}

/// Publishing syncs the logs, which can take long; meanwhile the asker hears that it goes on.
fn answer(mail: &Mail, store: Arc<Store>, request: &Request) {
    let (host, &Request { uid, file, .. }) = (Facts::of(&store).host_name, request);
    let (done, outcome) = mpsc::channel();
    let _ = spawn("publish", move || drop(done.send(UserArea::open(&store, uid).and_then(|area| area.publish(file)))));
    loop {
        let answer = match outcome.recv_timeout(BEAT / 2) {
            Ok(Ok(())) => Answer::Published,
            Ok(Err(error)) => Answer::Failed(error.to_string()),
            Err(RecvTimeoutError::Timeout) => Answer::Working,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if mail.send_answer(&host, request, &answer).is_err() || !matches!(answer, Answer::Working) {
            return;
        }
    }
}
