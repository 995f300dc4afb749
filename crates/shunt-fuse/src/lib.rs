//! Shunt's fuse layer.
