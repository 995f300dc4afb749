//! The writing side: lanes, their rings, and their logs.

mod lane;
mod log;
mod ring;
mod seat;

pub(crate) use lane::{Lane, Lanes};
pub(crate) use log::{Contents, LogWriter};
pub(crate) use ring::{Ring, Staged};
pub(crate) use seat::{Kind, Seats};
