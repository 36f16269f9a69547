//! Credentials that someone else vouches for.

use std::sync::Arc;

use async_trait::async_trait;
use mcplane_crds::McpInstanceSpec;
use mcplane_crds::instance::Role;
use mcplane_decision::{CredentialId, Subject};
use serde::{Deserialize, Serialize};

use crate::caller::{Caller, Kind};
use crate::problem::Result;

/// What someone else vouches for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verified {
    pub subject: String,
    pub groups: Vec<String>,
    /// Whatever tells this credential from the subject's others, and survives a refresh.
    pub credential: String,
}

impl Verified {
    pub(super) fn into_caller(self, role: Role, kind: Kind) -> Caller {
        let Self { subject, groups, credential } = self;
        Caller {
            credential: CredentialId::new(credential),
            subject: Subject::new(subject),
            role,
            kind,
            groups,
            form_approval: false,
            toolset: None,
            jwt: None,
        }
    }
}

/// Checks bearer tokens that mcplane did not issue.
#[async_trait]
pub trait Verifier: Send + Sync {
    /// Gives nothing for a token that is not this verifier's to judge, and an error for one of its own that fails.
    async fn verify(&self, token: &str, instance: &McpInstanceSpec) -> Result<Option<Arc<Verified>>>;
}
