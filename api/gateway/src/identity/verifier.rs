//! Credentials that someone else has issued.

use std::sync::Arc;

use async_trait::async_trait;
use mcplane_crds::McpInstanceSpec;
use mcplane_crds::instance::Role;
use serde::{Deserialize, Serialize};

use crate::caller::{Caller, Kind};
use crate::problem::Result;

/// Who a verified token belongs to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verified {
    pub subject: String,
    pub groups: Vec<String>,
    /// Whatever tells this credential from the subject's others, and survives a refresh.
    pub credential: String,
}

impl Verified {
    pub(super) fn to_caller(&self, role: Role, kind: Kind) -> Caller {
        Caller { groups: self.groups.clone(), ..Caller::new(&self.credential, &self.subject, role, kind) }
    }
}

/// Checks bearer tokens that mcplane did not issue.
#[async_trait]
pub trait Verifier: Send + Sync {
    /// Gives nothing for a token that is not this verifier's, and an error for one of its own that fails.
    async fn verify(&self, token: &str, instance: &McpInstanceSpec) -> Result<Option<Arc<Verified>>>;
}
