//! Signal handlers that do not simply return to the write that they have interrupted.

use crate::compile;
use crate::harness::Scratch;

#[test]
fn a_child_that_a_handler_forks_can_return_into_the_write() {
    Scratch::new().sh(&(compile("signals") + "shunt run s --eager -- ./signals fork"));
}

#[test]
fn a_jump_out_of_a_write_loses_no_later_one() {
    Scratch::new().sh(&(compile("signals") + "shunt run s --eager -- ./signals jump"));
}
