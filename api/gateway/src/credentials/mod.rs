//! People's logins and keys at servers, and the other ways in which mcplane gets a token for one.
//!
//! Secrets stay sealed in the store until a connection needs them. Only who has an account is kept in memory.

mod http;
pub mod provider;
mod tokens;

use std::collections::HashMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use jiff::Timestamp;
use mcplane_crds::McpServer;
use mcplane_decision::audit::{AuditEntry, Details, Event};
use mcplane_mcp::transport::Pool;
use mcplane_store::{Account, Store};
use mcplane_upstream::connection::{Connections, Token};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, broadcast};

use crate::core::Core;
use crate::problem::Result;

/// By the server's identity, and then by subject.
type Index = HashMap<String, HashMap<String, Account>>;

pub struct Credentials {
    store: Arc<Store>,
    pub pool: Arc<Pool>,
    pub index: ArcSwap<Index>,
    reading: Mutex<()>,
    /// The server and the subject of each login that its provider has ended.
    lapsed: broadcast::Sender<(String, String)>,
}

/// What is sealed of an account.
#[derive(Serialize, Deserialize)]
pub struct Secrets {
    pub token: Token,
    /// Absent for a key.
    pub client: Option<Registration>,
}

/// Who mcplane is to a provider.
#[derive(Clone, Serialize, Deserialize)]
pub struct Registration {
    /// The only provider that may be sent the refresh token.
    pub issuer: Option<String>,
    pub id: String,
    /// One that registering gave. The spec's own is not copied here, so that it can be rotated.
    pub secret: Option<String>,
    pub redirect_uri: String,
}

impl Credentials {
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

    pub fn find(&self, identity: &str, subject: &str) -> Option<Account> {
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
pub fn holder<'a>(server: &McpServer, subject: &'a str) -> &'a str {
    if server.spec.is_personal() { subject } else { "" }
}

impl Credentials {
    /// Reads who has an account, and ends the connections that were made under one which has changed.
    pub async fn reload(&self, connections: &Connections) -> Result<()> {
        let _one_at_a_time = self.reading.lock().await;
        let new = Arc::new(read_index(&self.store).await?);
        let old = self.index.swap(new.clone());
        for (name, link) in &connections.snapshot().links {
            let [old, new] = [&old, &new].map(|index| index.get(&link.identity));
            let differs =
                |subject: &&String| old.and_then(|old| old.get(*subject)) != new.and_then(|new| new.get(*subject));
            let subjects = old.into_iter().chain(new).flat_map(HashMap::keys).filter(differs);
            for subject in std::collections::BTreeSet::from_iter(subjects) {
                connections.login_changed(name, subject);
            }
        }
        Ok(())
    }

    /// Runs until it is dropped.
    pub async fn follow_lapsed(&self, core: &Core) {
        let mut lapsed = self.lapsed.subscribe();
        loop {
            if let Ok((server, subject)) = lapsed.recv().await
                && let Ok(slot) = core.audit.reserve().await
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
                slot.fill(entry);
            }
            // The cause has been logged, and the connection asks for a login all the same.
            let _ = self.reload(&core.connections).await;
        }
    }
}
