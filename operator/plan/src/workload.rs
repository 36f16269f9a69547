//! The workload loop: makes each stdio server's process exist, and reports `WorkloadReady`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::OptionFuture;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use mcplane_crds::McpServer;
use mcplane_crds::server::WORKLOAD_READY;
use mcplane_mcp::Failure;
use mcplane_mcp::process::{Log, LogPage, LogPosition};
use mcplane_mcp::supervisor::{Handle, Supervisor, delays};
use mcplane_sandbox::{Denials, Report};

use crate::Health;
use crate::desired::Key;
use crate::plan::{Plan, Planned, Planner, Target};

/// How many servers are worked on at once.
const CONCURRENCY: usize = 16;

/// A step that failed and is worth another try. The runtime has logged the cause.
#[derive(Debug)]
pub struct Retry(pub Health);

/// The sandbox of a server's processes on a laptop.
pub struct SandboxState {
    pub report: Report,
    pub denials: Arc<Denials>,
    pub since: Timestamp,
}

/// A connection that its holder owns, and the log of its process if that runs here.
pub type Started = (Supervisor, Option<Arc<Log>>);

/// A connection that is made only to try a spec.
pub struct Trial {
    pub supervisor: Supervisor,
    pub log: Option<Arc<Log>>,
    pub sandbox: Option<Arc<SandboxState>>,
}

/// Where processes run: as our children, or in pods.
#[async_trait]
pub trait Runtime: Send + Sync {
    /// The servers that have a workload now.
    fn existing(&self) -> Vec<Key>;

    /// Makes the workload match the plan, and says how it is doing. It writes nothing if it already matches.
    async fn ensure(&self, planned: &Planned) -> Result<Health, Retry>;

    /// Stops an idle server's process, unless it has just been woken.
    async fn stop_idle(&self, planned: &Planned) -> Result<Health, Retry>;

    /// When the process of a server that sleeps is to stop, if it has ever been woken.
    fn stop_time(&self, planned: &Planned) -> Option<Timestamp>;

    async fn remove(&self, key: &Key) -> Result<(), Retry>;

    /// The `WorkloadReady` condition as last reported.
    fn reported(&self, server: &McpServer) -> Option<Condition>;

    /// Stores the condition, or removes it.
    async fn report(&self, server: &McpServer, condition: Option<Condition>) -> Result<(), Retry>;

    /// Drops the conditions of deleted servers, where they do not go with the server.
    fn forget_all_but(&self, _plan: &Plan) {}

    /// Resolves when a workload has changed by itself since this last resolved.
    async fn changed(&self);
}

/// How a gateway reaches workloads.
#[async_trait]
pub trait Workloads: Send + Sync {
    /// A view of the server at the planned revision, and the supervisor behind it if the caller is to own that.
    async fn attach(&self, planned: &Planned) -> (Handle, Option<Supervisor>);

    /// What the server has printed since `after`, or with none its last lines, redacted.
    async fn logs(&self, planned: &Planned, after: Option<&LogPosition>) -> Result<LogPage, Failure>;

    /// Restarts the process, where restarting the attached handle does not.
    async fn restart(&self, _planned: &Planned) {}

    /// Starts a further process, which lasts as long as the supervisor. A pod keeps its log itself.
    fn start_copy(&self, planned: &Planned, subject: &str, conversation: Option<&str>) -> Option<Started>;

    /// Starts a process that leaves the server's own as it is, if this process may run one.
    fn start_trial(&self, _planned: &Planned) -> Option<Trial> {
        None
    }

    /// It gives nothing where servers run in pods.
    fn sandbox(&self, _planned: &Planned) -> Option<Arc<SandboxState>> {
        None
    }

    fn condition(&self, server: &McpServer) -> Option<Condition>;

    /// Until when some gateway wants a server that sleeps to run.
    fn awake_until(&self, planned: &Planned) -> Option<Timestamp>;

