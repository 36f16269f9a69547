//! Decides what should run and be dialled. [`plan`] is a pure function.

mod audience;
pub mod project;
mod remote;
mod stdio;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashSet;
use mcplane_crds::gate::{self, Isolation};
use mcplane_crds::server::{ClientFeature, Pod, Reason, SecretKeyRef, Sharing, Trust};
use mcplane_crds::{McpServer, digest};
use mcplane_mcp::Failure;
use mcplane_mcp::client::Features;
use mcplane_mcp::process::{Launch, own_environment};
use mcplane_mcp::supervisor::Settings;
use mcplane_mcp::transport::Endpoint;
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::sync::watch;

pub use self::audience::Audience;
use self::values::Values;
use crate::Health;
use crate::desired::{Desired, Key};

/// How many replaced secret values stay redacted for each server.
const RETIRED_SECRETS: usize = 8;

/// The facts about this process that planning depends on.
#[derive(Clone, Default)]
pub struct Host {
    /// `MCPLANE_ENABLED=0`.
    pub switched_off: bool,
    pub isolation: Isolation,
    /// Our environment, where servers are our children.
    pub environment: BTreeMap<String, String>,
}

impl Host {
    pub fn from_environment(isolation: Isolation) -> Result<Self, String> {
        let switched_off = match std::env::var("MCPLANE_ENABLED").unwrap_or_default().trim().to_lowercase().as_str() {
            "" | "1" | "true" => false,
            "0" | "false" => true,
            other => return Err(format!("MCPLANE_ENABLED must be 0 or 1, not {other:?}")),
        };
        let environment = if isolation == Isolation::Process { own_environment().collect() } else { BTreeMap::new() };
        Ok(Self { switched_off, isolation, environment })
    }

    /// Why nothing runs, if one of the two instance-wide switches is off.
    pub fn switched_off_reason(&self, desired: &Desired) -> Option<&'static str> {
        if self.switched_off {
            return Some("mcplane is switched off by MCPLANE_ENABLED.");
        }
        let is_off = !desired.instance.as_ref()?.spec.enabled;
        is_off.then_some("The instance is switched off, so no server runs.")
    }
}

#[derive(Default)]
pub struct Plan {
    pub desired: Arc<Desired>,
    pub servers: BTreeMap<Key, Arc<Planned>>,
    /// The values that an earlier process was redacting. Only the empty plan before the first has any.
    restored_secrets: BTreeMap<Key, Vec<String>>,
}

#[derive(Clone)]
pub struct Planned {
    pub server: Arc<McpServer>,
    /// The name by which callers know it. Outside the instance's namespace that is `NAMESPACE_NAME`.
    pub name: String,
    pub audience: Audience,
    /// What to run or dial, or why not.
    pub target: Result<Target, Health>,
    /// Changes when a running process has to be replaced. It is a digest of secret values too, so it must be keyed
    /// before it leaves this process.
    pub revision: String,
    /// The values to redact: those that the server is given now, then earlier ones.
    pub secrets: Vec<String>,
    given_count: usize,
    secret_sources: Vec<(usize, SecretKeyRef)>,
    /// The content of each of `spec.stdio.pod.files`.
    pub files: Vec<String>,
    /// The value of `spec.remote.oauth.clientSecret`.
    pub client_secret: Option<SecretString>,
    /// For a process that runs in a project, the result of `roots/list`.
    pub roots: Option<Arc<str>>,
    /// The project that this process runs in.
    pub project: Option<Arc<Path>>,
    /// Whether an agent in a project gets a process that runs in that folder.
    pub runs_in_projects: bool,
    /// Whether the server's pod runs a process for each user, and keeps them apart.
    pub separates_users: bool,
    /// For one user's process, the key that they have entered.
    pub user_key: Option<SecretString>,
}

#[derive(Clone)]
pub enum Target {
    Stdio(Launch),
    Remote(Box<Endpoint>),
}

impl Plan {
    /// Tells whether a server's plan was taken over from this one unchanged, by comparing pointers.
    pub fn unchanged_servers(&self) -> impl Fn(&Arc<Planned>) -> bool {
        let own: HashSet<_> = self.servers.values().map(Arc::as_ptr).collect();
        move |planned| own.contains(&Arc::as_ptr(planned))
    }
}

impl Planned {
    pub fn key(&self) -> Key {
        Key::of(&self.server.metadata)
    }

    pub fn endpoint(&self) -> Option<&Endpoint> {
        match &self.target {
            Ok(Target::Remote(endpoint)) => Some(endpoint),
            _ => None,
        }
    }

