//! Declares the entries' servers, once for each that differs, and takes back those that do not become ready.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use mcplane_crds::server::{Reason, Timeouts};
use mcplane_crds::{McpServerSpec, digest};
use mcplane_mcp::process::SESSION_VARIABLES;
use mcplane_profiles::Profile;
use mcplane_registry::import::Imported;
use mcplane_registry::names;
use serde_json::{Value, json};

use super::plan::{ClientPlan, Move};
use super::record::{DeclaredServer, Record};
use crate::apps::App;
use crate::client::{ApiError, Client};
use crate::output::{self, text};
use crate::readiness;

/// A server that can sleep has its tools stored, so that a client which starts the instance gets the whole list at once.
const IDLE: Duration = Duration::from_mins(30);
const LOG_LINES_SHOWN: usize = 5;

pub struct Servers<'a> {
    client: &'a Client,
    subject: &'a str,
    /// Every server of the instance, by name.
    specs: BTreeMap<String, McpServerSpec>,
    /// Those that this run has made.
    new: BTreeSet<String>,
    /// Those that an entry of this run has turned out to equal.
    reused: BTreeSet<String>,
}

pub async fn list(client: &Client) -> Result<BTreeMap<String, McpServerSpec>> {
    let read = |mut server: Value| Ok((output::name(&server), serde_json::from_value(server["spec"].take())?));
    client.get(&["servers"]).all().await?.iter().map(|server| read(server.value())).collect()
}

impl<'a> Servers<'a> {
    pub async fn open(client: &'a Client, subject: &'a str) -> Result<Self> {
        Ok(Self { client, subject, specs: list(client).await?, new: BTreeSet::new(), reused: BTreeSet::new() })
    }

    /// The servers that `init` did not declare.
    pub fn others(&self, record: &Record) -> Vec<String> {
        self.specs.keys().filter(|name| !record.servers.contains_key(*name)).cloned().collect()
    }

    /// Those of these servers that are some client's own.
    pub fn assigned(&self, mut names: Vec<String>, record: &Record) -> Vec<String> {
        names.retain(|name| self.reused.contains(name) || record.clients.values().any(|it| it.servers.contains(name)));
        names
    }

    /// How long the longest call to one of these servers can take.
    pub fn longest_call(&self, names: &BTreeSet<String>) -> Duration {
        let limits = names.iter().filter_map(|name| self.specs.get(name)).map(|spec| &spec.timeouts);
        limits.map(|limits| limits.max.get().max(limits.call.get())).max().unwrap_or(Timeouts::default().max.get())
    }

    /// Each entry that is still moving afterwards has a server that is ready, and that server's name.
    pub async fn start(&mut self, plans: &mut [ClientPlan], record: &mut Record) -> Result<()> {
        for plan in plans.iter_mut() {
            // Two entries of one client stay two servers, since each has its own limits and state.
            let app = plan.app();
            let mut used: BTreeSet<_> = record.entries(app).iter().map(|entry| entry.server.clone()).collect();
            for item in &mut plan.moves {
                let Ok(imported) = &mut item.outcome else { continue };
                let earlier = record.earlier_server(app, &item.found).map(String::from);
                match self.declare(imported, earlier.as_deref(), &used, record).await {
                    Ok(()) => _ = used.insert(imported.server.name().to_owned()),
                    Err(error) if error.is::<ApiError>() => item.outcome = Err(error.to_string()),
                    Err(error) => return Err(error),
                }
            }
        }
        let names = plans.iter().flat_map(ClientPlan::moving).map(|(_, it)| it.server.name().to_owned()).collect();
        self.wait(&names, plans, record).await?;
        let updated = self.update_earlier(plans, record).await?;
        if updated.is_empty() { Ok(()) } else { self.wait(&updated, plans, record).await }
    }

    async fn wait(&mut self, names: &BTreeSet<String>, plans: &mut [ClientPlan], record: &mut Record) -> Result<()> {
        for server in readiness::wait(self.client, &Vec::from_iter(names.iter().map(String::as_str)), None).await? {
            let name = output::name(&server);
            let outcome = self.tools_of(&server, record).await?;
            let is_its = |item: &&mut Move| item.outcome.as_ref().is_ok_and(|imported| imported.server.name() == name);
            for item in plans.iter_mut().flat_map(|plan| &mut plan.moves).filter(is_its) {
                match (&outcome, &mut item.outcome) {
                    (Ok(tools), Ok(imported)) => {
                        imported.limits.add_other_spellings(tools);
                        item.tools.clone_from(tools);
                    }
                    (Err(cause), outcome) => *outcome = Err(cause.clone()),
                    (Ok(_), Err(_)) => {}
                }
            }
        }
        Ok(())
    }

