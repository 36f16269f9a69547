//! One entry: from a fresh mirror, or else from its registry.

use jiff::SignedDuration;
use mcplane_crds::gate;
use mcplane_crds::instance::RegistryType;
use mcplane_registry::client::Error;
use mcplane_registry::recipe::{Answers, Input};
use mcplane_registry::{Connection, Entry, Kind, Obstacle, Status, Summary, names, official, smithery};
use schemars::JsonSchema;
use serde::Serialize;

use super::lookup::{Answered, FRESH_FOR};
use super::mirror::Progress;
use super::{Registries, Source};
use crate::caller::Caller;
use crate::problem::{Code, Result, excerpt};
use crate::spec::{invocation, settings};

pub struct Found {
    pub source: Source,
    pub entry: Entry,
    /// Why this is an old copy.
    pub stale: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "RegistryEntry")]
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
    pub(crate) fn place(&self) -> mcplane_registry::Capabilities {
        let runs_images = self.core.connections.planner.host.isolation == gate::Isolation::Pod;
        mcplane_registry::Capabilities { stdio: self.core.stdio_gate(), runs_images }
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
            let recipe = connection.recipe(self.place());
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
        let (server, connections) = (names::for_entry(name), entry.connections.iter().map(view).collect());
        let Entry { summary, status_message, website, repository, .. } = entry;
        Ok(Description {
            source: source.name,
            summary,
            status_message,
            website,
            repository,
            server,
            connections,
            stale,
        })
    }

    /// With no source, the first registry that has the name. One that fails ends the search: the next may have
    /// someone else's entry under the same name.
    pub(crate) async fn find_entry(&self, source: Option<&str>, name: &str, version: Option<&str>) -> Result<Found> {
        let version = version.filter(|version| !matches!(*version, "" | "latest"));
        let is_usable =
            |text: &str| !matches!(text, "" | "." | "..") && text.len() < 256 && !text.contains(char::is_control);
        let sources = self.sources_named(source)?;
        for source in sources.into_iter().filter(|_| is_usable(name) && version.is_none_or(is_usable)) {
            match self.entry_in(&source, name, version).await? {
                Ok((entry, _)) if entry.summary.status == Status::Deleted => {
                    let (name, source) = (excerpt(name), source.name);
                    return Err(Code::NotFound.because(format!("{name:?} was deleted from the registry {source}.")));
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
        let mirrored =
            self.core.store.mirrored_document(registry, name).await?.and_then(|text| official::entry(&text).ok());
        let mut mirrored = mirrored
            .filter(|_| source.r#type == RegistryType::Official)
            .filter(|entry| version.is_none_or(|version| entry.summary.version == version));
        let is_fresh = self.core.store.mirror_progress(registry).await?.as_ref().is_some_and(Progress::is_fresh);
        if let Some(entry) = mirrored.take_if(|_| is_fresh) {
            return Ok(Ok((entry, None)));
        }
        Ok(match (self.live_entry(source, name, version, FRESH_FOR).await?, mirrored) {
            (Err(Error::NotFound), _) => Err(Error::NotFound),
            (Err(error) | Ok(Answered { failure: Some(error), .. }), Some(entry)) => Ok((entry, Some(error))),
            (outcome, _) => outcome.map(|answered| (answered.value, answered.failure)),
        })
    }

    pub(super) async fn live_entry(
        &self,
        source: &Source,
        name: &str,
        version: Option<&str>,
        max_age: SignedDuration,
    ) -> Result<Result<Answered<Entry>, Error>> {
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
