//! Keeps the values that servers were given, so that one which was replaced stays redacted after a restart.
//!
//! The present values are kept too, since a Secret can change while no gateway runs.

use std::sync::Arc;
use std::time::Duration;

use mcplane_plan::desired::Key;
use mcplane_plan::plan::Planner;
use mcplane_store::{Result, Store};
use parking_lot::Mutex;

const SETTING: &str = "past-secrets";
/// All servers share one setting, so a burst of changes is written once.
const WRITE_GAP: Duration = Duration::from_secs(1);

/// Each server's namespace, name and values.
type SecretsByServer = Vec<(String, String, Vec<String>)>;

pub struct PastSecrets {
    store: Arc<Store>,
    planner: Arc<Planner>,
    stored: Mutex<SecretsByServer>,
}

impl PastSecrets {
    /// Must come before the first plan.
    pub async fn load(store: Arc<Store>, planner: Arc<Planner>) -> Result<Self> {
        let stored: SecretsByServer = store.sealed_setting(SETTING).await?.unwrap_or_default();
        let by_key = stored.iter().map(|(namespace, name, values)| (Key::new(namespace, name), values.clone()));
        planner.restore_secrets(by_key.collect());
        Ok(Self { store, planner, stored: stored.into() })
    }

    /// Runs until it is dropped.
    pub async fn follow(&self) {
        loop {
            let plan = self.planner.current();
            if self.save().await {
                self.planner.outdated(&plan).await;
            }
            tokio::time::sleep(WRITE_GAP).await;
        }
    }

    /// Returns whether the store is up to date.
    pub async fn save(&self) -> bool {
        let plan = self.planner.current();
        let holders = plan.servers.iter().filter(|(_, planned)| !planned.secrets.is_empty());
        let current: SecretsByServer =
            holders.map(|(key, planned)| (key.namespace.clone(), key.name.clone(), planned.secrets.clone())).collect();
        if current != *self.stored.lock() {
            if let Err(error) = self.store.set_sealed(SETTING, &current).await {
                tracing::warn!(error = &error as &dyn std::error::Error, "cannot store what to redact");
                return false;
            }
            *self.stored.lock() = current;
        }
        true
    }
}
