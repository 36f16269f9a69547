//! A person who has logged in, and the tickets that carry a login from one request to a later one.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcplane_crds::instance::IdentityProvider;
use mcplane_crds::{McpInstanceSpec, digest};
use mcplane_plan::desired::Desired;
use mcplane_plan::keys;
use mcplane_store::Event;
use serde::{Deserialize, Serialize};

use super::{Caller, Kind, Token, Verified};
use crate::audit;
use crate::gateway::Gateway;
use crate::problem::{Code, Result};
use crate::signer::{challenge, random_id};

/// How long a session lasts, and a terminal's token.
pub const LOGIN_LIFE: SignedDuration = SignedDuration::from_hours(12);
const CODE_LIFE: SignedDuration = SignedDuration::from_mins(2);

/// What a person proved. It is judged anew at each use, so that it ends with what it rests on.
#[derive(Clone, Serialize, Deserialize)]
pub enum Login {
    Token { id: String },
    Provider { rules: String, verified: Verified },
}

/// What a ticket is good for. It is void for anything else.
#[derive(Clone, Copy, Serialize)]
pub enum Purpose<'a> {
    Session,
    /// A link that signs a browser in.
    Link,
    /// A code that gets a token, for the terminal that knows what this PKCE challenge was made from.
    Terminal(&'a str),
}

/// Whatever decides who a provider's users are.
fn rules(provider: &IdentityProvider) -> String {
    let client = provider.login.as_ref().map(|login| &login.client_id);
    digest(&(&provider.issuer, &provider.subject_claim, &provider.groups_claim, &provider.prefix, client))
}

/// The instance's settings, if it still lists a provider with these [`rules`].
pub(super) fn still_trusting<'a>(desired: &'a Desired, known: &str) -> Result<&'a McpInstanceSpec> {
    let is_listed = desired.identity_providers().iter().any(|provider| rules(provider) == known);
    let instance = desired.instance.as_ref().filter(|_| is_listed).map(|instance| &instance.spec);
    instance.ok_or_else(|| Code::Unauthenticated.because("The identity provider has been changed or removed."))
}

impl Login {
    pub fn at(provider: &IdentityProvider, mut verified: Verified) -> Self {
        // Else an agent whose token names no client would share the person's own conversation.
        verified.credential.insert_str(0, "person:");
        Self::Provider { rules: rules(provider), verified }
    }
}

impl Gateway {
    /// The person as things stand now.
    pub fn person(&self, login: &Login) -> Result<Arc<Caller>> {
        let desired = self.desired();
        match login {
            Login::Token { id } => {
                let revoked = || Code::Unauthenticated.because("The token has been revoked.");
                let caller = self.identity.tokens.record(id).ok_or_else(revoked)?.caller(&desired)?;
                caller.require_person().map(|()| caller)
            }
            Login::Provider { rules, verified } => {
                let role = still_trusting(&desired, rules)?.role_of(&verified.subject, &verified.groups);
                Ok(verified.clone().into_caller(role, Kind::Person).into())
            }
        }
    }

    /// Returns the ticket's secret. Only a digest of it is kept.
    pub async fn issue_ticket(&self, purpose: Purpose<'_>, login: &Login) -> Result<String> {
        self.person(login)?;
        let life = if matches!(purpose, Purpose::Session) { LOGIN_LIFE } else { CODE_LIFE };
        let secret = keys::new_key();
        self.store.add_ticket(&digest(&(purpose, &secret)), Timestamp::now() + life, login).await?;
        Ok(secret)
    }

    pub async fn read_ticket(&self, purpose: Purpose<'_>, secret: &str) -> Result<Option<Login>> {
        Ok(self.store.ticket(&digest(&(purpose, secret))).await?)
    }

    pub async fn spend_ticket(&self, purpose: Purpose<'_>, secret: &str) -> Result<Option<Login>> {
        Ok(self.store.take_ticket(&digest(&(purpose, secret))).await?)
    }

    /// A token for the person who confirmed a terminal's login in the console.
    pub async fn log_terminal_in(&self, code: &str, verifier: &str) -> Result<(String, Token)> {
        let login = self.spend_ticket(Purpose::Terminal(&challenge(verifier)), code).await?;
        let refusal = "The code has expired, has been used or is another terminal's. Log in again.";
        let Some(login @ Login::Provider { rules, .. }) = &login else {
            return Err(Code::Unauthenticated.because(refusal));
        };
        let person = self.person(login)?;
        let (now, holder) = (Timestamp::now(), Caller { credential: random_id(), ..Caller::clone(&person) });
        let mut entry = audit::entry(Event::Config, &person, "created");
        entry.details.resource = Some(format!("Token/{}", holder.credential));
        let (created_at, expires_at) = (Some(now), Some(now + LOGIN_LIFE));
        let token = Token { caller: holder.into(), name: "mcplane login".into(), created_at, expires_at };
        let slot = self.audit.reserve().await?;
        let secret = self.identity.tokens.issue(&token, Some(rules.clone())).await?;
        slot.fill(entry.into());
        Ok((secret, token))
    }
}
