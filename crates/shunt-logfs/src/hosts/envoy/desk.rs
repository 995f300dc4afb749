//! Where a host's processes reach their envoy. Only their user can enter the socket's directory.

use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use serde::{Deserialize, Serialize};
use shunt_log::rights::{Answer, MAX_MESSAGE, Request, Standing};

use super::holdings::Stage;
use super::session::{Route, Session};
use crate::hosts::arbiter::microseconds_now;
use crate::hosts::courier::Courier;
use crate::hosts::wire::{Buffer, FromArbiter};
use crate::thread::spawn;

/// How long a process can keep a right from being given up. One that is slower finds out, and asks again.
const PERMIT: Duration = Duration::from_secs(1);
const SURVEYS: usize = 5;

/// What a host knows of the others.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// The host that grants rights, and how this one reaches it.
    pub arbiter: String,
    pub way: String,
    /// Why no host keeps anything pending.
    pub trouble: Option<String>,
    /// How many hosts reach the arbiter.
    pub hosts: usize,
    pub round_trip: Duration,
    /// How far this host's clock is ahead of the arbiter's, to within half the round trip.
    pub microseconds_ahead: i64,
}

pub struct Desk {
    pub session: Arc<Session>,
    pub courier: Courier,
}

/// A request's length, and the file that comes with it.
fn receive_head(stream: &UnixStream) -> io::Result<(u32, Option<OwnedFd>)> {
    let (mut len, mut space) = ([0; 4], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let (mut attached, flags) = (RecvAncillaryBuffer::new(&mut space), RecvFlags::WAITALL | RecvFlags::CMSG_CLOEXEC);
    let received = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(stream, &mut [IoSliceMut::new(&mut len)], &mut attached, flags)
    })?;
    let file = attached.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    (received.bytes == len.len()).then_some((u32::from_le_bytes(len), file)).ok_or(io::ErrorKind::UnexpectedEof.into())
}

impl Desk {
    /// Runs until the listener is shut down.
    pub fn serve(self: Arc<Self>, listener: &UnixListener) {
        for stream in listener.incoming() {
            let desk = self.clone();
            match stream {
                // A process that gets no answer asks again.
                Ok(stream) => drop(spawn("desk", move || drop(desk.attend(stream)))),
                Err(_) if self.session.holdings.stage() == Stage::Left => return,
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    fn attend(&self, mut stream: UnixStream) -> io::Result<()> {
        let (holdings, (len, file)) = (&self.session.holdings, receive_head(&stream)?);
        let mut bytes = Buffer::new(MAX_MESSAGE.min(len as usize));
        stream.read_exact(&mut bytes)?;
        let bytes = Bytes::from_owner(bytes);
        let (answer, using) = match Request::decode(&bytes).ok_or(io::ErrorKind::InvalidData)? {
            Request::Ask(ask) => match holdings.obtain(&ask, file) {
                Ok((grant, using)) => {
                    // The process may be about to run the file.
                    if grant.may_look || grant.is_whole {
                        self.session.lander.targets.close(ask.inode);
                    }
                    (Answer::Granted(grant), Some(using))
                }
                Err(Stage::Left) => return Ok(()),
                Err(_) => (Answer::Declined, None),
            },
            Request::Land(parcel) => {
                let answer = holdings.with_landers(parcel.inode, |landers| {
                    self.courier.deliver(&self.session.network, (&parcel, &bytes), landers)
                });
                (answer.unwrap_or(Answer::Declined), None)
            }
            Request::Attend => match holdings.attend() {
                Stage::Left => return Ok(()),
                stage => (Answer::State(serde_json::to_string(&self.survey(stage))?), None),
            },
        };
        let answer = answer.encode();
        stream.write_all(&[&(answer.len() as u32).to_le_bytes()[..], &answer].concat())?;
        if using.is_some() {
            stream.set_read_timeout(Some(PERMIT)).and_then(|()| stream.read(&mut [0]))?;
        }
        Ok(())
    }

    fn survey(&self, stage: Stage) -> Survey {
        let Route { arbiter, way, trouble } = self.session.route.lock().clone();
        let elsewhere =
            || (stage == Stage::Active(Standing::Stranded)).then(|| "another host cannot reach the rest".into());
        let measure = |_| {
            let (began, own_time) = (Instant::now(), microseconds_now());
            let FromArbiter::Surveyed { hosts, time, .. } = self.session.holdings.survey()? else { return None };
            let round_trip = began.elapsed();
            Some((round_trip, hosts, own_time + round_trip.as_micros() as i64 / 2 - time))
        };
        let (round_trip, hosts, microseconds_ahead) = (0..SURVEYS).filter_map(measure).min().unwrap_or_default();
        Survey { arbiter, way, trouble: trouble.or_else(elsewhere), hosts, round_trip, microseconds_ahead }
    }
}
