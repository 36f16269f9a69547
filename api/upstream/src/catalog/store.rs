//! What is stored of a server's catalog: its pins and, for a server that sleeps, its last listing.

use std::sync::Arc;

use async_trait::async_trait;
use mcplane_crds::McpServer;
use mcplane_crds::server::WithheldTool;
use mcplane_plan::plan::Planned;
use serde::{Deserialize, Serialize};

use super::Pins;

pub type CatalogStoreError = Box<dyn std::error::Error + Send + Sync>;

#[async_trait]
pub trait CatalogStore: Send + Sync {
    /// Records the pins unless some are recorded already. Returns the recorded ones.
    async fn get_or_insert_pins(&self, key: &PinKey, pins: &Pins) -> Result<Pins, CatalogStoreError>;

    async fn replace_pins(&self, key: &PinKey, pins: &Pins) -> Result<(), CatalogStoreError>;

    async fn save_listing(&self, planned: &Planned, listing: &CachedListing) -> Result<(), CatalogStoreError>;

    /// Returns a listing only if it was stored for this revision of the server.
    async fn load_listing(&self, planned: &Planned) -> Result<Option<CachedListing>, CatalogStoreError>;
}

pub struct PinKey {
    pub identity: String,
    /// The package version, the user, or empty.
    pub version: String,
}

impl PinKey {
    /// A definition can hold data about its user, so each subject with a connection of their own has their own pins.
    pub(crate) fn new(server: &McpServer, subject: Option<&str>) -> Self {
        let shared = || server.spec.package_version().unwrap_or_default().to_owned();
        Self { identity: server.identity(), version: subject.map_or_else(shared, |subject| format!("user {subject}")) }
    }
}

/// What a server last listed, redacted. With it, no gateway has to wake the server to list it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CachedListing {
    pub(crate) version: String,
    pub(crate) hello: String,
    pub(crate) tools: Vec<String>,
    pub(crate) withheld: Vec<WithheldTool>,
    /// The prompts, the resources and the resource templates, in that order.
    pub(crate) lists: Vec<Arc<[String]>>,
}
