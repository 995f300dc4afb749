//! The process that starts the command and looks after all that descends from it.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::Result;
use rustix::event::Timespec;
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions};
use shunt_logfs::stores::warn;
use shunt_logfs::{Duties, Keeper};

use super::command::{self, Inherited, Prepared};
use super::front::Line;
use super::service::Service;
use super::signals::{self, Inbox, Original, Received};
use super::spawn::{NotStarted, Ready};
use super::stats::{Names, Stats};
use super::{Arguments, OWN_FAILURE, unless_failed};

/// A signal that reaches the front and the minder within this time was sent to the whole job.
const AT_ONCE: Duration = Duration::from_secs(1);
const BETWEEN_WAKINGS: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
const MOST_WAKINGS: u32 = 1000;

pub fn run(arguments: &Arguments, address: &str, original: Original, inherited: Inherited, front: &Line) -> ! {
    let code = mind(arguments, address, original, inherited, front).unwrap_or_else(|error| {
        warn(format_args!("{error:#}"));
        error.downcast_ref::<NotStarted>().map_or(OWN_FAILURE, NotStarted::exit_code)
    });
    signals::exit(code)
}

/// A directory that goes when this does, if it has been made.
struct Removed(Option<PathBuf>);

impl Drop for Removed {
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(std::fs::remove_dir_all);
    }
}

fn mind(arguments: &Arguments, address: &str, original: Original, inherited: Inherited, front: &Line) -> Result<u8> {
    signals::rename("minder");
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
    let store = arguments.open_store()?;
    let names = Names { own: &arguments.name, outer: arguments.below.as_deref() };
    let begin = || Stats::begin(&store, &names, arguments.stats, arguments.stats_json.as_deref());
    let stats = arguments.wants_stats().then(begin).transpose()?;
    let counters = stats.as_ref().map(|stats| &stats.counters);
    let may_keep_writes = arguments.may_keep_writes(&store)?;
    let _launches = Removed(arguments.launch_directory(&store).filter(|_| arguments.below.is_none()));
    let duties = Duties::open(store.clone(), may_keep_writes);
    let Prepared { library, has_envoy } =
        command::prepare(arguments, &store, (&duties, may_keep_writes), address, counters)?;
    let (service, inbox) = (Service::open(address, Some(store.clone()))?, Inbox::open()?);
    let ready = Ready::new(arguments, library, duties.is_calm(), original)?;
    let keeper = Keeper::start(duties, arguments.sync.as_ref(), !has_envoy)?;
    service.start()?;
    let command = ready.start().inspect_err(|_| drop(service.catch_up()))?;
    // The command may have come too late for these, so the front's copies must reach it.
    while inbox.take().is_some() {}
    front.send([command.as_raw_pid()]);
    inherited.close();

    let status = attend(command, front, &inbox)?;
    let is_drained = keeper.drain();
    let notes = service.catch_up();
    let is_reported =
        stats.is_none_or(|stats| stats.finish(&notes).inspect_err(|error| warn(format_args!("{error:#}"))).is_ok());
    // The front, as the next reaper, can have the status until here.
    front.send([if is_drained && is_reported { status } else { unless_failed(status) }.into_raw()]);
    rustix::process::waitpid(Some(command), WaitOptions::empty())?;

    if has_living_children() {
        // Whoever reads the job's errors must not wait for this process.
        File::options().write(true).open("/dev/null").and_then(|null| Ok(rustix::stdio::dup2_stderr(null)?))?;
        let _ = rustix::process::setsid();
        front.send([0]);
        while rustix::process::wait(WaitOptions::empty()).is_ok() {}
        keeper.finish();
        arguments.flatten_written(true)?;
    }
    Ok(0)
}

/// Passes the front's signals on, and reaps orphans, until the command has ended.
fn attend(command: Pid, front: &Line, inbox: &Inbox) -> Result<ExitStatus> {
    let (mut own, mut shadow) = (Vec::<Received>::new(), Shadow { front: front.maker(), had: 0, is_told: false });
    loop {
        let is_waking = shadow.follow(command, front);
        while let Some((ended, status)) = signals::ended_child(None)? {
            if ended == command {
                shadow.wake_for_good(front, inbox);
                return Ok(status);
            }
            rustix::process::waitpid(Some(ended), WaitOptions::empty())?;
        }
        let has_word = front.wait(inbox, is_waking.then_some(&BETWEEN_WAKINGS));
        own.retain(|received| received.at.elapsed() < AT_ONCE);
        own.extend(inbox.to_pass_on());
        if has_word {
            let Some((signal, sender)) = front.receive().zip(front.receive()) else {
                // The front was killed, and it stood for the command.
                signals::send(command, libc::SIGKILL);
                return Ok(signals::ended_child(Some(command))?.map_or_else(ExitStatus::default, |(_, status)| status));
            };
            (shadow.had, shadow.is_told) = (shadow.had.wrapping_add(1), false);
            let twin = own.iter().position(|received| (received.signal, received.sender) == (signal, sender));
            let is_for_group = twin.map(|twin| own.remove(twin)).is_some();
            match (rustix::process::getpgid(Some(command)), rustix::process::getpgrp()) {
                _ if sender == rustix::process::getpid().as_raw_pid() => {}
                (Ok(its), ours) if is_for_group && its == ours => {}
                // In the front's place, it would have been the leader of the job's group already.
                (Ok(its), ours) if is_for_group && its == command && Some(ours) == shadow.front => {
                    signals::send_to_group(command, signal)
                }
                _ => signals::send(command, signal),
            }
        }
    }
}

/// Stops the front while the command is stopped. The shell waits to see that.
struct Shadow {
    front: Option<Pid>,
    /// How many signals have come from the front.
    had: i32,
    /// The front has been told to stop since the last of them.
    is_told: bool,
}

impl Shadow {
    /// It uses the line, because a signal to stop would discard a `SIGCONT` that the front has yet to pass on.
    /// Returns whether it is [waking](Self::wake) the front.
    fn follow(&mut self, command: Pid, line: &Line) -> bool {
        let peek = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let stop = rustix::process::waitid(WaitId::Pid(command), peek).ok().flatten();
        match stop.and_then(|stop| stop.stopping_signal()) {
            None => return self.wake(),
            Some(_) if std::mem::replace(&mut self.is_told, true) => {}
            Some(signal) => line.send([libc::W_STOPCODE(signal), self.had]),
        }
        false
    }

    /// A front that is just about to stop loses the signal. So it is sent again until a word comes, as it does for each signal.
    fn wake(&self) -> bool {
        // A front that was killed has left its id to others.
        let front = self.front.filter(|_| self.is_told && rustix::process::getppid() == self.front);
        front.inspect(|&front| signals::send(front, libc::SIGCONT)).is_some()
    }

    fn wake_for_good(&self, line: &Line, inbox: &Inbox) {
        let is_answered = |_| {
            while inbox.take().is_some() {}
            line.wait(inbox, Some(&BETWEEN_WAKINGS))
        };
        (0..MOST_WAKINGS).take_while(|_| self.wake()).any(is_answered);
    }
}

fn has_living_children() -> bool {
    loop {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            outcome => return outcome.is_ok(),
        }
    }
}
