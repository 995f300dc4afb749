//! Shunt's stack layer.
