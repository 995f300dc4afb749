//! `shunt run` as a command. What programs see under it is compared with ext4 by `scripts/suites/run.sh`.

#[macro_use]
#[path = "../tools/harness.rs"]
mod harness;

mod command;
mod flatten;
mod hosts;
mod positions;
mod privileges;
mod selection;
mod start;
