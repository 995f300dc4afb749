//! What one thread needs to take a request and answer it.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use shunt_vfs::{Caller, Errno, Result};

use super::buffer::Buffer;
use super::interrupts::{Interrupts, Slot};
use crate::kernel::device::Device;
use crate::kernel::opcodes::Opcode;
use crate::kernel::reply::Reply;
use crate::kernel::request::Request;

/// When the kernel gets its reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    Now,
    /// It wants none, or someone else sends it.
    NotHere,
}

pub(crate) trait Service: Send + Sync {
    fn interrupts(&self) -> &Interrupts;

    /// Fills `reply` for a request that has come from `device`.
    fn answer(&self, device: &Arc<Device>, caller: &Caller, request: Request, reply: &mut Reply) -> Result<Answer>;
}

type Task = Box<dyn FnOnce()>;

thread_local! {
    /// Present while this thread serves a request.
    static AFTER_REPLY: RefCell<Option<Vec<Task>>> = const { RefCell::new(None) };
}

/// Runs `task` once this thread's request is answered; at once if it is not serving one.
pub(crate) fn outside_request(task: impl FnOnce() + 'static) {
    let mut task: Option<Task> = Some(Box::new(task));
    let _ = AFTER_REPLY.try_with(|tasks| tasks.borrow_mut().as_mut().map(|tasks| tasks.extend(task.take())));
    if let Some(task) = task {
        task();
    }
}

pub(super) struct Desk {
    service: Arc<dyn Service>,
    slot: Arc<Slot>,
    buffer: Buffer,
    is_read: bool,
}

impl Desk {
    pub(super) fn new(service: &Arc<dyn Service>, buffer: Buffer) -> Self {
        let slot = service.interrupts().new_slot();
        Self { service: service.clone(), slot, buffer, is_read: false }
    }

    /// Takes a request, and returns the thread that made it: zero for a release or a forget.
    pub(super) fn receive(&mut self, device: &Device) -> Result<u32> {
        let request = Request::parse(self.buffer.receive(|room| device.receive(room))?)?;
        self.is_read = Opcode::from_number(request.opcode) == Some(Opcode::Read);
        Ok(request.pid)
    }

    /// Answers the request received, and returns how long the file system took. `before_reply` is
    /// told the same, and whether work is left for after the reply.
    pub(super) fn serve(&mut self, device: &Arc<Device>, before_reply: impl FnOnce(Duration, bool)) -> Duration {
        let (input, output) = self.buffer.split(self.is_read);
        let Ok(request) = Request::parse(input) else {
            return Duration::ZERO;
        };
        let (id, mut reply, start) = (request.id, Reply::new(output), Instant::now());
        self.service.interrupts().begin(&self.slot, id);
        let caller = Caller::new(request.uid, request.gid, request.pid).interrupted_by(&self.slot.interrupted);

        AFTER_REPLY.set(Some(Vec::new()));
        let outcome = catch_unwind(AssertUnwindSafe(|| self.service.answer(device, &caller, request, &mut reply)));
        let outcome = outcome.unwrap_or_else(|_| {
            tracing::error!("the file system panicked; its caller gets EIO");
            Err(Errno::IO)
        });
        let (tasks, took) = (AFTER_REPLY.take().unwrap_or_default(), start.elapsed());
        before_reply(took, !tasks.is_empty());
        let length = reply.size();
        if outcome != Ok(Answer::NotHere) {
            device.reply(reply.finish(id, outcome.map(drop)));
        }
        self.buffer.finish(length);
        if catch_unwind(AssertUnwindSafe(|| tasks.into_iter().for_each(|task| task()))).is_err() {
            tracing::error!("the file system panicked while closing a handle");
        }
        took
    }
}
