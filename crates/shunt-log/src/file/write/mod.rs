//! Taking writes: into a lane's ring or log, and from there into the order.

mod lanes;
mod log_writer;
mod logs;
pub(crate) mod slots;
mod writer;

pub(crate) use lanes::Lanes;
pub(crate) use log_writer::{Contents, LogWriter};
pub(crate) use logs::Logs;
pub(crate) use writer::{Gate, Writer};
