//! Memory for the bytes that pass through an envoy. It is used again, since new pages cost more than filling them does.

use std::ops::{Deref, DerefMut};

use parking_lot::Mutex;

/// The allocator keeps smaller ones by itself.
const SMALLEST_SPARE: usize = 128 << 10;
const MOST_SPARE_BYTES: usize = 64 << 20;

static SPARES: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

pub struct Buffer {
    memory: Vec<u8>,
    len: usize,
}

impl Buffer {
    /// It may hold the bytes of an earlier one.
    pub fn new(len: usize) -> Self {
        if len < SMALLEST_SPARE {
            return Self { memory: vec![0; len], len };
        }
        // Later parcels are often a little longer. Pages that are never touched cost nothing.
        let room = len + len / 2;
        let mut spares = SPARES.lock();
        let spare = spares.iter().rposition(|spare| (len..2 * room).contains(&spare.len())).map(|at| spares.remove(at));
        drop(spares);
        Self { memory: spare.unwrap_or_else(|| vec![0; room]), len }
    }

    pub fn free_spares() {
        SPARES.lock().clear();
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.len >= SMALLEST_SPARE {
            let mut spares = SPARES.lock();
            spares.push(std::mem::take(&mut self.memory));
            while spares.iter().map(Vec::len).sum::<usize>() > MOST_SPARE_BYTES {
                spares.remove(0);
            }
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[..self.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
