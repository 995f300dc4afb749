//! The reader's keeper: it takes a request from a process on this host, and waits for the others.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use shunt_log::FileId;

use super::mail::{Answer, BEAT, Mail, Request};
use crate::keeper::election;
use crate::keeper::thread::spawn;

/// A host that says nothing for this long is paused, dead, or without `--sync`.
const PATIENCE: Duration = Duration::from_secs(3);
/// How many times that is spent listening for such a host, while readers do without it.
const CHANCES: usize = 20;

pub struct Asker {
    mail: Arc<Mail>,
    silent: Mutex<BTreeSet<String>>,
}

impl Asker {
    pub fn serve(mail: Arc<Mail>, readers: &UnixListener) {
        let asker = Arc::new(Self { mail, silent: Mutex::default() });
        loop {
            match readers.accept() {
                Ok((reader, _)) if election::is_own_user(&reader) => {
                    let asker = asker.clone();
                    // A reader that gets no answer says so itself.
                    let _ = spawn("ask", move || asker.attend(&reader));
                }
                Ok(_) => {}
                Err(_) => std::thread::sleep(BEAT),
            }
        }
    }

    fn attend(self: &Arc<Self>, mut reader: &UnixStream) {
        let mut line = String::new();
        if BufReader::new(reader).read_line(&mut line).is_ok() {
            let trouble = self.ask(&line, &mut || reader.write_all(&[0]).context("the reader is gone")).err();
            let _ = reader.write_all(trouble.map_or("\n".into(), |error| format!("{error:#}\n")).as_bytes());
        }
    }

    fn ask(self: &Arc<Self>, line: &str, heartbeat: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let mut words = line.split_whitespace();
        let (uid, file) = (words.next().and_then(|uid| uid.parse().ok()), words.next().and_then(FileId::parse));
        let (uid, file) = uid.zip(file).context("a malformed request")?;
        let (skipped, hosts): (Vec<_>, Vec<_>) = words.partition(|host| self.silent().contains(*host));
        let silent = self.wait_for(uid, file, &hosts, heartbeat)?;
        silent.iter().for_each(|host| self.listen_for(uid, file, host));
        skipped.iter().chain(&silent).next().map_or(Ok(()), |host| bail!("host {host} does not answer"))
    }

    /// Returns the hosts that stayed silent.
    fn wait_for<'a>(
        &self,
        uid: u32,
        file: FileId,
        hosts: &[&'a str],
        heartbeat: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<&'a str>> {
        // A late answer to another request says nothing of what was written since.
        let request = Request { uid, file, ticket: fastrand::u128(..) };
        let mut last_heard: BTreeMap<_, _> = hosts.iter().map(|&host| (host, Instant::now())).collect();
        hosts.iter().try_for_each(|host| self.mail.send_request(host, &request))?;
        let (mut silent, mut failure, mut last_beat) = (Vec::new(), None, Instant::now());
        while !last_heard.is_empty() {
            match self.mail.next_answer(&request)? {
                Some((host, Answer::Working)) => {
                    last_heard.get_mut(&*host).into_iter().for_each(|time| *time = Instant::now())
                }
                Some((host, answer)) => {
                    last_heard.remove(&*host);
                    if let Answer::Failed(why) = answer {
                        failure = Some(format!("host {host} cannot publish: {why}"));
                    }
                }
                None => {}
            }
            if last_beat.elapsed() >= BEAT {
                last_beat = Instant::now();
                heartbeat()?;
                silent.extend(last_heard.iter().filter(|(_, time)| time.elapsed() > PATIENCE).map(|(host, _)| *host));
                last_heard.retain(|host, _| !silent.contains(host));
                let mut unheard = last_heard.iter().filter(|(_, time)| time.elapsed() >= BEAT);
                unheard.try_for_each(|(host, _)| self.mail.send_request(host, &request))?;
            }
        }
        failure.map_or(Ok(silent), |why| bail!(why))
    }

    /// Spares readers the wait for `host`, until it answers again.
    fn listen_for(self: &Arc<Self>, uid: u32, file: FileId, host: &str) {
        if !self.silent().insert(host.into()) {
            return;
        }
        let (asker, name) = (self.clone(), host.to_owned());
        let listening = spawn("listen", move || {
            let is_silent = || asker.wait_for(uid, file, &[&name], &mut || Ok(())).is_ok_and(|hosts| !hosts.is_empty());
            (0..CHANCES).find(|_| !is_silent());
            asker.silent().remove(&name);
        });
        if listening.is_err() {
            self.silent().remove(host);
        }
    }

    fn silent(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.silent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
