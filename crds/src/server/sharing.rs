//! Who shares one session of a server, and for stdio one process.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::McpServerSpec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Sharing {
    Everyone,
    #[default]
    User,
    Project,
    Conversation,
}

impl Sharing {
    /// Whether the process runs in the caller's project.
    pub fn follows_project(self) -> bool {
        matches!(self, Self::Project | Self::Conversation)
    }
}

impl McpServerSpec {
    pub fn sharing(&self) -> Sharing {
        self.sharing.unwrap_or_default()
    }

    /// Whether an agent may use the server, given the folders that stand for its project.
    pub fn serves_project<'a>(&self, mut names: impl Iterator<Item = &'a Path>) -> bool {
        self.projects.is_empty() || names.any(|name| self.projects.iter().any(|folder| name.starts_with(folder)))
    }
}
