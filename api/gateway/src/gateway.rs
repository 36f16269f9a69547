//! What every front shares.

use std::sync::Arc;

use mcplane_plan::desired::{Desired, Resources};
use mcplane_store::Store;
use mcplane_upstream::connection::Connections;
use secrecy::SecretString;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use crate::accounts::Accounts;
use crate::audit::Audit;
use crate::identity::Identity;
use crate::pipeline::{Precedents, Turns};
use crate::quota::Quotas;
use crate::registry::Registries;
use crate::replicas::Replicas;
use crate::rulebook::Rulebooks;
use crate::site::Site;
use crate::traces::Traces;

pub struct Gateway {
    pub store: Arc<Store>,
    pub resources: Arc<dyn Resources>,
    pub connections: Arc<Connections>,
    pub identity: Identity,
    pub accounts: Arc<Accounts>,
    pub audit: Audit,
    pub traces: Option<Traces>,
    pub site: Site,
    /// Fronts derive their signing keys from this.
    pub key: SecretString,
    pub precedents: Precedents,
    pub turns: Turns,
    pub quotas: Arc<Quotas>,
    pub rulebooks: Rulebooks,
    pub registries: Registries,
    pub replicas: Replicas,
    /// Signalled whenever an approval is decided.
    pub decided: watch::Sender<()>,
    /// Held from reading the resources to writing them.
    pub editing: Mutex<()>,
    /// Ends the responses that would otherwise never end.
    pub stopping: CancellationToken,
}

impl Gateway {
    pub fn desired(&self) -> Arc<Desired> {
        self.connections.snapshot().plan.desired.clone()
    }
}
