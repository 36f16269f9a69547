//! Who is calling, and what their role allows.

use mcplane_crds::McpServer;
use mcplane_crds::instance::Role;
use mcplane_decision::{CredentialId, Subject};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use crate::problem::{Code, Result};

/// The subject of the two tokens that an instance starts with.
pub const FIRST_SUBJECT: &str = "owner";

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
    pub credential: CredentialId,
    pub subject: Subject,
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
    pub(crate) fn may_use(&self, server: &McpServer) -> bool {
        let access = &server.spec.access;
        self.role >= Role::Writer && (access.is_empty() || access.include(&self.subject, &self.groups))
    }

    /// The one subject whose records the caller may see, or none for an admin, who sees all.
    pub(crate) fn confined_to(&self) -> Option<&str> {
        (!self.is_admin()).then_some(&self.subject)
    }

    /// The subject that a request is about: the caller's own, unless an admin names another.
    pub(crate) fn acting_on<'a>(&'a self, named: Option<&'a str>) -> Result<&'a str> {
        self.require_unconfined()?;
        match named {
            Some(subject) if subject != &*self.subject && !self.is_admin() => {
                Err(Code::Forbidden.because("Only an admin can name another subject."))
            }
            Some("") => Err(Code::InvalidRequest.because("The subject is empty.")),
            _ => Ok(named.unwrap_or(&self.subject)),
        }
    }

    /// The subject whose records a list holds. An admin who names nobody sees everybody's.
    pub(crate) fn listing_for<'a>(&'a self, named: Option<&'a str>) -> Result<Option<&'a str>> {
        let subject = self.acting_on(named)?;
        Ok(if named.is_none() && self.is_admin() { None } else { Some(subject) })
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
