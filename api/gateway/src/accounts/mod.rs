//! People's logins and keys at servers, and the other ways in which mcplane gets a token for one.
//!
//! Secrets stay sealed in the store until a connection needs them. Only who has an account is kept in memory.

mod authorize;
mod http;
mod manage;
mod provider;
mod tokens;

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use jsonwebtoken::dangerous::insecure_decode_claims;
use mcplane_crds::McpServer;
use mcplane_crds::server::{Flow, OAuth};
use mcplane_mcp::transport::Pool;
use mcplane_store::{Account, AuditEntry, Details, Event, Store};
use mcplane_upstream::connection::{Link, Token, User};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, broadcast};

pub use self::authorize::{Arrival, CALLBACK_PATH, CLIENT_PATH, client_document};
pub use self::manage::{AccountKind, AccountView};
use crate::gateway::Gateway;
use crate::identity::{Auth, Caller};
use crate::problem::{Code, Extra, LoginLink, Problem, Result};

/// By the server's identity, and then by subject.
type Index = HashMap<String, HashMap<String, Account>>;

pub struct Accounts {
    store: Arc<Store>,
    pool: Arc<Pool>,
    index: ArcSwap<Index>,
    reading: Mutex<()>,
    /// The server and the subject of each login that its provider has ended.
    lapsed: broadcast::Sender<(String, String)>,
}

/// What is sealed of an account.
#[derive(Serialize, Deserialize)]
struct Secrets {
    token: Token,
    /// Absent for a key.
    client: Option<Registration>,
}

/// Who mcplane is to a provider.
#[derive(Clone, Serialize, Deserialize)]
struct Registration {
    /// The only provider that may be sent the refresh token.
    issuer: Option<String>,
    id: String,
    /// One that registering gave. The spec's own is not copied here, so that it can be rotated.
    secret: Option<String>,
    redirect_uri: String,
}

impl Accounts {
    pub async fn load(store: Arc<Store>) -> mcplane_store::Result<Arc<Self>> {
        let index = ArcSwap::from_pointee(read_index(&store).await?);
        Ok(Arc::new(Self {
            store,
            pool: Arc::default(),
            index,
            reading: Mutex::default(),
            lapsed: broadcast::Sender::new(1024),
        }))
    }

    fn find(&self, identity: &str, subject: &str) -> Option<Account> {
        self.index.load().get(identity)?.get(subject).cloned()
    }
}

async fn read_index(store: &Store) -> mcplane_store::Result<Index> {
    let mut index = Index::new();
    for account in store.accounts().await? {
        index.entry(account.identity.clone()).or_default().insert(account.subject.clone(), account);
    }
    Ok(index)
}

/// Whose account a person uses at the server: their own, or the one with no subject that everyone shares.
fn holder<'a>(server: &McpServer, subject: &'a str) -> &'a str {
    if server.spec.is_personal() { subject } else { "" }
}

/// Whoever writes a spec chooses its issuer, so a token is only ever handed back to the provider that made it.
fn is_from(issuer: Option<&str>, token: &SecretString) -> bool {
    #[derive(Deserialize)]
    struct Origin {
        iss: String,
    }
    insecure_decode_claims::<Origin>(token.expose_secret()).is_ok_and(|origin| Some(&*origin.iss) == issuer)
}

impl Gateway {
    /// The caller's own link, where the server has one for each user and the caller can have one. Otherwise this one.
    pub fn own_link(&self, caller: &Caller, link: Arc<Link>) -> Arc<Link> {
        let spec = &link.server().spec;
        let user = |credential: &str| User { subject: caller.subject.clone(), credential: credential.into() };
        match spec.oauth() {
            _ if !spec.is_personal() => link,
            Some(OAuth { flow: Flow::TokenExchange, issuer, .. }) => {
                match caller.jwt.as_ref().filter(|token| is_from(issuer.as_deref(), token)) {
                    Some(token) => link.for_user(user(&caller.credential), Some(token)),
                    None => link,
                }
            }
            _ if self.accounts.find(&link.identity, &caller.subject).is_some() => link.for_user(user(""), None),
            _ => link,
        }
    }

    /// Reads who has an account, and ends the connections that were made under one which has changed.
    pub async fn reload_accounts(&self) -> Result<()> {
        let _one_at_a_time = self.accounts.reading.lock().await;
        let new = Arc::new(read_index(&self.store).await?);
        let old = self.accounts.index.swap(new.clone());
        for (name, link) in &self.connections.snapshot().links {
            let [old, new] = [&old, &new].map(|index| index.get(&link.identity));
            let differs =
                |subject: &&String| old.and_then(|old| old.get(*subject)) != new.and_then(|new| new.get(*subject));
            let subjects = old.into_iter().chain(new).flat_map(HashMap::keys).filter(differs);
            for subject in std::collections::BTreeSet::from_iter(subjects) {
                self.connections.login_changed(name, subject);
            }
        }
        Ok(())
    }

    /// Runs until it is dropped.
    pub async fn follow_lapsed_accounts(&self) {
        let mut lapsed = self.accounts.lapsed.subscribe();
        loop {
            if let Ok((server, subject)) = lapsed.recv().await
                && let Ok(slot) = self.audit.reserve().await
            {
                let details = Details { reason: "account_lapsed".into(), ..Details::default() };
                let entry = AuditEntry {
                    time: Timestamp::now(),
                    event: Event::Config,
                    server,
                    subject,
                    details,
                    ..Default::default()
                };
                slot.fill(entry.into());
            }
            // The cause has been logged, and the connection asks for a login all the same.
            let _ = self.reload_accounts().await;
        }
    }

    /// Gives a refusal for want of a login the link to log in at. It is worded for a model, so it names no command.
    pub fn with_login_link(&self, problem: Problem, auth: &Auth, server: &str) -> Problem {
        let planned = self.planned(server).ok().filter(|planned| planned.server.spec.takes_login());
        let Some(planned) = planned.filter(|_| problem.code == Code::LoginRequired) else {
            return problem;
        };
        let (url, spec) = (self.site.account_url(auth.host.as_ref(), server), &planned.server.spec);
        let what = match spec.is_personal() {
            true if spec.user_key().is_some() => "the user has to enter their key for",
            true => "the user has to log in to",
            false => "an admin has to log in to",
        };
        let holder = holder(&planned.server, &auth.caller.subject);
        let is_refused = self.accounts.find(&planned.server.identity(), holder).is_some();
        let again = if is_refused { " again, since what is stored is no longer accepted" } else { "" };
        let detail = format!(
            "The call did not run: {what} the MCP server \"{server}\"{again}. Show the user this link: {url} \
             When that is done, list the tools and try again."
        );
        Code::LoginRequired.because(detail).with(Extra::Login(LoginLink { server: server.into(), url }))
    }
}
