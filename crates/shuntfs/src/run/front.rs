//! The process that the user started, which stands for the command.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, WaitOptions};
use shunt_logfs::{Duties, Keeper};

use super::command::{self, Inherited};
use super::service::Service;
use super::signals::{self, Inbox, Original, Received, STOPS};
use super::{Arguments, OWN_FAILURE, exit_status, minder, unless_failed};

/// The line between the front and the minder. Down it go signals, with their senders; up it come
/// the command's id, its status, and one word more if the minder is staying on. Before that status may come
/// those of its stops, each with the count of signals that the minder had had by then.
pub struct Line(pub UnixStream);

impl Line {
    pub fn send<const N: usize>(&self, words: [i32; N]) {
        // The other end's death is noticed when reading.
        let _ = (&self.0).write_all(words.map(i32::to_ne_bytes).as_flattened());
    }

    pub fn receive(&self) -> Option<i32> {
        let mut word = [0; 4];
        (&self.0).read_exact(&mut word).ok().map(|()| i32::from_ne_bytes(word))
    }

    /// The front, which made the line.
    pub fn maker(&self) -> Option<Pid> {
        Pid::from_raw(shunt_log::peer_of(self.0.as_fd()).ok()?.pid)
    }

    /// Waits for a word or a signal. Returns whether it is a word, or the end of the line.
    pub fn wait(&self, inbox: &Inbox, patience: Option<&Timespec>) -> bool {
        let mut sources = [PollFd::new(&self.0, PollFlags::IN), PollFd::new(inbox, PollFlags::IN)];
        rustix::event::poll(&mut sources, patience).is_ok() && !sources[0].revents().is_empty()
    }
}

pub struct End {
    pub status: ExitStatus,
    pub has_started: bool,
    /// For processes that the command has left behind.
    pub is_minder_staying: bool,
}

pub fn run(arguments: &Arguments) -> Result<End> {
    let (inherited, address) = (Inherited::list(), format!("shunt/job/{}", arguments.name));
    arguments.hold_store();
    let original = Original::block_all();
    let (line, other_end) = UnixStream::pair()?;
    // Should the minder be killed, the command becomes this process's child.
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let Some(minder) = signals::fork().context("cannot start a process")? else {
        drop(line);
        minder::run(arguments, &address, original, inherited, &Line(other_end));
    };
    drop(other_end);
    inherited.close_unless_locked();
    let (line, inbox) = (Line(line), Inbox::open()?);
    let (mut is_staying, command) = (false, line.receive().and_then(Pid::from_raw));
    let status = match command {
        None => wait_for(minder).unwrap_or(exit_status(OWN_FAILURE)),
        Some(command) => match relay(&line, &inbox) {
            Some(status) => {
                // So that the caller's accounts include the command's time.
                is_staying = line.receive().is_some();
                if !is_staying {
                    wait_for(minder);
                }
                status
            }
            None => take_over(arguments, &address, minder, command, &inbox)?,
        },
    };
    while inbox.take().is_some() {}
    original.restore();
    Ok(End { status, has_started: command.is_some(), is_minder_staying: is_staying })
}

/// Passes signals on until the command's status comes. `None` means that the minder has died.
fn relay(line: &Line, inbox: &Inbox) -> Option<ExitStatus> {
    let mut passed = 0_i32;
    loop {
        let mut stop = None;
        if line.wait(inbox, None) {
            let status = ExitStatus::from_raw(line.receive()?);
            let Some(signal) = status.stopped_signal() else { return Some(status) };
            stop = Some((signal, line.receive()?));
        }
        for received in inbox.to_pass_on() {
            line.send([received.signal, received.sender]);
            passed = passed.wrapping_add(1);
        }
        // The shell waits to see this process stop too, unless a later signal may have ended the command's stop.
        stop.filter(|&(_, had)| had == passed).into_iter().for_each(|(signal, _)| signals::suffer(signal));
    }
}

/// Does the work of a minder that was killed.
fn take_over(arguments: &Arguments, address: &str, minder: Pid, command: Pid, inbox: &Inbox) -> Result<ExitStatus> {
    wait_for(minder);
    let store = arguments.open_store();
    let _ = Service::open(address, store.as_ref().ok().cloned()).and_then(|service| service.start());
    let keeper = store
        .and_then(|store| Keeper::start(Duties::open(store, true), arguments.sync.as_ref(), !command::is_hooked()));
    let status = 'running: loop {
        while let Some((ended, status)) = rustix::process::wait(WaitOptions::NOHANG).context("the command is lost")? {
            if ended == command {
                break 'running ExitStatus::from_raw(status.as_raw());
            }
        }
        let _ = rustix::event::poll(&mut [PollFd::new(inbox, PollFlags::IN)], None);
        for Received { signal, sender, .. } in inbox.to_pass_on() {
            // The terminal's have reached the command already.
            signals::send(command, if sender == 0 { 0 } else { signal });
            if STOPS.contains(&signal) {
                signals::suffer(signal);
            }
        }
    };
    Ok(if keeper.is_ok_and(|keeper| !keeper.finish()) { unless_failed(status) } else { status })
}

fn wait_for(child: Pid) -> Option<ExitStatus> {
    let (_, status) = rustix::process::waitpid(Some(child), WaitOptions::empty()).ok()??;
    Some(ExitStatus::from_raw(status.as_raw()))
}
