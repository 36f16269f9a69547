//! What `serve` needs from a laptop or a cluster.

use std::sync::Arc;

use futures::future::BoxFuture;
use mcplane_gateway::gateway::Gateway;
use mcplane_gateway::identity::Verifier;
use mcplane_plan::desired::Resources;
use mcplane_plan::keys::Keys;
use mcplane_plan::plan::Planner;
use mcplane_plan::workload::Workloads;
use mcplane_store::Store;
use tokio::sync::watch;

/// All that differs between a laptop and a cluster.
pub struct Backend {
    pub store: Arc<Store>,
    /// They are in force by the time that the backend is returned.
    pub resources: Arc<dyn Resources>,
    pub planner: Arc<Planner>,
    pub workloads: Arc<dyn Workloads>,
    /// Follows the replacement of a token.
    pub keys: watch::Receiver<Keys>,
    pub verifiers: Vec<Arc<dyn Verifier>>,
    pub trusts_own_forms: bool,
    /// What the backend does beside the gateway. It is dropped at shutdown, and then `clean_up` runs.
    pub work: Box<dyn FnOnce(Arc<Gateway>) -> BoxFuture<'static, ()>>,
    pub clean_up: BoxFuture<'static, ()>,
}
