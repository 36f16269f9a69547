//! Who is calling.

mod auth;
mod login;
mod oidc;
mod service_account;
mod tokens;

use std::sync::Arc;

use async_trait::async_trait;
use mcplane_crds::instance::Role;
use mcplane_crds::{McpInstanceSpec, McpServer, gate};
use mcplane_plan::desired::Desired;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

pub use self::auth::Auth;
pub use self::login::{LOGIN_LIFE, Login, Purpose};
pub use self::oidc::{Attempt, Providers, client_request};
pub use self::service_account::ServiceAccounts;
pub use self::tokens::{FIRST_SUBJECT, Record, Token, Tokens};
use crate::problem::{Code, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Agent,
    Person,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Caller {
    /// Names the credential, and stays the same when a JWT is refreshed.
    #[serde(rename = "id")]
    pub credential: String,
    pub subject: String,
    pub role: Role,
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<String>,
    /// Whether its client's word is taken that a person answered a form.
    pub form_approval: bool,
    /// The toolset outside which it reaches nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub toolset: Option<String>,
    /// The bearer JWT, which its issuer may trade for a server's token.
    #[serde(skip)]
    pub jwt: Option<SecretString>,
}

impl Caller {
    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin && self.kind == Kind::Person
    }

    /// Whether the caller may see and call the server. Being an admin does not count here.
    pub fn may_use(&self, server: &McpServer) -> bool {
        let access = &server.spec.access;
        self.role >= Role::Writer && (access.is_empty() || access.include(&self.subject, &self.groups))
    }

    /// The one subject whose records the caller may see, or none for an admin, who sees all.
    pub fn confined_to(&self) -> Option<&str> {
        (!self.is_admin()).then_some(&self.subject)
    }

    /// The subject that a request is about: the caller's own, unless an admin names another.
    pub fn acting_on<'a>(&'a self, named: Option<&'a str>) -> Result<&'a str> {
        match named {
            Some(subject) if subject != self.subject && !self.is_admin() => {
                Err(Code::Forbidden.because("Only an admin can name another subject."))
            }
            Some("") => Err(Code::InvalidRequest.because("The subject is empty.")),
            _ => Ok(named.unwrap_or(&self.subject)),
        }
    }

    pub fn require_admin(&self) -> Result<()> {
        self.is_admin().then_some(()).ok_or_else(|| Code::Forbidden.because("This needs an admin's token."))
    }

    pub fn require_writer(&self) -> Result<()> {
        let refusal = "A guest has no tools. Ask an admin for the role writer.";
        (self.role >= Role::Writer).then_some(()).ok_or_else(|| Code::Forbidden.because(refusal))
    }

    pub fn require_unconfined(&self) -> Result<()> {
        self.toolset.as_ref().map_or(Ok(()), |toolset| {
            Err(Code::Forbidden
                .because(format!("This token reaches only the tools of the toolset {toolset}, at /mcp.")))
        })
    }

    pub fn require_person(&self) -> Result<()> {
        let refusal = "Only a person can do this, and this is an agent's credential.";
        (self.kind == Kind::Person).then_some(()).ok_or_else(|| Code::Forbidden.because(refusal))
    }
}

/// What someone else vouches for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verified {
    pub subject: String,
    pub groups: Vec<String>,
    /// Whatever tells this credential from the subject's others, and survives a refresh.
    pub credential: String,
}

impl Verified {
    fn into_caller(self, role: Role, kind: Kind) -> Caller {
        let Self { subject, groups, credential } = self;
        Caller { credential, subject, role, kind, groups, form_approval: false, toolset: None, jwt: None }
    }
}

/// Checks bearer tokens that mcplane did not issue.
#[async_trait]
pub trait Verifier: Send + Sync {
    /// Gives nothing for a token that is not this verifier's to judge, and an error for one of its own that fails.
    async fn verify(&self, token: &str, instance: &McpInstanceSpec) -> Result<Option<Arc<Verified>>>;
}

pub struct Identity {
    pub tokens: Tokens,
    pub providers: Arc<Providers>,
    verifiers: Vec<Arc<dyn Verifier>>,
}

impl Identity {
    /// Identity providers are asked first, and then the backend's own verifiers.
    pub fn new(tokens: Tokens, mut verifiers: Vec<Arc<dyn Verifier>>) -> Self {
        let providers = Arc::new(Providers::default());
        verifiers.insert(0, providers.clone());
        Self { tokens, providers, verifiers }
    }

    pub async fn authenticate(&self, token: &str, desired: &Desired) -> Result<Arc<Caller>> {
        let unknown = || Code::Unauthenticated.because("The token is not known. It may have been revoked.");
        if let Some(issued) = self.tokens.find(token) {
            return issued.caller(desired);
        }
        let is_claimed = gate::is_claimed(desired.instance.as_deref());
        let Some(instance) = desired.instance.as_ref().filter(|_| is_claimed && token.contains('.')) else {
            return Err(unknown());
        };
        for verifier in &self.verifiers {
            if let Some(verified) = verifier.verify(token, &instance.spec).await? {
                // An MCP client holds its user's token, so a bearer JWT never stands for the person.
                let role = instance.spec.role_of(&verified.subject, &verified.groups).min(Role::Writer);
                let agent = Verified::clone(&verified).into_caller(role, Kind::Agent);
                return Ok(Caller { jwt: Some(token.into()), ..agent }.into());
            }
        }
        Err(unknown())
    }
}
