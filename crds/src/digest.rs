use serde::Serialize;
use sha2::{Digest, Sha256};

/// SHA-256 of a value's JSON, in hex.
pub fn digest(value: &impl Serialize) -> String {
    hex::encode(Sha256::digest(serde_json::to_vec(value).expect("digested values have string keys")))
}
