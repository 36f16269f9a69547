//! Gives the connection loop its pins from the store.

use std::sync::Arc;

use async_trait::async_trait;
use mcplane_operator::catalog::{PinError, PinKey, PinStore, Pins};
use mcplane_store::Store;

pub struct StoredPins(pub Arc<Store>);

#[async_trait]
impl PinStore for StoredPins {
    async fn record_first(&self, PinKey { identity, version }: &PinKey, pins: &Pins) -> Result<Pins, PinError> {
        if let Some(recorded) = self.0.pins(identity, version).await? {
            return Ok(recorded);
        }
        self.0.pin(identity, version, pins, false).await?;
        Ok(self.0.pins(identity, version).await?.ok_or("pins were gone as soon as they were recorded")?)
    }

    async fn replace(&self, PinKey { identity, version }: &PinKey, pins: &Pins) -> Result<(), PinError> {
        Ok(self.0.pin(identity, version, pins, true).await?)
    }
}
