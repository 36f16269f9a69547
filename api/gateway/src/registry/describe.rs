//! One entry: from a fresh mirror, or else from its registry.

use jiff::SignedDuration;
use mcplane_crds::gate;
use mcplane_crds::instance::RegistryType;
use mcplane_registry::client::Error;
use mcplane_registry::recipe::{Answers, Input};
use mcplane_registry::{Connection, Entry, Kind, Obstacle, Status, Summary, names, official, smithery};
use schemars::JsonSchema;
use serde::Serialize;

use super::lookup::{FRESH_FOR, Lookup};
use super::mirror::Progress;
use super::{Registries, Source};
use crate::caller::Caller;
use crate::problem::{Code, Result, bail, excerpt};
use crate::spec::{invocation, settings};

pub struct Found {
    pub source: Source,
    pub entry: Entry,
    /// Why this is an old copy.
    pub stale: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename = "RegistryEntry", rename_all = "camelCase")]
pub struct Description {
    pub source: String,
    #[serde(flatten)]
    pub summary: Summary,
    pub status_message: String,
    /// An http or https URL, or empty.
    pub website: String,
    /// An http or https URL, or empty.
    pub repository: String,
    /// The name that the server gets unless another is given.
    pub server: String,
    /// An install takes the first that has no obstacle, unless it is told another.
    pub connections: Vec<ConnectionView>,
    /// Why this is an old copy, if it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stale: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RegistryConnection")]
pub struct ConnectionView {
    pub id: String,
    pub kind: Kind,
    /// The command line or the URL, with `<key>` for what has to be asked.
    pub runs: String,
    /// The variables or headers that it is given without asking, as `NAME=value`.
    pub settings: Vec<String>,
    pub inputs: Vec<Input>,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Obstacle>,
}

impl Registries {
    pub(crate) fn capabilities(&self) -> mcplane_registry::Capabilities {
        let runs_images = self.core.host().isolation == gate::Isolation::Pod;
        let stdio = if self.core.is_claimed() { Err(gate::REFUSAL) } else { Ok(()) };
        mcplane_registry::Capabilities { stdio, runs_images }
    }

    pub async fn describe(
        &self,
        caller: &Caller,
        source: Option<&str>,
        name: &str,
        version: Option<&str>,
    ) -> Result<Description> {
        caller.require_writer()?;
        caller.require_unconfined()?;
        let Found { source, entry, stale } = self.find_entry(source, name, version).await?;
        let view = |connection: &Connection| {
            let recipe = connection.recipe(self.capabilities());
            let usable = recipe.as_ref().ok();
            let sample =
                usable.and_then(|recipe| recipe.build("server", &recipe.with_placeholders(&Answers::new())).ok());
            let given = sample.iter().flat_map(|server| settings(&server.spec));
            let settings =
                given.filter_map(|setting| Some(format!("{}={}", setting.name, setting.value.as_ref()?))).collect();
            let runs = sample.map(|server| invocation(&server.spec)).unwrap_or_default();
            ConnectionView {
                id: connection.id.clone(),
                kind: connection.kind,
                // A URL encodes the brackets of the stand-ins.
                runs: runs.replace("%3C", "<").replace("%3E", ">"),
                settings,
                inputs: usable.map(|recipe| recipe.inputs.clone()).unwrap_or_default(),
                notes: usable.map(|recipe| recipe.notes.clone()).unwrap_or_default(),
                obstacle: recipe.err(),
            }
        };
        let connections = entry.connections.iter().map(view).collect();
        let server = names::for_entry(name);
        let Entry { summary, status_message, website, repository, .. } = entry;
        let source = source.name;
        Ok(Description { source, summary, status_message, website, repository, server, connections, stale })
    }

    /// With no source, the first registry that has the name. One that fails ends the search: the next may have
    /// someone else's entry under the same name.
    pub(crate) async fn find_entry(&self, source: Option<&str>, name: &str, version: Option<&str>) -> Result<Found> {
        let version = version.filter(|version| !matches!(*version, "" | "latest"));
        let is_usable =
            |text: &str| !matches!(text, "" | "." | "..") && text.len() < 256 && !text.contains(char::is_control);
        let mut sources = self.sources_named(source)?;
        if !is_usable(name) || !version.is_none_or(is_usable) {
            sources.clear();
        }
        for source in sources {
            match self.entry_in(&source, name, version).await? {
                Ok((entry, _)) if entry.summary.status == Status::Deleted => {
                    bail!(NotFound, "{:?} was deleted from the registry {}.", excerpt(name), source.name);
                }
                Ok((entry, failure)) => {
                    return Ok(Found { stale: failure.map(|error| source.explain(error)), source, entry });
                }
                Err(Error::NotFound) => {}
                Err(error) => return Err(Code::UpstreamFailed.because(source.explain(error))),
            }
        }
        let version = version.map(|version| format!(" at version {:?}", excerpt(version))).unwrap_or_default();
        Err(Code::NotFound
            .because(format!("There is no entry {:?}{version}. Search for its full name.", excerpt(name))))
    }

    async fn entry_in(
        &self,
        source: &Source,
        name: &str,
        version: Option<&str>,
    ) -> Result<Result<(Entry, Option<Error>), Error>> {
        let registry = source.access.url.as_str();
        let document = self.core.store.mirrored_document(registry, name).await?;
        let mirrored = document.and_then(|text| official::entry(&text).ok()).filter(|entry| {
            source.r#type == RegistryType::Official && version.is_none_or(|version| entry.summary.version == version)
        });
        let is_fresh = self.core.store.mirror_progress(registry).await?.as_ref().is_some_and(Progress::is_fresh);
        if is_fresh && let Some(entry) = mirrored {
            return Ok(Ok((entry, None)));
        }
        Ok(match (self.live_entry(source, name, version, FRESH_FOR).await?, mirrored) {
            (Err(Error::NotFound), _) => Err(Error::NotFound),
            (Err(error) | Ok(Lookup { failure: Some(error), .. }), Some(entry)) => Ok((entry, Some(error))),
            (outcome, _) => outcome.map(|lookup| (lookup.value, lookup.failure)),
        })
    }

    pub(super) async fn live_entry(
        &self,
        source: &Source,
        name: &str,
        version: Option<&str>,
        max_age: SignedDuration,
    ) -> Result<Result<Lookup<Entry>, Error>> {
        let base = &source.access.url;
        match source.r#type {
            RegistryType::Official => {
                self.look_up(source, official::entry_url(base, name, version), max_age, official::entry).await
            }
            RegistryType::Smithery => {
                self.look_up(source, smithery::entry_url(base, name), max_age, |text| smithery::entry(base, text)).await
            }
        }
    }
}