    pub fn exists(&self, name: &str) -> bool {
        self.specs.contains_key(name)
    }

    /// Whether `init` declared the server, and it still runs what it did then.
    pub fn is_inits(&self, name: &str, record: &Record) -> bool {
        let both = self.specs.get(name).zip(record.servers.get(name));
        both.is_some_and(|(spec, declared)| declared.program == digest(&spec.program()))
    }

    /// An entry that was added again has been tried under a new name, so that a mistake in it costs no working server.
    /// It now takes the place of its earlier server, unless another client has either. Returns the servers that changed.
    async fn update_earlier(&mut self, plans: &mut [ClientPlan], record: &mut Record) -> Result<BTreeSet<String>> {
        let wanted: Vec<_> =
            plans.iter().flat_map(ClientPlan::moving).map(|(_, it)| it.server.name().to_owned()).collect();
        let users = |server: &str| wanted.iter().filter(|name| *name == server).count();
        let mut updated = BTreeSet::new();
        for plan in plans {
            let app = plan.app();
            for item in &mut plan.moves {
                let Ok(imported) = &mut item.outcome else { continue };
                let Some(earlier) = record.earlier_server(app, &item.found).map(String::from) else { continue };
                let tried = imported.server.name();
                let is_alone = users(tried) == 1 && users(&earlier) == 0 && !is_shared(&earlier, app, record);
                if is_alone && self.new.contains(tried) && self.is_inits(&earlier, record) {
                    self.update(&earlier, imported, record).await?;
                    updated.insert(earlier);
                }
            }
        }
        Ok(updated)
    }

    /// What an admin has added to the server, such as labels, stays.
    async fn update(&mut self, name: &str, imported: &mut Imported, record: &mut Record) -> Result<()> {
        let tried = imported.server.name().to_owned();
        let declared = record.servers[&tried].clone();
        imported.rename(name)?;
        let new = &imported.server.spec;
        let mut spec = merge(&self.specs[name], new);
        spec.stdio.clone_from(&new.stdio);
        spec.remote.clone_from(&new.remote);
        spec.sharing = new.sharing;
        spec.client_features.clone_from(&new.client_features);
        if record.servers[name].program != declared.program {
            // The pins of the old program would hold back the tools of the new one.
            self.client.delete(&["servers", name]).send().await?;
        }
        self.put(name, spec, imported.secret_values()).await?;
        record.servers.insert(name.into(), declared);
        self.delete_new(&tried, record).await
    }

    async fn delete_new(&mut self, name: &str, record: &mut Record) -> Result<()> {
        if self.new.remove(name) {
            self.client.delete(&["servers", name]).send().await?;
            self.specs.remove(name);
            record.servers.remove(name);
        }
        record.save()
    }

    /// `earlier` is the server that the client's entry of this name became before.
    async fn declare(
        &mut self,
        imported: &mut Imported,
        earlier: Option<&str>,
        used: &BTreeSet<String>,
        record: &mut Record,
    ) -> Result<()> {
        let own = fingerprint(&imported.server.spec, &imported.secret_values());
        let is_taken = |name: &str| used.contains(name) && earlier != Some(name);
        let is_equal = |(name, spec): &(&String, &McpServerSpec)| match record.servers.get(*name) {
            _ if is_taken(name) || !spec.enabled => false,
            Some(declared) => declared.fingerprint == own && declared.program == digest(&spec.program()),
            // Another's server is not changed, and its secrets cannot be read to compare them.
            None => {
                spec.secret_references().next().is_none()
                    && fingerprint(spec, &json!({})) == own
                    && merge(spec, &imported.server.spec) == **spec
                    && (spec.access.is_empty() || spec.access.include(self.subject, &[]))
            }
        };
        let preferred = earlier.and_then(|name| self.specs.get_key_value(name));
        if let Some((name, spec)) = preferred.into_iter().chain(&self.specs).find(is_equal) {
            let name = name.clone();
            let merged = merge(spec, &imported.server.spec);
            imported.rename(&name)?;
            self.reused.insert(name.clone());
            if merged != *spec {
                self.put(&name, merged, json!({})).await?;
            }
            return Ok(());
        }
        // The name of a server that was deleted is still that of its entry in the client's record.
        let is_free = |name: &String| !self.specs.contains_key(name) && !is_taken(name);
        let name = names::numbered(imported.server.name()).find(is_free).expect("numbers do not run out");
        imported.rename(&name)?;
        let mut spec = imported.server.spec.clone();
        // It has this user's secrets, and the instance may be opened to other people.
        spec.access.subjects = vec![self.subject.into()];
        spec.timeouts.idle = spec.stdio.is_some().then(|| IDLE.into());
        let program = digest(&spec.program());
        self.put(&name, spec, imported.secret_values()).await?;
        record.servers.insert(name.clone(), DeclaredServer { fingerprint: own, program });
        self.new.insert(name);
        record.save()
    }

