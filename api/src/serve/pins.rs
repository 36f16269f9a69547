//! Gives the connection loop its pins, and the listings of servers that sleep, from the store.

use std::sync::Arc;

use async_trait::async_trait;
use mcplane_operator::catalog::{PinError, PinKey, PinStore, Pins};
use mcplane_operator::connection::Memory;
use mcplane_operator::plan::Planned;
use mcplane_store::Store;
use secrecy::SecretString;

use crate::signer;

pub struct StoredPins {
    pub store: Arc<Store>,
    pub key: SecretString,
}

impl StoredPins {
    /// The setting that holds a server's listing, and its revision. That is a digest of secrets, so it is keyed.
    fn place(&self, planned: &Planned) -> (String, String) {
        let revision = signer::derive(&self.key, &format!("listing {}", planned.revision));
        (format!("listing/{}", planned.server.name()), hex::encode(revision))
    }
}

#[async_trait]
impl PinStore for StoredPins {
    async fn record_first(&self, PinKey { identity, version }: &PinKey, pins: &Pins) -> Result<Pins, PinError> {
        if let Some(recorded) = self.store.pins(identity, version).await? {
            return Ok(recorded);
        }
        self.store.pin(identity, version, pins, false).await?;
        Ok(self.store.pins(identity, version).await?.ok_or("pins were gone as soon as they were recorded")?)
    }

    async fn replace(&self, PinKey { identity, version }: &PinKey, pins: &Pins) -> Result<(), PinError> {
        Ok(self.store.pin(identity, version, pins, true).await?)
    }

    async fn remember(&self, planned: &Planned, memory: &Memory) -> Result<(), PinError> {
        let (name, revision) = self.place(planned);
        Ok(self.store.set(&name, &serde_json::to_string(&(revision, memory))?).await?)
    }

    async fn recall(&self, planned: &Planned) -> Result<Option<Memory>, PinError> {
        let (name, revision) = self.place(planned);
        let Some(json) = self.store.setting(&name).await? else { return Ok(None) };
        let (stored, memory): (String, Memory) = serde_json::from_str(&json)?;
        Ok((stored == revision).then_some(memory))
    }
}
