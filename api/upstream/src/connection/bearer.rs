//! The token or key behind one connection. It is renewed once, however many requests need it.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use http::header::AUTHORIZATION;
use http::{HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use mcplane_crds::McpServerSpec;
use mcplane_mcp::transport::Credential;
use mcplane_mcp::{Failure, Redactor};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::token_suffixes::Tails;
use mcplane_plan::plan::Planned;

const RENEWAL_LEAD: SignedDuration = SignedDuration::from_secs(30);
/// Longer than discovery, a wait for another gateway and a refresh can take together.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long a failure answers for those who were waiting behind it.
const FAILURE_LIFE: Duration = Duration::from_millis(400);
/// A server that refuses every token must not cost a renewal for each request.
const REFUSAL_GAP: Duration = Duration::from_secs(10);
/// A long call can still echo a token that has been replaced.
const TOKENS_REDACTED: usize = 3;

/// It neither prints nor leaves the process, except sealed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Token {
    pub value: String,
    pub refresh: Option<String>,
    pub issued_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// A person typed it, and the server has not shown that it checks it. It could be any word, so it is not taken out
    /// of other users' results.
    pub is_unproven: bool,
}

impl Token {
    fn is_due(&self) -> bool {
        let lead = |expiry| RENEWAL_LEAD.min(self.issued_at.duration_until(expiry) / 2);
        self.expires_at.is_some_and(|expiry| Timestamp::now().duration_until(expiry) <= lead(expiry))
    }

    pub fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= Timestamp::now())
    }
}

/// Whose connection it is. The default stands for everyone.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct User {
    pub subject: String,
    /// Set where a caller's own token is exchanged, since another of the subject's may allow more.
    pub credential: String,
}

pub struct Wanted {
    pub planned: Arc<Planned>,
    pub subject: String,
    /// The caller's own token, where that is exchanged.
    pub assertion: Option<SecretString>,
    /// The token that needs replacing.
    pub stale: Option<String>,
}

/// Where tokens come from.
#[async_trait]
pub trait Tokens: Send + Sync {
    async fn token(&self, wanted: Wanted) -> Result<Token, Failure>;
}

pub(super) struct Bearer {
    planned: Arc<Planned>,
    subject: String,
    tokens: Arc<dyn Tokens>,
    tails: Option<Arc<Tails>>,
    assertion: Mutex<Option<SecretString>>,
    held: ArcSwapOption<Held>,
    renewals: Arc<tokio::sync::Mutex<Renewals>>,
}

struct Held {
    token: Token,
    header: (HeaderName, HeaderValue),
    /// For this token, and then for those before it.
    redactors: Vec<Redactor>,
}

#[derive(Default)]
struct Renewals {
    failed: Option<(Instant, Failure)>,
    refused: Option<Instant>,
}

/// Nothing, if the value cannot be sent.
pub(super) fn header_for(spec: &McpServerSpec, token: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, mut value): (_, HeaderValue) = match spec.user_key().and_then(|key| key.header.as_ref()) {
        Some(name) => (name.parse().ok()?, token.parse().ok()?),
        None => (AUTHORIZATION, format!("Bearer {token}").parse().ok()?),
    };
    value.set_sensitive(true);
    Some((name, value))
}

impl Bearer {
    pub fn new(planned: Arc<Planned>, subject: &str, tokens: Arc<dyn Tokens>, tails: Option<Arc<Tails>>) -> Arc<Self> {
        let (assertion, held, renewals) = Default::default();
        Arc::new(Self { planned, subject: subject.into(), tokens, tails, assertion, held, renewals })
    }

    /// Keeps the caller's newest token for the next exchange. Returns whether it is another than before.
    pub fn assert(&self, token: &SecretString) -> bool {
        let mut assertion = self.assertion.lock();
        let is_new = assertion.as_ref().is_none_or(|known| known.expose_secret() != token.expose_secret());
        if is_new {
            *assertion = Some(token.clone());
        }
        is_new
    }

    pub fn redactor(&self) -> Redactor {
        let others = self.tails.as_ref().map(|tails| tails.redactor()).unwrap_or_default();
        self.held.load().iter().flat_map(|held| &held.redactors).fold(others, |all, own| all.and(own))
    }

    async fn fetch(&self, before: Option<&Held>) -> Result<Arc<Held>, Failure> {
        let (stale, assertion) = (before.map(|held| held.token.value.clone()), self.assertion.lock().clone());
        let wanted = Wanted { planned: self.planned.clone(), subject: self.subject.clone(), assertion, stale };
        let token = self.tokens.token(wanted).await?;
        let header = header_for(&self.planned.server.spec, &token.value).ok_or(Failure::NoProvider)?;
        self.tails.iter().filter(|_| !token.is_unproven).for_each(|tails| tails.add(&token.value));
        let newest = Redactor::new([&token.value].into_iter().chain(&token.refresh));
        let earlier = before.into_iter().flat_map(|held| held.redactors.iter().cloned());
        let redactors = [newest].into_iter().chain(earlier).take(TOKENS_REDACTED).collect();
        let held = Arc::new(Held { token, header, redactors });
        self.held.store(Some(held.clone()));
        Ok(held)
    }

    /// Replaces `seen`, unless another request has meanwhile.
    async fn renew(
        &self,
        renewals: &mut Renewals,
        seen: Option<Arc<Held>>,
        is_refused: bool,
    ) -> Result<Arc<Held>, Failure> {
        if let Some(held) = self.held.load_full() {
            let is_newer = seen.as_ref().is_none_or(|seen| !Arc::ptr_eq(seen, &held));
            if is_newer || (is_refused && renewals.refused.is_some_and(|last| last.elapsed() < REFUSAL_GAP)) {
                return Ok(held);
            }
        }
        if let Some((_, failure)) = renewals.failed.filter(|(when, _)| when.elapsed() < FAILURE_LIFE) {
            return Err(failure);
        }
        let fetched = timeout(PATIENCE, self.fetch(seen.as_deref())).await.unwrap_or(Err(Failure::NoProvider));
        match &fetched {
            Ok(_) if is_refused => renewals.refused = Some(Instant::now()),
            Ok(_) => {}
            Err(failure) => renewals.failed = Some((Instant::now(), *failure)),
        }
        fetched
    }
}

/// A renewal is a task of its own. A refresh token may work only once, so its successor has to be stored even if the
/// request has gone, and others wait for it even if that request is not being polled.
#[async_trait]
impl Credential for Bearer {
    async fn header(self: Arc<Self>, refused: Option<&HeaderValue>) -> Result<(HeaderName, HeaderValue), Failure> {
        let seen = self.held.load_full();
        let is_refused = seen.as_ref().is_some_and(|held| refused == Some(&held.header.1));
        if let Some(held) = seen.clone().filter(|held| !is_refused && !held.token.has_expired()) {
            if held.token.is_due()
                && let Ok(mut renewals) = self.renewals.clone().try_lock_owned()
            {
                tokio::spawn(async move { self.renew(&mut renewals, seen, false).await.is_ok() });
            }
            return Ok(held.header.clone());
        }
        let renewal = tokio::spawn(async move { self.renew(&mut *self.renewals.lock().await, seen, is_refused).await });
        Ok(renewal.await.map_err(|_| Failure::NoProvider)??.header.clone())
    }
}
