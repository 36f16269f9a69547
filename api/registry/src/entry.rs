//! A registry's entry, in the same form for every registry.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::recipe::{Answers, Recipe, Target};

const MAX_CONNECTIONS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "EntryStatus")]
pub enum Status {
    #[default]
    Active,
    Deprecated,
    Deleted,
}

/// A way to reach a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[schemars(rename = "ConnectionKind")]
pub enum Kind {
    Npm,
    Pypi,
    Oci,
    StreamableHttp,
    Sse,
    Bundle,
    Other,
}

/// What a search shows of an entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    pub title: String,
    pub description: String,
    /// Empty where the registry has no versions.
    pub version: String,
    pub status: Status,
    /// Empty where a search does not tell.
    pub kinds: Vec<Kind>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub summary: Summary,
    pub status_message: String,
    /// Both are http or https URLs, or empty.
    pub website: String,
    pub repository: String,
    /// The preferred one comes first.
    pub connections: Vec<Connection>,
}

#[derive(Clone, Debug)]
pub struct Connection {
    /// Its kind, numbered from the second of a kind on: `npm`, `npm-2`.
    pub id: String,
    pub kind: Kind,
    is_published: bool,
    recipe: Result<Recipe, Obstacle>,
}

/// What can run where an entry would be installed.
#[derive(Clone, Copy)]
pub struct Capabilities {
    /// Holds the reason if stdio servers may not.
    pub stdio: Result<(), &'static str>,
    pub runs_images: bool,
}

/// Why something cannot be installed.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, thiserror::Error)]
#[error("{message}")]
pub struct Obstacle {
    pub cause: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ObstacleCause")]
pub enum Cause {
    NoConnection,
    StdioForbidden,
    Image,
    Bundle,
    UnknownRuntime,
    ServesHttp,
    OtherIndex,
    RunnerOptions,
    Invalid,
}

impl Cause {
    pub fn because(self, message: impl Into<String>) -> Obstacle {
        Obstacle { cause: self, message: message.into() }
    }
}

impl Connection {
    pub(crate) fn new(kind: Kind, described: &Value, recipe: Result<Recipe, Obstacle>) -> Self {
        Self { id: kind.to_string(), kind, is_published: described["published"] == true, recipe }
    }

    pub(crate) fn unknown_transport(name: &str, described: &Value) -> Self {
        let obstacle = Cause::UnknownRuntime.because(format!("mcplane does not speak {name:?}."));
        Self::new(Kind::Other, described, Err(obstacle))
    }

    /// The recipe, if it makes a valid server that may run here.
    pub fn recipe(&self, host: Capabilities) -> Result<&Recipe, Obstacle> {
        let recipe = self.recipe.as_ref().map_err(Obstacle::clone)?;
        if recipe.is_stdio()
            && let Err(refusal) = host.stdio
        {
            return Err(Cause::StdioForbidden.because(refusal));
        }
        if matches!(recipe.target, Target::Image(_)) && !host.runs_images {
            return Err(Cause::Image.because("It is an OCI image, which only a cluster runs."));
        }
        let sample = recipe.build("server", &recipe.with_placeholders(&Answers::new()));
        sample.map_err(|flaw| Cause::Invalid.because(format!("It makes no valid server: {flaw}.")))?;
        Ok(recipe)
    }
}

impl Entry {
    pub(crate) fn new(mut summary: Summary, mut connections: Vec<Connection>) -> Self {
        // npm and PyPI rank alike, so between them the publisher's order stands.
        connections.sort_by_key(|connection| (!connection.is_published, connection.kind.max(Kind::Pypi)));
        connections.truncate(MAX_CONNECTIONS);
        let mut counts = BTreeMap::new();
        for connection in &mut connections {
            match *counts.entry(connection.kind).and_modify(|count| *count += 1).or_insert(1) {
                1 => summary.kinds.push(connection.kind),
                number => connection.id += &format!("-{number}"),
            }
        }
        Self { summary, status_message: String::new(), website: String::new(), repository: String::new(), connections }
    }

    /// The connection with this id or, with none, the first that can run.
    pub fn choose(&self, id: Option<&str>, host: Capabilities) -> Result<(&Connection, &Recipe), Obstacle> {
        let mut obstacles = Vec::new();
        for connection in self.connections.iter().filter(|connection| id.is_none_or(|id| connection.id == id)) {
            match connection.recipe(host) {
                Ok(recipe) => return Ok((connection, recipe)),
                Err(obstacle) => obstacles.push((obstacle.cause, format!("{}: {obstacle}", connection.id))),
            }
        }
        let ids: Vec<_> = self.connections.iter().map(|connection| connection.id.as_str()).collect();
        Err(match obstacles.first() {
            Some(&(cause, _)) => cause.because(Vec::from_iter(obstacles.into_iter().map(|(_, text)| text)).join(" ")),
            None if ids.is_empty() => Cause::NoConnection.because("The entry names no package and no URL."),
            None => {
                Cause::NoConnection.because(format!("The entry has no such connection. It has {}.", ids.join(", ")))
            }
        })
    }
}