    /// Its name for callers, if that is not its own.
    pub fn qualified_name(&self) -> Option<&str> {
        (self.name != self.server.name()).then_some(&self.name)
    }

    pub fn is_open_to(&self, subject: &str, groups: &[String]) -> bool {
        self.audience.includes(subject, groups)
    }

    pub fn health_of(&self, failure: Failure) -> Health {
        Health::of_failure(failure, &self.server, &self.name)
    }

    pub fn health_of_trial(&self, failure: Failure) -> Health {
        Health::of_failed_trial(failure, &self.server, &self.name)
    }

    pub fn login_required(&self) -> Health {
        Health::login_required(&self.server, &self.name)
    }

    /// The values to redact, without the earlier ones, which depend on what this process has seen.
    pub fn given_secrets(&self) -> &[String] {
        &self.secrets[..self.given_count]
    }

    /// The values to redact that come from Secrets, each with its source.
    pub fn sourced_secrets(&self) -> impl Iterator<Item = (&str, &SecretKeyRef)> {
        self.secret_sources.iter().map(|(place, source)| (&*self.secrets[*place], source))
    }

    /// The plan of one user's process.
    pub fn with_user_key(&self, key: &str) -> Self {
        let mut planned = self.clone();
        if let (Ok(Target::Stdio(launch)), Some(wanted)) = (&mut planned.target, self.server.spec.stdio_user_key()) {
            launch.environment.insert(wanted.env.clone(), key.into());
            planned.secrets.push(key.into());
            planned.user_key = Some(key.into());
        }
        planned
    }

    /// What a server of the given era may ask of callers.
    pub fn features(&self, modern: bool) -> Features {
        let chosen = self.server.spec.client_features.as_ref();
        let has = |feature, default| chosen.map_or(default, |chosen| chosen.contains(&feature));
        Features {
            elicitation: has(ClientFeature::Elicitation, true),
            sampling: has(ClientFeature::Sampling, self.server.spec.trust == Trust::Trusted),
            roots: self.roots.is_some() || has(ClientFeature::Roots, modern),
            apps: has(ClientFeature::Apps, true),
        }
    }

    pub fn settings(&self) -> Settings {
        let startup = self.server.spec.timeouts.startup.get();
        Settings { features: self.features(false), startup, roots: self.roots.clone() }
    }
}

pub fn plan(desired: Arc<Desired>, host: &Host, previous: &Plan) -> Plan {
    let is_reusable = desired.differs_only_in_servers(&previous.desired);
    // Both are in the order of their keys, so one walk pairs them.
    let mut before = previous.servers.iter().peekable();
    let servers = desired.servers.iter().map(|(key, server)| {
        while before.next_if(|(other, _)| *other < key).is_some() {}
        let last = before.next_if(|(other, _)| *other == key).map(|(_, last)| last);
        if is_reusable
            && let Some(last) = last
            && Arc::ptr_eq(&last.server, server)
        {
            return (key.clone(), last.clone());
        }
        let earlier = last.into_iter().flat_map(|planned| &planned.secrets);
        let earlier = earlier.chain(previous.restored_secrets.get(key).into_iter().flatten());
        (key.clone(), Arc::new(plan_server(&desired, host, server, earlier)))
    });
    Plan { servers: servers.collect(), desired: desired.clone(), restored_secrets: BTreeMap::new() }
}

