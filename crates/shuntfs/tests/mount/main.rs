//! `shunt mount` and its companions, on real mounts and with real programs.

#[macro_use]
mod harness;

mod access;
mod audit;
mod bind;
mod both_doors;
mod commands;
mod locks;
mod log;
mod mirror;
mod requests;
mod sdcard;
mod sequence;
mod union;
