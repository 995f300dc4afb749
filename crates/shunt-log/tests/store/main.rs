//! The store, driven through its public interface. Each `Store` value stands for a process.

mod model;
mod support;