fn plan_server<'a>(
    desired: &Desired,
    host: &Host,
    server: &Arc<McpServer>,
    earlier_secrets: impl Iterator<Item = &'a String>,
) -> Planned {
    let spec = &server.spec;
    let mut values = Values::new(desired, server);
    let target = check_allowed(desired, host, server).and_then(|()| match (&spec.stdio, &spec.remote) {
        (Some(stdio), _) => stdio::launch(stdio, host, &mut values).map(Target::Stdio),
        (None, Some(remote)) => remote::endpoint(remote, &mut values).map(Box::new).map(Target::Remote),
        (None, None) => Err(Health::invalid("Set one of spec.stdio and spec.remote.")),
    });
    let Values { secret, sources, plain, files, client_secret, .. } = values;
    let egress =
        if let Ok(Target::Remote(endpoint)) = &target { format!("{:?}", endpoint.egress) } else { String::new() };
    let inputs = (&spec.stdio, &spec.remote, &spec.client_features, &spec.timeouts.startup);
    let mut revision = digest(&(&server.metadata.uid, inputs, &secret, &plain, egress));
    // A process is told of sampling when it starts. Other revisions stay as they are, since stored listings name them.
    if spec.stdio.is_some() && spec.client_features.is_none() && spec.trust == Trust::Trusted {
        revision = digest(&(revision, ClientFeature::Sampling));
    }
    let separates_users = separates_users(desired, host, server);
    if separates_users {
        revision = digest(&(revision, Sharing::User));
    }
    let retired = earlier_secrets.filter(|value| !secret.contains(value) && !plain.contains(value));
    let secrets = secret.iter().cloned().chain(retired.take(secret.len() + RETIRED_SECRETS).cloned()).collect();
    let given_count = secret.len();
    let planned = Planned {
        server: server.clone(),
        name: desired.name_of(&Key::of(&server.metadata)),
        audience: Audience::of(desired, server),
        target,
        revision,
        secrets,
        given_count,
        secret_sources: sources,
        files,
        client_secret,
        roots: None,
        project: None,
        runs_in_projects: spec.sharing().follows_project() && host.isolation == Isolation::Process,
        separates_users,
        user_key: None,
    };
    match spec.projects.first() {
        // A project's own server may work only there, so its tools are listed there.
        Some(first) if planned.runs_in_projects => {
            Planned { revision: digest(&(&planned.revision, first)), ..planned.in_project(Path::new(first)) }
        }
        _ => planned,
    }
}

/// Until it is claimed, an instance has one subject, for whom the server's own process will do.
fn separates_users(desired: &Desired, host: &Host, server: &McpServer) -> bool {
    let spec = &server.spec;
    let needs_copies = match spec.sharing() {
        Sharing::Everyone => false,
        Sharing::User | Sharing::Project => gate::is_claimed(desired.instance.as_deref()),
        Sharing::Conversation => true,
    };
    host.isolation == Isolation::Pod && spec.stdio.is_some() && (needs_copies || spec.takes_user_key())
}

fn check_allowed(desired: &Desired, host: &Host, server: &McpServer) -> Result<(), Health> {
    if !gate::admits(desired.instance.as_deref(), host.isolation, server) {
        return Err(Health::new(Reason::StdioForbidden, gate::REFUSAL));
    }
    let listens = server.spec.stdio.as_ref().is_some_and(|stdio| stdio.http.is_some());
    if listens && separates_users(desired, host, server) {
        let message = "A program that listens on a port runs once, for all users. Set spec.sharing to Everyone.";
        return Err(Health::invalid(message));
    }
    if server.spec.sharing.is_none()
        && separates_users(desired, host, server)
        && let Some(volume) = server.spec.pod().and_then(Pod::volume_of_all_users)
    {
        return Err(Health::invalid(format!(
            "Each user would have a process, and all of them would share the volume at {:?}. Mount it at /home/mcp to \
            keep users apart. If they may share it, set spec.sharing: Everyone for one process, or User for one each.",
            volume.path
        )));
    }
    let own_switch = (!server.spec.enabled).then_some("The server is disabled. Enable it to use its tools.");
    match host.switched_off_reason(desired).or(own_switch) {
        Some(message) => Err(Health::new(Reason::Disabled, message)),
        None => Ok(()),
    }
}

/// Keeps a plan in step with the desired state, for all the loops of one process.
pub struct Planner {
    pub host: Host,
    desired: watch::Receiver<Arc<Desired>>,
    latest: Mutex<Arc<Plan>>,
}

impl Planner {
    pub fn new(desired: watch::Receiver<Arc<Desired>>, host: Host) -> Self {
        Self { host, desired, latest: Mutex::default() }
    }

    /// Has the first plan redact these values too.
    pub fn restore_secrets(&self, restored_secrets: BTreeMap<Key, Vec<String>>) {
        *self.latest.lock() = Arc::new(Plan { restored_secrets, ..Plan::default() });
    }

    pub fn current(&self) -> Arc<Plan> {
        let mut latest = self.latest.lock();
        let desired = self.desired.borrow().clone();
        if !Arc::ptr_eq(&desired, &latest.desired) {
            *latest = Arc::new(plan(desired, &self.host, &latest));
        }
        latest.clone()
    }

    /// Resolves once this plan is out of date.
    pub async fn outdated(&self, plan: &Plan) {
        if self.desired.clone().wait_for(|desired| !Arc::ptr_eq(desired, &plan.desired)).await.is_err() {
            std::future::pending().await
        }
    }
}
