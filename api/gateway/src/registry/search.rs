//! One search over every registry. Whatever fails is named, and the rest is served.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};
use mcplane_crds::instance::RegistryType;
use mcplane_registry::official::Selection;
use mcplane_registry::search::Row;
use mcplane_registry::{Summary, official, search, smithery};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::lookup::FRESH_FOR;
use super::mirror::Mirror;
use super::{Registries, Source};
use crate::caller::Caller;
use crate::problem::{Problem, Result, ensure};

const MAX_QUERY_BYTES: usize = 256;
/// Long enough for a small registry to be copied, or a large one refreshed.
const DEFAULT_WAIT: Duration = Duration::from_secs(2);
const REFRESH_WAIT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Search {
    pub query: String,
    /// The one registry to search.
    pub source: Option<String>,
    pub skip: usize,
    pub limit: usize,
    /// Asks each registry now, however fresh its copy.
    pub refresh: bool,
    /// How long to wait for a sync. By default a moment, and not at all where there is a whole copy to serve.
    pub wait: Option<Duration>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "RegistryHit")]
pub struct Hit {
    pub source: String,
    #[serde(flatten)]
    pub summary: Summary,
    /// The servers that were installed from this entry.
    pub installed: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename = "RegistryState", rename_all = "camelCase")]
pub struct SourceState {
    pub name: String,
    /// Whether its copy is being made or refreshed. Until `updatedAt` is set, results are incomplete.
    pub syncing: bool,
    /// Whether its results are older than they should be.
    pub stale: bool,
    /// When the registry gave them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<Timestamp>,
    /// How many entries are mirrored so far. The registry does not say how many there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entries: Option<usize>,
    /// How many could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Results {
    pub items: Vec<Hit>,
    pub total: usize,
    pub sources: Vec<SourceState>,
}

/// What one registry contributes.
#[derive(Default)]
struct SourceResults {
    state: SourceState,
    mirror: Option<Arc<Mirror>>,
    live: Vec<Row>,
}

impl Registries {
    pub async fn search(self: &Arc<Self>, caller: &Caller, search: Search) -> Result<Results> {
        if search.refresh { caller.require_admin() } else { caller.require_writer() }?;
        caller.require_unconfined()?;
        ensure!(search.query.len() <= MAX_QUERY_BYTES, InvalidRequest, "A query has at most {MAX_QUERY_BYTES} bytes.");
        let sources = match &search.source {
            Some(name) => self.sources_named(Some(name))?,
            None => Source::searched_by_default(self.sources()),
        };
        let parts =
            try_join_all(sources.iter().map(|source| self.search_source(source, &search)).collect::<Vec<_>>()).await?;
        // Off the threads that serve calls.
        let ranked = tokio::task::spawn_blocking(move || rank(parts, &search)).await;
        let mut results = ranked.map_err(|error| Problem::unavailable(&error))?;
        for (server, installation) in self.installations() {
            let is_its = |hit: &&mut Hit| hit.source == installation.source && hit.summary.name == installation.name;
            if let Some(hit) = results.items.iter_mut().find(is_its)
                && self.access.sees(caller, &server)
            {
                hit.installed.push(server.name.clone());
            }
        }
        Ok(results)
    }

    /// Asks one registry, or with none all, what has changed. It is an error if one fails or has not finished in time.
    pub async fn refresh(self: &Arc<Self>, caller: &Caller, source: Option<&str>) -> Result<()> {
        let source = source.map(Into::into);
        let search = Search { source, limit: 1, refresh: true, wait: Some(REFRESH_WAIT), ..Search::default() };
        for SourceState { name, syncing, error, .. } in self.search(caller, search).await?.sources {
            ensure!(error.is_none() || syncing, UpstreamFailed, "{}", error.unwrap_or_default());
            ensure!(!syncing, UpstreamTimeout, "The registry {name} is still being copied. Look again in a while.");
        }
        Ok(())
    }

