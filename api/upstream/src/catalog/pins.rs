//! What was recorded of a server's definitions, so that a later change cannot reach a model unreviewed.

use std::collections::BTreeMap;

use mcplane_crds::server::{Pinning, Trust};
use mcplane_crds::{McpServerSpec, digest};
use serde::{Deserialize, Serialize};

use super::{ListedTools, digest_of};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pins {
    /// Each tool's redacted definition, as JSON text.
    pub tools: BTreeMap<String, String>,
    pub instructions: Option<String>,
}

impl Pins {
    pub fn of(listed: &ListedTools) -> Self {
        let tools = listed.tools.iter().map(|tool| (tool.name.clone(), tool.json.to_string())).collect();
        Self { tools, instructions: listed.instructions.clone() }
    }

    /// Adds each part of `live` that an admin has `accepted` for another user.
    pub(crate) fn add_accepted(&mut self, live: &Self, accepted: &Self) {
        let is_accepted = |(name, json): &(String, String)| {
            accepted.tools.get(name).is_some_and(|accepted| digest_of(accepted) == digest_of(json))
        };
        self.tools.extend(live.tools.clone().into_iter().filter(is_accepted));
        if live.instructions.is_some() && live.instructions == accepted.instructions {
            self.instructions.clone_from(&live.instructions);
        }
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

/// Who approves a server's definitions.
#[derive(Clone, Copy, PartialEq)]
pub enum PinPolicy<'a> {
    /// Nobody: every change is accepted.
    Follow,
    /// The first listing is accepted, and an admin approves each change.
    Recorded,
    /// The digests in the manifest.
    Locked(&'a Pinning),
}

impl<'a> PinPolicy<'a> {
    pub fn of(spec: &'a McpServerSpec) -> Self {
        match &spec.pinning {
            Some(pinning) if pinning.tools.is_some() => Self::Locked(pinning),
            Some(pinning) if pinning.follow => Self::Follow,
            _ if spec.trust == Trust::Trusted => Self::Follow,
            _ => Self::Recorded,
        }
    }

    /// The recorded pins, with the live definitions that the manifest now approves.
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

    /// The instructions that callers get, and whether the live ones differ from those approved.
    pub(super) fn instructions(self, live: &Pins, pinned: &Pins) -> (Option<String>, bool) {
        let approved =
            if let Self::Locked(lock) = self { lock.instructions.clone() } else { pinned.instructions_digest() };
        let matching = [live, pinned].into_iter().find(|pins| pins.instructions_digest() == approved);
        (matching.and_then(|pins| pins.instructions.clone()), live.instructions_digest() != approved)
    }
}
