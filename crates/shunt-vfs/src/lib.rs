//! Shunt's vfs layer.
