//! Nothing that `write` accepted under `shunt run` is lost, and nobody gets what is not theirs.

#[macro_use]
#[path = "../tools/harness.rs"]
mod harness;

mod copies;
mod disks;
mod kills;
mod other_users;
mod traps;
