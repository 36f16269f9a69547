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

    /// Whether an agent that works in this project, or in none, may use the server.
    pub fn serves_project(&self, project: Option<&Path>) -> bool {
        self.projects.is_empty()
            || project.is_some_and(|project| self.projects.iter().any(|folder| project.starts_with(folder)))
    }
}
