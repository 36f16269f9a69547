//! What was recorded of a server's definitions, so that a later change cannot reach a model unreviewed.

use std::collections::BTreeMap;

use async_trait::async_trait;
use mcplane_crds::server::{Pinning, Trust};
use mcplane_crds::{McpServer, McpServerSpec, digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ListedTools;
use crate::connection::CachedListing;
use mcplane_plan::plan::Planned;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pins {
    /// Each tool's redacted definition, as JSON text.
    pub tools: BTreeMap<String, String>,
    pub instructions: Option<String>,
}

impl Pins {
    pub fn of(survey: &ListedTools) -> Self {
        let tools = survey.tools.iter().map(|tool| (tool.name.clone(), tool.json.to_string())).collect();
        Self { tools, instructions: survey.instructions.clone() }
    }

    /// These pins, with each part of `live` that an admin has `accepted` from another user's connection.
    pub fn adopt(mut self, live: &Self, accepted: &Self) -> Self {
        let is_accepted = |(name, json): &(String, String)| {
            accepted.tools.get(name).is_some_and(|accepted| digest_of(accepted) == digest_of(json))
        };
        self.tools.extend(live.tools.clone().into_iter().filter(is_accepted));
        if live.instructions.is_some() && live.instructions == accepted.instructions {
            self.instructions.clone_from(&live.instructions);
        }
        self
    }

    /// The manifest form, as `mcplane lock` writes it.
    pub fn lock(&self) -> Pinning {
        let tools = self.tools.iter().map(|(name, json)| (name.clone(), digest_of(json))).collect();
        Pinning { follow: false, tools: Some(tools), instructions: self.instructions_digest() }
    }

    fn instructions_digest(&self) -> Option<String> {
        self.instructions.as_ref().map(|text| format!("sha256:{}", digest(text)))
    }
}

/// The digest of a definition. It does not depend on the order of keys.
pub fn digest_of(json: &str) -> String {
    let mut value: Value = serde_json::from_str(json).unwrap_or_default();
    value.sort_all_objects();
    format!("sha256:{}", digest(&value))
}

pub struct PinKey {
    pub identity: String,
    /// The package version, the user, or empty.
    pub version: String,
}

impl PinKey {
    pub fn of(server: &McpServer) -> Self {
        Self { identity: server.identity(), version: server.spec.package_version().unwrap_or_default().to_owned() }
    }

    /// A definition can speak of its user, so no user is shown what was recorded for another.
    pub fn personal(server: &McpServer, subject: &str) -> Self {
        Self { identity: server.identity(), version: format!("user {subject}") }
    }
}

pub type PinError = Box<dyn std::error::Error + Send + Sync>;

#[async_trait]
pub trait PinStore: Send + Sync {
    /// Records the pins unless some are recorded already, and returns the ones that stand.
    async fn record_first(&self, key: &PinKey, pins: &Pins) -> Result<Pins, PinError>;

    async fn replace(&self, key: &PinKey, pins: &Pins) -> Result<(), PinError>;

    async fn remember(&self, planned: &Planned, memory: &CachedListing) -> Result<(), PinError>;

    /// What was remembered for this very revision of the server.
    async fn recall(&self, planned: &Planned) -> Result<Option<CachedListing>, PinError>;
}

/// Who approves a server's definitions.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule<'a> {
    /// Nobody: changes are taken as they come.
    Follow,
    /// First sight, and after that an admin.
    Recorded,
    /// The digests in the manifest.
    Locked(&'a Pinning),
}

impl<'a> Rule<'a> {
    pub fn of(spec: &'a McpServerSpec) -> Self {
        match &spec.pinning {
            Some(pinning) if pinning.tools.is_some() => Self::Locked(pinning),
            Some(pinning) if pinning.follow => Self::Follow,
            _ if spec.trust == Trust::Trusted => Self::Follow,
            _ => Self::Recorded,
        }
    }

    /// The record, brought up to date with whatever the manifest now approves.
    pub fn update(self, recorded: &Pins, live: &Pins) -> Pins {
        let Self::Locked(lock) = self else { return recorded.clone() };
        let mut updated = recorded.clone();
        let is_approved =
            |(name, json): &(String, String)| self.approved_digest(name, recorded) == Some(digest_of(json));
        updated.tools.extend(live.tools.clone().into_iter().filter(is_approved));
        if lock.instructions == live.instructions_digest() {
            updated.instructions = live.instructions.clone();
        }
        updated
    }

    pub(super) fn approved_digest(self, name: &str, pinned: &Pins) -> Option<String> {
        match self {
            Self::Locked(lock) => lock.tools.as_ref()?.get(name).cloned(),
            Self::Follow | Self::Recorded => pinned.tools.get(name).map(|json| digest_of(json)),
        }
    }

    /// The instructions to show, and whether the live ones differ from those approved.
    pub(super) fn instructions(self, live: &Pins, pinned: &Pins) -> (Option<String>, bool) {
        let approved =
            if let Self::Locked(lock) = self { lock.instructions.clone() } else { pinned.instructions_digest() };
        let shown = [live, pinned].into_iter().find(|pins| pins.instructions_digest() == approved);
        (shown.and_then(|pins| pins.instructions.clone()), live.instructions_digest() != approved)
    }
}
