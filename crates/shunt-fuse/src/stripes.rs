//! Keeps threads that serve at once out of each other's cache lines.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) const STRIPES: usize = 16;

#[repr(align(128))]
struct Stripe<T>(T);

pub(crate) struct Striped<T>([Stripe<T>; STRIPES]);

/// This thread's. Threads get them in turn.
pub(crate) fn own_stripe() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
    OWN.with(|own| *own)
}

impl<T> Striped<T> {
    pub(crate) fn new(make: impl Fn() -> T) -> Self {
        Self(std::array::from_fn(|_| Stripe(make())))
    }

    pub(crate) fn get(&self, stripe: usize) -> &T {
        &self.0[stripe % STRIPES].0
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|stripe| &stripe.0)
    }
}
