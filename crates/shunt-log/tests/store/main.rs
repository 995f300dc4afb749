//! The store, driven through its public interface. Each `Store` value stands for a process.

mod damage;
mod descriptors;
mod disk;
mod failing_calls;
mod hook;
mod model;
mod positions;
mod power_loss;
mod script;
mod space;
mod support;
