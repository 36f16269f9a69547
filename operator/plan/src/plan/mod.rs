//! Decides what should run and be dialled. [`plan`] is a pure function.

mod remote;
mod stdio;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet};
use mcplane_crds::gate::{self, Isolation};
use mcplane_crds::server::{ClientFeature, Reason};
use mcplane_crds::{McpServer, digest};
use mcplane_mcp::client::Features;
use mcplane_mcp::process::Launch;
use mcplane_mcp::supervisor::Settings;
use mcplane_mcp::transport::Endpoint;
use parking_lot::Mutex;
use secrecy::SecretString;
use tokio::sync::watch;

pub use self::stdio::argv;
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
        let variables = std::env::vars_os().filter(|_| isolation == Isolation::Process);
        let environment =
            variables.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Ok(Self { switched_off, isolation, environment: environment.collect() })
    }

    /// Why nothing runs, if one of the two instance-wide switches is off.
    pub fn switch(&self, desired: &Desired) -> Option<&'static str> {
        match &desired.instance {
            _ if self.switched_off => Some("mcplane is switched off by MCPLANE_ENABLED."),
            Some(instance) if !instance.spec.enabled => {
                Some("The instance is switched off: its spec.enabled is false.")
            }
            _ => None,
        }
    }
}

#[derive(Default)]
pub struct Plan {
    pub desired: Arc<Desired>,
    pub servers: BTreeMap<Key, Arc<Planned>>,
    /// In place of a plan before the first: the values that an earlier process was redacting.
    recalled: BTreeMap<Key, Vec<String>>,
}

pub struct Planned {
    pub server: Arc<McpServer>,
    /// What to run or dial, or why not.
    pub target: Result<Target, Health>,
    /// Changes when a running process has to be replaced. It is a digest of secret values too, so it must be keyed
    /// before it leaves this process.
    pub revision: String,
    /// The values to redact: those that the server is given now, then earlier ones.
    pub secrets: Vec<String>,
    given: usize,
    /// The content of each of `spec.stdio.pod.files`.
    pub files: Vec<String>,
    /// The value of `spec.remote.oauth.clientSecret`.
    pub client_secret: Option<SecretString>,
}

#[derive(Clone)]
pub enum Target {
    Stdio(Launch),
    Remote(Box<Endpoint>),
}

impl Plan {
    /// Tells whether a server's plan was taken over from this one unchanged, without looking into it.
    pub fn shares(&self) -> impl Fn(&Arc<Planned>) -> bool {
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

    /// Whether no older server in another namespace has the name.
    pub fn holds_name(&self) -> bool {
        !matches!(self.target, Err(Health { reason: Reason::NameConflict, .. }))
    }

    /// The values to redact, without the earlier ones, which depend on what this process has seen.
    pub fn given_secrets(&self) -> &[String] {
        &self.secrets[..self.given]
    }

    /// What a server of the given era may ask of callers.
    pub fn features(&self, modern: bool) -> Features {
        let chosen = self.server.spec.client_features.as_ref();
        let has = |feature, default| chosen.map_or(default, |chosen| chosen.contains(&feature));
        Features {
            elicitation: has(ClientFeature::Elicitation, true),
            sampling: has(ClientFeature::Sampling, true),
            roots: has(ClientFeature::Roots, modern),
        }
    }

    pub fn settings(&self) -> Settings {
        Settings { features: self.features(false), startup: self.server.spec.timeouts.startup.get() }
    }
}

pub fn plan(desired: Arc<Desired>, host: &Host, previous: &Plan) -> Plan {
    let mut holders: HashMap<&str, &Arc<McpServer>> = HashMap::with_capacity(desired.servers.len());
    for (key, server) in &desired.servers {
        holders.entry(&key.name).and_modify(|holder| *holder = older(holder, server)).or_insert(server);
    }
    let is_reusable = desired.differs_only_in_servers(&previous.desired);
    // Both are in the order of their keys, so one walk pairs them.
    let mut before = previous.servers.iter().peekable();
    let servers = desired.servers.iter().map(|(key, server)| {
        while before.next_if(|(other, _)| *other < key).is_some() {}
        let (last, holder) = (before.next_if(|(other, _)| *other == key).map(|(_, last)| last), holders[&*key.name]);
        if let Some(last) = last.filter(|_| is_reusable)
            && Arc::ptr_eq(&last.server, server)
            && Arc::ptr_eq(holder, server)
            && last.holds_name()
        {
            return (key.clone(), last.clone());
        }
        let mut values = Values::new(&desired, server);
        let target = permit(&desired, host, server, holder).and_then(|()| match &server.spec {
            spec if let Some(stdio) = &spec.stdio => stdio::launch(stdio, host, &mut values).map(Target::Stdio),
            spec if let Some(remote) = &spec.remote => {
                remote::endpoint(remote, &mut values).map(Box::new).map(Target::Remote)
            }
            _ => Err(Health::new(Reason::InvalidSpec, "Set one of spec.stdio and spec.remote.")),
        });
        let spec = &server.spec;
        let egress =
            if let Ok(Target::Remote(endpoint)) = &target { format!("{:?}", endpoint.egress) } else { String::new() };
        let inputs = (&spec.stdio, &spec.remote, &spec.client_features, &spec.timeouts.startup);
        let revision = digest(&(&server.metadata.uid, inputs, &values.secret, &values.plain, egress));
        let earlier = last.into_iter().flat_map(|planned| &planned.secrets);
        let earlier = earlier.chain(previous.recalled.get(key).into_iter().flatten());
        let retired = earlier.filter(|value| !values.secret.contains(value) && !values.plain.contains(value));
        let given = values.secret.len();
        let secrets = values.secret.iter().chain(retired.take(given + RETIRED_SECRETS)).cloned().collect();
        let Values { files, client_secret, .. } = values;
        let planned = Planned { server: server.clone(), target, revision, secrets, given, files, client_secret };
        (key.clone(), Arc::new(planned))
    });
    Plan { servers: servers.collect(), desired: desired.clone(), recalled: BTreeMap::new() }
}

fn older<'a>(first: &'a Arc<McpServer>, second: &'a Arc<McpServer>) -> &'a Arc<McpServer> {
    if second.metadata.creation_timestamp < first.metadata.creation_timestamp { second } else { first }
}

fn permit(desired: &Desired, host: &Host, server: &Arc<McpServer>, holder: &Arc<McpServer>) -> Result<(), Health> {
    if !Arc::ptr_eq(server, holder) {
        let namespace = holder.metadata.namespace.as_deref().unwrap_or_default();
        let message = format!("An older McpServer in the namespace {namespace} has this name. Rename one of them.");
        return Err(Health::new(Reason::NameConflict, message));
    }
    if !gate::admits(desired.instance.as_deref(), host.isolation, server) {
        return Err(Health::new(Reason::StdioForbidden, gate::REFUSAL));
    }
    match host.switch(desired) {
        Some(message) => Err(Health::new(Reason::Disabled, message)),
        None if !server.spec.enabled => {
            Err(Health::new(Reason::Disabled, "Set spec.enabled to true to use this server."))
        }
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
    pub fn recall(&self, recalled: BTreeMap<Key, Vec<String>>) {
        *self.latest.lock() = Arc::new(Plan { recalled, ..Plan::default() });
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
