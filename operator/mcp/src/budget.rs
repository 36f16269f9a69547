//! The memory that a request's messages take, from their first byte until the caller has them.

use std::sync::Arc;

use crate::{Failure, MAX_MESSAGE_BYTES};

/// Counts bytes against limits that others share. What is still taken comes back when it is dropped.
pub trait MemoryBudget: Send + Sync {
    fn take(&self, bytes: usize) -> Result<(), Failure>;

    fn release(&self, bytes: usize);
}

/// A part of a budget, for one message at a time. With no budget, only the size of that message is limited.
#[derive(Default)]
pub(crate) struct Reservation {
    budget: Option<Arc<dyn MemoryBudget>>,
    bytes: usize,
}

impl Reservation {
    pub fn new(budget: Option<Arc<dyn MemoryBudget>>) -> Self {
        Self { budget, bytes: 0 }
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), Failure> {
        if self.bytes + bytes > MAX_MESSAGE_BYTES {
            return Err(Failure::TooLarge);
        }
        if let Some(budget) = &self.budget {
            budget.take(bytes)?;
        }
        self.bytes += bytes;
        Ok(())
    }

    /// Counts bytes that have already been taken from the budget.
    pub fn adopt(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    pub fn clear(&mut self) {
        if self.bytes > 0
            && let Some(budget) = &self.budget
        {
            budget.release(self.bytes);
        }
        self.bytes = 0;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.clear();
    }
}
