use std::ops::Deref;

use croupier_base::budget::Lease;

/// Something that was read from an index, and the memory that it takes.
pub struct Leased<T> {
    value: T,
    /// `None` for what is too small to count, or is counted elsewhere.
    _lease: Option<Lease>,
}

impl<T> Leased<T> {
    pub fn new(value: T, lease: Option<Lease>) -> Self {
        Self {
            value,
            _lease: lease,
        }
    }
}

impl<T> Deref for Leased<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}
