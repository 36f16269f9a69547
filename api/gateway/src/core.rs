//! What nearly every service needs. It checks no caller, so it never leaves this crate.

use std::sync::Arc;

use mcplane_crds::{Kind, gate};
use mcplane_plan::desired::Desired;
use mcplane_plan::plan::Planned;
use mcplane_store::Store;
use mcplane_upstream::connection::Connections;
use tokio_util::sync::CancellationToken;

use crate::audit::Audit;
use crate::problem::{Result, not_found};
use crate::replicas::Replicas;
use crate::site::Site;

pub struct Core {
    pub store: Arc<Store>,
    pub audit: Audit,
    pub replicas: Arc<Replicas>,
    pub connections: Arc<Connections>,
    pub site: Arc<Site>,
    pub stopping: CancellationToken,
}

impl Core {
    pub fn desired(&self) -> Arc<Desired> {
        self.connections.snapshot().plan.desired.clone()
    }

    /// Whether the API may write a stdio spec, and if not why.
    pub fn stdio_gate(&self) -> Result<(), &'static str> {
        if gate::is_claimed(self.desired().instance.as_deref()) { Err(gate::REFUSAL) } else { Ok(()) }
    }

    pub fn planned(&self, name: &str) -> Result<Arc<Planned>> {
        let snapshot = self.connections.snapshot();
        let planned = snapshot.links.get(name).and_then(|link| snapshot.planned(link));
        planned.cloned().ok_or_else(|| not_found(Kind::McpServer, name))
    }
}
