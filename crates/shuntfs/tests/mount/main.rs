//! `shunt mount` and its companions, on real mounts and with real programs.

#[macro_use]
mod harness;

mod access;
mod audit;
mod bind;
mod both_doors;
mod branches;
mod caches;
mod commands;
mod drop_in;
mod failing;
mod locks;
mod log;
mod mirror;
mod peers;
mod requests;
mod sdcard;
mod sequence;
mod union;
mod warm;
