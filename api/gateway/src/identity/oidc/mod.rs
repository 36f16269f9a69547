//! OpenID Connect providers: their access tokens stand for agents, and their login pages for people.

mod claims;
mod issuer;
mod login;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use jiff::Timestamp;
use jsonwebtoken::dangerous::insecure_decode_claims;
use mcplane_crds::McpInstanceSpec;
use mcplane_crds::instance::IdentityProvider;
use mcplane_mcp::transport::Pool;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};

use self::claims::Claims;
use self::issuer::{Issuer, Published};
pub use self::login::{Attempt, client_request};
use super::{Verified, Verifier};
use crate::problem::Result;

const MAX_REMEMBERED: usize = 10_000;

pub struct Providers {
    pool: Arc<Pool>,
    issuers: Mutex<HashMap<String, Arc<Issuer>>>,
    /// By the token's hash. Only good tokens are kept, so bad ones cannot push them out.
    remembered: Cache<[u8; 32], Arc<Remembered>>,
}

/// A verdict, with all that it rests on.
struct Remembered {
    verified: Arc<Verified>,
    expiry: i64,
    providers: Vec<IdentityProvider>,
    keys: Weak<Published>,
}

impl Remembered {
    fn holds(&self, instance: &McpInstanceSpec) -> bool {
        Timestamp::now().as_second() < self.expiry
            && self.providers == instance.identity_providers
            && self.keys.upgrade().is_some_and(|keys| keys.is_fresh())
    }
}

impl Default for Providers {
    fn default() -> Self {
        Self { pool: Arc::default(), issuers: Mutex::default(), remembered: Cache::new(MAX_REMEMBERED) }
    }
}

impl Providers {
    fn issuer(&self, provider: &IdentityProvider, instance: &McpInstanceSpec) -> Arc<Issuer> {
        let mut issuers = self.issuers.lock();
        issuers.retain(|url, _| instance.identity_providers.iter().any(|listed| listed.issuer == *url));
        let new = || Arc::new(Issuer::new(provider.issuer.clone(), self.pool.clone()));
        issuers.entry(provider.issuer.clone()).or_insert_with(new).clone()
    }

    async fn verify_afresh(&self, token: &str, instance: &McpInstanceSpec) -> Result<Option<Remembered>> {
        // Unverified claims only choose whose keys and rules apply.
        let Ok(claimed) = insecure_decode_claims::<Claims>(token) else { return Ok(None) };
        let candidates =
            instance.identity_providers.iter().filter(|listed| claimed.text("iss") == Some(&listed.issuer));
        let Some(provider) = candidates.min_by_key(|listed| !claimed.list("aud").any(|aud| aud == listed.audience))
        else {
            return Ok(None);
        };
        let (claims, keys) = self.issuer(provider, instance).verify(token, &provider.audience, instance).await?;
        Ok(Some(Remembered {
            verified: claims.identify(provider, instance)?.into(),
            expiry: claims.expiry(),
            providers: instance.identity_providers.clone(),
            keys: Arc::downgrade(&keys),
        }))
    }
}

#[async_trait]
impl Verifier for Providers {
    async fn verify(&self, token: &str, instance: &McpInstanceSpec) -> Result<Option<Arc<Verified>>> {
        let hash = Sha256::digest(token).into();
        if let Some(remembered) = self.remembered.get(&hash).filter(|remembered| remembered.holds(instance)) {
            return Ok(Some(remembered.verified.clone()));
        }
        let Some(remembered) = Box::pin(self.verify_afresh(token, instance)).await? else { return Ok(None) };
        let verified = remembered.verified.clone();
        self.remembered.insert(hash, remembered.into());
        Ok(Some(verified))
    }
}
