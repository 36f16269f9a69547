//! Keys derived from the instance's one key, and values that a client holds but cannot change.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};

const TAG_BYTES: usize = 16;

fn keyed(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

pub fn derive(key: &SecretString, purpose: &str) -> [u8; 32] {
    keyed(key.expose_secret().as_bytes()).chain_update(purpose).finalize().into_bytes().into()
}

pub struct Signer(Hmac<Sha256>);

impl Signer {
    /// What is signed for one purpose is void for any other.
    pub fn new(key: &SecretString, purpose: &str) -> Self {
        Self(keyed(&derive(key, purpose)))
    }

    /// The payload stays readable. `holder` is not part of the result, and has to be the same to open it.
    pub fn sign(&self, holder: &str, payload: &[u8]) -> String {
        let tag = self.tag(holder, payload).finalize().into_bytes();
        BASE64_URL_SAFE_NO_PAD.encode([payload, &tag[..TAG_BYTES]].concat())
    }

    pub fn open(&self, holder: &str, signed: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(signed).ok()?;
        let (payload, tag) = bytes.split_last_chunk::<TAG_BYTES>()?;
        self.tag(holder, payload).verify_truncated_left(tag).ok()?;
        bytes.truncate(payload.len());
        Some(bytes)
    }

    fn tag(&self, holder: &str, payload: &[u8]) -> Hmac<Sha256> {
        self.0.clone().chain_update((holder.len() as u64).to_be_bytes()).chain_update(holder).chain_update(payload)
    }
}

/// What PKCE shows in place of a verifier.
pub fn challenge(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(verifier))
}

/// An id that cannot be guessed.
pub fn random_id() -> String {
    hex::encode(rand::random::<[u8; 12]>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signed_value_opens_only_for_its_holder_and_purpose() {
        let key = SecretString::from("key");
        let signed = Signer::new(&key, "one").sign("ann", b"payload");
        assert_eq!(Signer::new(&key, "one").open("ann", signed.as_bytes()).unwrap(), b"payload");
        assert_eq!(Signer::new(&key, "one").open("bob", signed.as_bytes()), None);
        assert_eq!(Signer::new(&key, "two").open("ann", signed.as_bytes()), None);
        assert_eq!(Signer::new(&key, "one").open("ann", signed.replacen('c', "d", 1).as_bytes()), None);
    }
}
