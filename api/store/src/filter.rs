//! The Bloom filters of forgotten conversations.

use sha2::{Digest, Sha256};

/// This and [`FilterPlace::of`] are part of the database's format.
const BUCKETS: u32 = 1 << 22;

/// Where a conversation is in the filters.
pub struct FilterPlace {
    pub bucket: i64,
    pub bits: i64,
}

impl FilterPlace {
    pub fn of(conversation: &str) -> Self {
        let [a, b, c, d, rest @ ..]: [u8; 32] = Sha256::digest(conversation).into();
        let bits = rest[..8].iter().fold(0, |bits, byte| bits | 1 << (byte % 63));
        Self { bucket: (u32::from_le_bytes([a, b, c, d]) % BUCKETS).into(), bits }
    }

    pub fn is_in(&self, word: i64) -> bool {
        word & self.bits == self.bits
    }
}
