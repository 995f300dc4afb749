//! The tools, on stores that real programs wrote under `shunt run`.

#[macro_use]
mod harness;

mod bad_input;
mod cat_and_info;
mod check;
mod compact;
mod doctor;
mod flatten;
mod import_plfs;
mod long_work;
mod outside_shunt;
