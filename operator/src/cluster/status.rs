//! Writes a server's status. The operator owns `WorkloadReady` and a gateway the rest, each by server-side apply.

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::{Patch, PatchParams};
use mcplane_crds::server::WORKLOAD_READY;
use mcplane_crds::{API_VERSION, Kind, McpServer, McpServerStatus};
use mcplane_mcp::supervisor::delays;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{Cluster, GATEWAY, bounded, unless_overtaken};
use crate::connection::Connections;
use crate::desired::Key;

/// How many statuses are written at once.
const CONCURRENCY: usize = 16;

/// Keeps every status in step with this gateway's connections while it holds the lease, until `stop`.
pub async fn run(cluster: &Cluster, connections: &Connections, stop: CancellationToken) {
    cluster.lead(GATEWAY, stop, || follow(cluster, connections)).await;
}

async fn follow(cluster: &Cluster, connections: &Connections) {
    let mut backoff = delays();
    loop {
        let mut changes = connections.changes();
        let snapshot = connections.reconcile();
        let stale = snapshot.plan.servers.values().filter_map(|planned| {
            let status = gateways_part(connections.status(&snapshot, planned));
            let stored = gateways_part(planned.server.status.clone().unwrap_or_default());
            (status != stored).then(|| write(cluster, GATEWAY, &planned.server, status))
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

fn gateways_part(mut status: McpServerStatus) -> McpServerStatus {
    status.conditions.retain(|condition| condition.type_ != WORKLOAD_READY);
    status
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
