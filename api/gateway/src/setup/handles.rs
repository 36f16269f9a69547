//! Handles: names for secrets that a model must not see. A person fills one in once, and one install uses it up.

use jiff::{SignedDuration, Timestamp};
use mcplane_decision::audit::Event;
use mcplane_plan::keys::holds_token;
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::Setup;
use crate::audit;
use crate::caller::Caller;
use crate::problem::{Code, Problem, Result, ensure};

pub const LIFETIME: SignedDuration = SignedDuration::from_mins(30);
const MAX_VALUE_BYTES: usize = 16 << 10;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "SecretHandle")]
pub struct Handle {
    pub id: String,
    /// Whose agent asked for it.
    pub subject: String,
    /// The server and the input that it is for.
    pub server: String,
    pub key: String,
    /// The registry's entry, and its own words on the input.
    pub entry: String,
    pub description: String,
    /// The package or the host that will get the secret.
    pub recipient: String,
    pub filled: bool,
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    handle: Handle,
    value: Option<String>,
}

/// A handle moves from the first to the second. Taking a ticket is atomic, so it does that once.
fn ticket(id: &str, filled: bool) -> String {
    format!("secret-handle:{}:{id}", if filled { "filled" } else { "open" })
}

fn gone() -> Problem {
    Code::NotFound.because("There is no such handle. It has expired, has been used, or is someone else's.")
}

impl Setup {
    pub(super) async fn put_handle(&self, handle: Handle, value: Option<String>) -> Result<()> {
        let id = ticket(&handle.id, handle.filled);
        Ok(self.core.store.add_ticket(&id, handle.expires_at, &Ticket { handle, value }).await?)
    }

    async fn find_handle(&self, id: &str, subject: Option<&str>) -> Result<Ticket> {
        if !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(gone());
        }
        let found: Option<Ticket> = match self.core.store.ticket(&ticket(id, false)).await? {
            None => self.core.store.ticket(&ticket(id, true)).await?,
            open => open,
        };
        found.filter(|found| subject.is_none_or(|subject| found.handle.subject == subject)).ok_or_else(gone)
    }

    pub async fn handle(&self, caller: &Caller, id: &str) -> Result<Handle> {
        caller.require_writer()?;
        Ok(self.find_handle(id, caller.listing_for(None)?).await?.handle)
    }

    /// For the person whose agent asked, or an admin.
    pub async fn fill_handle(&self, caller: &Caller, id: &str, value: SecretString) -> Result<Handle> {
        caller.require_person()?;
        let handle = Handle { filled: true, ..self.handle(caller, id).await? };
        let value = value.expose_secret().trim();
        let is_text = (1..=MAX_VALUE_BYTES).contains(&value.len()) && !value.contains('\0');
        ensure!(is_text, InvalidRequest, "A secret is text of 1 byte to {} KiB.", MAX_VALUE_BYTES >> 10);
        ensure!(!holds_token(value), InvalidRequest, "That is a token for mcplane, which no server may have.");
        let slot = self.core.audit.reserve().await?;
        let open = self.core.store.take_ticket::<Ticket>(&ticket(id, false)).await?;
        open.ok_or_else(|| Code::Conflict.because("This secret has been entered already. Have the agent ask anew."))?;
        self.put_handle(handle.clone(), Some(value.into())).await?;
        let mut entry = audit::entry(Event::Config, caller, "secret_entered");
        entry.server.clone_from(&handle.server);
        slot.fill(entry);
        Ok(handle)
    }

    /// One of the caller's own handles, with its value if it is filled in.
    pub(super) async fn peek_handle(&self, caller: &Caller, id: &str) -> Result<(Handle, Option<SecretString>)> {
        let Ticket { handle, value } = self.find_handle(id, Some(&caller.subject)).await?;
        Ok((handle, value.map(Into::into)))
    }

    pub(super) async fn spend_handle(&self, id: &str) -> Result<()> {
        self.core.store.take_ticket::<Ticket>(&ticket(id, true)).await?.map(drop).ok_or_else(gone)
    }
}