    /// Extends that time, and never shortens it. Returns whether it succeeded.
    async fn keep_awake(&self, planned: &Planned, until: Timestamp) -> bool;

    /// Resolves when another gateway has woken the server.
    async fn woken(&self, _planned: &Planned) {
        std::future::pending().await
    }

    /// How long a process outlasts that time.
    fn margin(&self) -> Duration;
}

/// Zero once the time has come.
pub fn time_until(time: Timestamp) -> Duration {
    Timestamp::now().duration_until(time).try_into().unwrap_or_default()
}

/// How much longer the server is to run, if it is one that sleeps.
fn time_left(planned: &Planned, runtime: &dyn Runtime) -> Option<Duration> {
    planned.server.spec.idle().map(|_| runtime.stop_time(planned).map(time_until).unwrap_or_default())
}

/// Runs until it is dropped.
pub async fn run(planner: &Planner, runtime: &dyn Runtime) {
    let mut backoff = delays();
    let mut reconciled = Arc::<Plan>::default();
    loop {
        let plan = planner.current();
        let pending = pending_servers(&plan, &reconciled);
        // Read before the pass, so that a stop time which falls within it causes another pass.
        let awake = pending.iter().filter_map(|planned| time_left(planned, runtime));
        let next_stop = awake.filter(|left| !left.is_zero()).min().map(tokio::time::sleep);
        let mut pause = None;
        if reconcile(&plan, &pending, runtime).await {
            backoff = delays();
            reconciled = plan.clone();
        } else {
            pause = backoff.next();
        }
        tokio::select! {
            () = planner.outdated(&plan) => {}
            () = runtime.changed() => {}
            Some(()) = OptionFuture::from(next_stop) => {}
            Some(()) = OptionFuture::from(pause.map(tokio::time::sleep)) => {}
        }
    }
}

/// Every stdio server, and each changed remote one, which may still have a condition from when it was stdio.
fn pending_servers(plan: &Plan, reconciled: &Plan) -> Vec<Arc<Planned>> {
    let is_reconciled = reconciled.unchanged_servers();
    plan.servers.values().filter(|planned| planned.endpoint().is_none() || !is_reconciled(planned)).cloned().collect()
}

/// One pass. Returns whether every step succeeded.
async fn reconcile(plan: &Plan, pending: &[Arc<Planned>], runtime: &dyn Runtime) -> bool {
    runtime.forget_all_but(plan);
    let is_wanted =
        |key: &Key| plan.servers.get(key).is_some_and(|planned| matches!(planned.target, Ok(Target::Stdio(_))));
    let unwanted: Vec<_> = runtime.existing().into_iter().filter(|key| !is_wanted(key)).collect();
    let removals: Vec<_> = unwanted.iter().map(|key| runtime.remove(key)).collect();
    let mut outcomes: Vec<_> = stream::iter(removals).buffer_unordered(CONCURRENCY).collect().await;
    let steps: Vec<_> = pending.iter().map(|planned| apply(planned, runtime)).collect();
    outcomes.extend(stream::iter(steps).buffer_unordered(CONCURRENCY).collect::<Vec<_>>().await);
    outcomes.iter().all(Result::is_ok)
}

async fn apply(planned: &Planned, runtime: &dyn Runtime) -> Result<(), Retry> {
    let server = &planned.server;
    let outcome = match &planned.target {
        _ if server.spec.stdio.is_none() => None,
        Ok(_) if time_left(planned, runtime) == Some(Duration::ZERO) => Some(runtime.stop_idle(planned).await),
        Ok(_) => Some(runtime.ensure(planned).await),
        Err(problem) => Some(Ok(problem.clone())),
    };
    let previous = runtime.reported(server);
    let condition = outcome.as_ref().map(|(Ok(health) | Err(Retry(health)))| {
        health.condition(WORKLOAD_READY, server, previous.as_ref(), Timestamp::now())
    });
    if condition != previous {
        runtime.report(server, condition).await?;
    }
    outcome.transpose().map(drop)
}
