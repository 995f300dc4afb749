//! Real processes, killed with SIGKILL. A fork inherits other threads' locks, so these tests
//! have a program to themselves and take turns.

mod at_each_call;
mod at_random;
mod child;

#[allow(dead_code)]
#[path = "../store/hook.rs"]
mod hook;
#[allow(dead_code)]
#[path = "../store/script.rs"]
mod script;
#[allow(dead_code)]
#[path = "../store/support.rs"]
mod support;
