//! Leave that is used over time: by a call that asks questions, or by a subscription.

use std::sync::Arc;

use jiff::Timestamp;
use mcplane_plan::Health;
use mcplane_upstream::connection::Link;

use super::judge::Standing;
use super::{Calls, Conversation, Permit, end_if_idle};
use crate::access::unavailable;
use crate::identity::Auth;
use crate::problem::{Code, Result};

pub struct Lease {
    auth: Auth,
    conversation: Conversation,
    server: String,
    identity: String,
    consent_is_spent: bool,
}

impl Permit<'_> {
    pub fn lease(&self) -> Lease {
        Lease {
            auth: self.call.auth.clone(),
            conversation: self.call.conversation.clone(),
            server: self.call.server.into(),
            identity: self.route.link.identity.clone(),
            consent_is_spent: self.basis.consent_is_spent,
        }
    }
}

impl Lease {
    pub fn credential(&self) -> &str {
        &self.auth.caller.credential
    }

    /// The server as it is now, if the token, the access and the consent all still hold.
    pub async fn renew(&self, calls: &Calls) -> Result<Arc<Link>> {
        let caller = calls.identity.renew(&self.auth).await?;
        let link = calls.access.link(&caller, &self.server)?;
        link.planned.target.as_ref().map_err(|verdict| unavailable(&self.server, verdict))?;
        if link.lacks_login() {
            return Err(unavailable(&self.server, &Health::login_required(link.server())));
        }
        let is_granted = async || -> Result<bool> {
            let mut store = calls.core.store.begin_for(&caller.subject).await?;
            end_if_idle(&mut store, &caller.subject, self.conversation.id(), Timestamp::now()).await?;
            let grants = store.grants_for(&caller.subject, self.conversation.id(), &self.identity).await?;
            store.commit().await?;
            Ok(grants.iter().any(|grant| grant.definition.is_empty()))
        };
        let needs_no_grant =
            self.consent_is_spent || Standing::of(&calls.core.desired(), link.server(), &caller, "").consents;
        match link.identity == self.identity && (needs_no_grant || is_granted().await?) {
            true => Ok(link),
            false => Err(Code::PermissionDenied.because("Consent to this server ended while the request was open.")),
        }
    }
}