    async fn search_source(self: &Arc<Self>, source: &Source, search: &Search) -> Result<SourceResults> {
        let mut part = match source.r#type {
            RegistryType::Official => self.search_mirror(source, search).await?,
            RegistryType::Smithery => self.search_live(source, search).await?,
        };
        part.state.name.clone_from(&source.name);
        Ok(part)
    }

    async fn search_mirror(self: &Arc<Self>, source: &Source, search: &Search) -> Result<SourceResults> {
        let mirror = self.mirror(source, search.refresh).await?;
        let mut states = mirror.state.subscribe();
        let is_needed = search.refresh || states.borrow().progress.synced_at.is_none();
        if let Some(wait) = search.wait.or(is_needed.then_some(DEFAULT_WAIT)) {
            let synced = async { states.wait_for(|state| !state.is_syncing).await.is_ok() };
            self.core.stopping.run_until_cancelled(timeout(wait, synced)).await;
        }
        let now = states.borrow().clone();
        // The first copy takes minutes, and comes in the order of names. Meanwhile the registry can match a name.
        let is_first_copy = now.is_syncing && now.progress.synced_at.is_none();
        let (live, live_failure) =
            if is_first_copy { self.search_names(source, &search.query).await? } else { Default::default() };
        let entries = mirror.rows.read().len();
        let state = SourceState {
            syncing: now.is_syncing,
            stale: entries > 0
                && (now.failure.is_some() || now.progress.synced_at.is_some() && !now.progress.is_fresh()),
            updated_at: now.progress.synced_at,
            entries: Some(entries),
            skipped: Some(now.skipped),
            error: now.failure.map(|(failure, ..)| failure).or(live_failure),
            ..SourceState::default()
        };
        Ok(SourceResults { state, mirror: Some(mirror), live })
    }

    /// The entries whose name has the query's longest word, and why some may be missing.
    async fn search_names(&self, source: &Source, query: &str) -> Result<(Vec<Row>, Option<String>)> {
        let Some(word) = search::terms(query).into_iter().max_by_key(String::len) else {
            return Ok(Default::default());
        };
        let parts = official::name_searches(&word);
        if parts.is_empty() {
            let cause = format!("The registry {} takes no search this short, and is still being copied.", source.name);
            return Ok((Vec::new(), Some(cause)));
        }
        let mut found = BTreeMap::new();
        let mut failure = None;
        for part in parts {
            let url = official::list_url(&source.access.url, Selection::Named(&part), None);
            match self.look_up(source, url, FRESH_FOR, official::page).await? {
                Ok(page) => {
                    found.extend(page.value.entries.into_iter().map(|it| (it.summary.name.clone(), it.summary)))
                }
                Err(error) => failure = Some(source.explain(error)),
            }
        }
        Ok((found.into_values().map(Row::new).collect(), failure))
    }

    async fn search_live(&self, source: &Source, search: &Search) -> Result<SourceResults> {
        let url = smithery::search_url(&source.access.url, search.query.trim());
        let max_age = if search.refresh { SignedDuration::ZERO } else { FRESH_FOR };
        let mut part = SourceResults::default();
        let failure = match self.look_up(source, url, max_age, smithery::results).await? {
            Ok(lookup) => {
                part.live = lookup.value.into_iter().map(Row::remote_match).collect();
                part.state.stale = lookup.failure.is_some();
                part.state.updated_at = Some(lookup.time);
                lookup.failure
            }
            Err(error) => Some(error),
        };
        // A mirror's sync does this too.
        if search.refresh && failure.is_none() {
            self.check_installed(source).await?;
        }
        part.state.error = failure.map(|error| source.explain(error));
        Ok(part)
    }
}

fn rank(parts: Vec<SourceResults>, search: &Search) -> Results {
    // Two names for one URL share a mirror, whose lock this then takes twice.
    let mirrored: Vec<_> = parts.iter().map(|part| Some(part.mirror.as_ref()?.rows.read_recursive())).collect();
    let rows = parts.iter().zip(&mirrored).flat_map(|(part, mirrored)| {
        let is_new = |row: &&Row| mirrored.as_ref().is_none_or(|rows| !rows.contains_key(&row.summary.name));
        let rows = mirrored.iter().flat_map(|rows| rows.values()).chain(part.live.iter().filter(is_new));
        rows.map(|row| (&part.state.name, row))
    });
    let (total, best) = search::rank(&search.query, rows, search.skip.saturating_add(search.limit));
    let hit =
        |source: &String, row: &Row| Hit { source: source.clone(), summary: row.summary.clone(), installed: vec![] };
    let items = best.into_iter().skip(search.skip).map(|(source, row)| hit(source, row)).collect();
    drop(mirrored);
    Results { items, total, sources: parts.into_iter().map(|part| part.state).collect() }
}