    async fn put(&mut self, name: &str, spec: McpServerSpec, secrets: Value) -> Result<()> {
        self.client.put(&["servers", name]).json(&json!({"spec": spec, "secrets": secrets})).send().await?;
        self.specs.insert(name.into(), spec);
        Ok(())
    }

    /// The names of the server's tools, or why the client would be worse off with it.
    async fn tools_of(&mut self, server: &Value, record: &mut Record) -> Result<Result<Vec<String>, String>> {
        let name = output::name(server);
        let Some(cause) = shortcoming(server) else {
            let tools = self.client.tools(Some(&name)).await?;
            return Ok(Ok(tools.iter().map(|tool| text(&tool.value()["tool"])).collect()));
        };
        let log = self.client.logs(&name).await.unwrap_or_default();
        if !log.is_empty() {
            let lines = output::indented(&output::last(&log, LOG_LINES_SHOWN).join("\n"));
            output::note(&format!("{name} printed:\n{lines}"));
        }
        self.delete_new(&name, record).await?;
        Ok(Err(cause))
    }
}

fn is_shared(server: &str, app: App, record: &Record) -> bool {
    record.clients.iter().any(|(name, client)| name != app.name() && client.servers.contains(server))
}

fn shortcoming(server: &Value) -> Option<String> {
    let reason = text(&readiness::condition(server)["reason"]);
    let withheld = output::items(&server["status"]["withheldTools"]);
    if [Reason::Unauthorized, Reason::LoginRequired].iter().any(|known| known.to_string() == reason) {
        Some("it refused mcplane, so it needs the client's own login".into())
    } else if !readiness::is_ready(server) {
        Some(format!("it did not become ready under mcplane. {}", failure(server)))
    } else if !withheld.is_empty() || readiness::has_unreviewed(server) {
        Some("mcplane would hold back some of its tools, whose definitions are unusable or have changed".into())
    } else {
        None
    }
}

/// Only the first sentence of the server's condition, since the advice after it is about a server that is now deleted.
fn failure(server: &Value) -> String {
    let condition = readiness::condition(server);
    let message = text(&condition["message"]);
    let cause = message.split(". ").next().unwrap_or_default().trim_end_matches('.');
    match server["spec"]["stdio"]["command"][0].as_str() {
        Some(program) if condition["reason"] == Reason::RuntimeMissing.to_string() => format!("{cause}: {program}"),
        _ => cause.into(),
    }
}

/// Equal for two entries that mean the same server. Their timeouts, their names and their use of the display may differ.
fn fingerprint(spec: &McpServerSpec, secrets: &Value) -> String {
    let stdio = spec.stdio.clone().map(|mut stdio| {
        stdio.inherit_env.retain(|name| !SESSION_VARIABLES.contains(&name.as_str()));
        stdio
    });
    let mut transport = json!([stdio, spec.remote]);
    mcplane_registry::import::rename_secret(&mut transport, "");
    let features = roots_matter(spec).then_some(&spec.client_features);
    digest(&(transport, secrets, spec.sharing, &spec.projects, features))
}

/// Whether an argument names a folder that the server might give up for the project, were it told of one.
fn roots_matter(spec: &McpServerSpec) -> bool {
    let arguments = spec.stdio.iter().flat_map(|stdio| &stdio.args);
    let mut folders = arguments.filter(|word| !word.starts_with(['-', '@']) && *word != ".");
    match Profile::of(spec) {
        Some(profile) if profile.resolves_paths_in_arguments() => folders.next().is_some(),
        _ => folders.any(|word| word.starts_with('.') || (word.starts_with('/') && Path::new(word).is_dir())),
    }
}

/// A server that several clients share waits as long as the most patient, and is told the project or the
/// display if one did that.
fn merge(old: &McpServerSpec, new: &McpServerSpec) -> McpServerSpec {
    let mut merged = old.clone();
    for (kept, other) in [
        (&mut merged.timeouts.call, &new.timeouts.call),
        (&mut merged.timeouts.max, &new.timeouts.max),
        (&mut merged.timeouts.startup, &new.timeouts.startup),
    ] {
        if other.get() > kept.get() {
            kept.clone_from(other);
        }
    }
    if new.client_features.is_none() {
        merged.client_features = None;
    }
    if let (Some(kept), Some(other)) = (&mut merged.stdio, &new.stdio)
        && kept.inherit_env.is_empty()
    {
        kept.inherit_env.clone_from(&other.inherit_env);
    }
    merged
}
