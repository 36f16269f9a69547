//! Writes a server's status. The operator owns `WorkloadReady` and a gateway the rest, each by server-side apply.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{Patch, PatchParams};
use kube::runtime::events::Recorder;
use mcplane_crds::server::WORKLOAD_READY;
use mcplane_crds::{API_VERSION, Kind, McpServer, McpServerStatus};
use mcplane_mcp::supervisor::delays;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{Cluster, GATEWAY, bounded, events, unless_overtaken};
use crate::connection::Connections;
use crate::desired::Key;

/// How many statuses are written at once.
const CONCURRENCY: usize = 16;
/// How long a pod outlasts `awakeUntil`. Half of it allows for a slow write and for clocks that differ.
pub(super) const AWAKE_MARGIN: Duration = Duration::from_secs(10);

/// Keeps every status in step with this gateway's connections while it holds the lease, until `stop`.
pub async fn run(cluster: &Cluster, connections: &Connections, stop: CancellationToken) {
    cluster.lead(GATEWAY, stop, || follow(cluster, connections)).await;
}

async fn follow(cluster: &Cluster, connections: &Connections) {
    let (mut backoff, recorder) = (delays(), Recorder::new(cluster.client.clone(), GATEWAY.into()));
    loop {
        let mut changes = connections.changes();
        let snapshot = connections.reconcile();
        let stale = snapshot.plan.servers.values().filter_map(|planned| {
            let status = gateways_part(connections.status(&snapshot, planned));
            let stored = gateways_part(planned.server.status.clone().unwrap_or_default());
            (status != stored).then(|| report(cluster, &recorder, &planned.server, status))
        });
        let writes: Vec<_> = stale.collect();
        let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(CONCURRENCY).collect().await;
        if outcomes.iter().all(Result::is_ok) {
            backoff = delays();
            tokio::select! {
                () = connections.planner.outdated(&snapshot.plan) => {}
                _ = changes.recv() => {}
            }
        } else {
            tokio::time::sleep(backoff.next().unwrap_or_default()).await;
        }
    }
}

async fn report(
    cluster: &Cluster,
    recorder: &Recorder,
    server: &McpServer,
    status: McpServerStatus,
) -> kube::Result<()> {
    write(cluster, GATEWAY, server, status.clone()).await?;
    events::record(recorder, server, &status).await;
    Ok(())
}

fn gateways_part(mut status: McpServerStatus) -> McpServerStatus {
    status.conditions.retain(|condition| condition.type_ != WORKLOAD_READY);
    McpServerStatus { awake_until: None, ..status }
}

pub(super) fn awake_until(server: &McpServer) -> Option<Timestamp> {
    Some(server.status.as_ref()?.awake_until.as_ref()?.0)
}

/// Any gateway writes this. It takes effect only if the server is still as it was seen, so the time never goes back.
pub(super) async fn keep_awake(cluster: &Cluster, server: &McpServer, until: Timestamp) -> kube::Result<()> {
    let Key { namespace, name } = Key::of(&server.metadata);
    let metadata = json!({"resourceVersion": server.metadata.resource_version});
    let patch = Patch::Merge(json!({"metadata": metadata, "status": {"awakeUntil": until}}));
    let params = PatchParams { field_manager: Some(format!("{GATEWAY}-waker")), ..Default::default() };
    unless_overtaken(bounded(cluster.api::<McpServer>(&namespace).patch_status(&name, &params, &patch)).await)
        .inspect_err(|error| tracing::warn!(namespace, server = name, %error, "cannot keep the server awake"))
}

/// Replaces all that `manager` wrote before. A failure has been logged.
pub(super) async fn write(
    cluster: &Cluster,
    manager: &str,
    server: &McpServer,
    status: McpServerStatus,
) -> kube::Result<()> {
    let Key { namespace, name } = Key::of(&server.metadata);
    // The UID keeps this from landing on a new server of the same name.
    let metadata = json!({"name": name, "uid": server.metadata.uid});
    let patch = json!({"apiVersion": API_VERSION, "kind": Kind::McpServer, "metadata": metadata, "status": status});
    let (api, params) = (cluster.api::<McpServer>(&namespace), PatchParams::apply(manager).force());
    unless_overtaken(bounded(api.patch_status(&name, &params, &Patch::Apply(patch))).await)
        .inspect_err(|error| tracing::warn!(namespace, server = name, %error, "cannot write the status"))
}

pub(super) fn workload(server: &McpServer) -> Option<&Condition> {
    server.status.as_ref()?.condition(WORKLOAD_READY)
}
