//! What one issuer publishes: its endpoints and its keys. Nothing is fetched until someone needs it.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use http::{Method, StatusCode};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header, Validation, decode, decode_header};
use mcplane_crds::McpInstanceSpec;
use mcplane_mcp::Failure;
use mcplane_mcp::egress::Egress;
use mcplane_mcp::transport::{Pool, body, classify};
use reqwest::RequestBuilder;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use super::claims::Claims;
use crate::problem::{Code, Problem, Result};

/// After this the keys are fetched again, while requests go on with those at hand.
const FRESH_FOR: Duration = Duration::from_mins(5);
/// After this they are not used, so a withdrawn key ends even if the provider cannot be reached.
const USABLE_FOR: Duration = Duration::from_hours(1);
/// Anyone can cause a fetch by making up a key id, so there is a pause between two.
const FETCH_PAUSE: Duration = Duration::from_secs(5);
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// How far the provider's clock may differ from ours, in seconds.
const CLOCK_SKEW: u64 = 30;

pub struct Issuer {
    url: String,
    pool: Arc<Pool>,
    published: ArcSwapOption<Published>,
    /// When the last fetch ended, and how. Held during a fetch.
    last_fetch: Mutex<Option<(Instant, Result<(), String>)>>,
}

#[derive(Deserialize)]
pub struct Discovery {
    issuer: String,
    jwks_uri: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub userinfo_endpoint: Option<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

pub struct Published {
    pub discovery: Discovery,
    keys: Vec<(Option<String>, DecodingKey)>,
    since: Instant,
}

impl Published {
    pub fn is_fresh(&self) -> bool {
        self.since.elapsed() < FRESH_FOR
    }

    /// Nothing if none of the keys made the signature.
    fn check(&self, token: &str, header: &Header, rules: &Validation) -> Option<Result<Claims>> {
        let keys = self.keys.iter().filter(|(id, _)| header.kid.is_none() || *id == header.kid);
        keys.filter(|(_, key)| key.family() == header.alg.family()).find_map(|(_, key)| {
            let cause = match decode(token, key, rules).map_err(|error| error.into_kind()) {
                Ok(decoded) => return Some(Ok(decoded.claims)),
                Err(ErrorKind::ExpiredSignature) => "The token has expired.".into(),
                Err(ErrorKind::ImmatureSignature) => "The token is not valid yet.".into(),
                Err(ErrorKind::InvalidAudience) => "The token is meant for another audience.".into(),
                Err(ErrorKind::InvalidIssuer) => "The token is from another issuer.".into(),
                Err(ErrorKind::MissingRequiredClaim(claim) | ErrorKind::InvalidClaimFormat(claim)) => {
                    format!("The token has no valid claim {claim}.")
                }
                Err(_) => return None,
            };
            Some(Err(Code::Unauthenticated.because(cause)))
        })
    }
}

impl Issuer {
    pub fn new(url: String, pool: Arc<Pool>) -> Self {
        Self { url, pool, published: ArcSwapOption::default(), last_fetch: Mutex::default() }
    }

    /// Checks the signature, the issuer, the audience and the times. Also returns the keys that vouched for it.
    pub async fn verify(
        self: &Arc<Self>,
        token: &str,
        audience: &str,
        instance: &McpInstanceSpec,
    ) -> Result<(Claims, Arc<Published>)> {
        // With a shared secret, whoever can check a token can make one.
        let is_usable = |header: &Header| header.alg.family() != AlgorithmFamily::Hmac && header.crit.is_none();
        let header = decode_header(token).ok().filter(is_usable).ok_or_else(|| {
            Code::Unauthenticated.because("The token must be signed with RSA, ECDSA or EdDSA, with no extension.")
        })?;
        let mut rules = Validation::new(header.alg);
        (rules.leeway, rules.validate_nbf) = (CLOCK_SKEW, true);
        rules.set_issuer(&[&self.url]);
        rules.set_audience(&[audience]);
        rules.set_required_spec_claims(&["iss", "aud", "exp"]);

        let known = self.published(instance).await?;
        if let Some(claims) = known.check(token, &header, &rules) {
            return Ok((claims?, known));
        }
        let latest = self.refresh(instance).await?;
        let claims = (!Arc::ptr_eq(&known, &latest)).then(|| latest.check(token, &header, &rules)).flatten();
        let forged = || Code::Unauthenticated.because("The token was not signed with any key of its issuer.");
        Ok((claims.ok_or_else(forged)??, latest))
    }

    pub async fn published(self: &Arc<Self>, instance: &McpInstanceSpec) -> Result<Arc<Published>> {
        let Some(known) = self.published.load_full().filter(|known| known.since.elapsed() < USABLE_FOR) else {
            return self.refresh(instance).await;
        };
        if !known.is_fresh() && self.last_fetch.try_lock().is_ok_and(|last| is_due(&last)) {
            tokio::spawn(self.clone().fetch_if_due(instance.private_destinations.clone()));
        }
        Ok(known)
    }

    async fn refresh(self: &Arc<Self>, instance: &McpInstanceSpec) -> Result<Arc<Published>> {
        // On a task of its own, so that a caller who hangs up does not spoil it for those who wait.
        let fetched = tokio::spawn(self.clone().fetch_if_due(instance.private_destinations.clone())).await;
        fetched.unwrap_or_else(|_| Err("the fetch broke off".into())).map_err(|cause| self.unusable(&cause))?;
        Ok(self.published.load_full().expect("a fetch has succeeded"))
    }

    pub fn unusable(&self, cause: &str) -> Problem {
        Code::Unavailable.because(format!("The identity provider {} cannot be used: {cause}.", self.url))
    }

    async fn fetch_if_due(self: Arc<Self>, private: Vec<String>) -> Result<(), String> {
        let mut last = self.last_fetch.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|_| !is_due(&last)) {
            return outcome.clone();
        }
        let outcome = self.fetch(&private).await.map(|published| self.published.store(Some(published.into())));
        if let Err(cause) = &outcome {
            tracing::warn!("{}", self.unusable(cause));
        }
        *last = Some((Instant::now(), outcome.clone()));
        outcome
    }

    async fn fetch(&self, private: &[String]) -> Result<Published, String> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<Value>,
        }
        let location = format!("{}/.well-known/openid-configuration", self.url.trim_end_matches('/'));
        let discovery: Discovery =
            read("its discovery document", self.request(Method::GET, &location, private)?).await?;
        if discovery.issuer != self.url {
            return Err("its discovery document names another issuer. The two must be spelled alike".into());
        }
        let KeySet { keys } = read("its keys", self.request(Method::GET, &discovery.jwks_uri, private)?).await?;
        // A key of a kind that is unknown here does not spoil the others.
        let keys = keys.into_iter().filter_map(|key| {
            let key: Jwk = serde_json::from_value(key).ok()?;
            let signs = key.common.public_key_use.as_ref().is_none_or(|usage| *usage == PublicKeyUse::Signature);
            Some((key.common.key_id.clone(), DecodingKey::from_jwk(&key).ok().filter(|_| signs)?))
        });
        Ok(Published { discovery, keys: keys.collect(), since: Instant::now() })
    }

    /// An endpoint that the provider names, with the addresses that it may have.
    pub fn endpoint(&self, location: &str, private: &[String]) -> Result<(Url, Egress), String> {
        let url = Url::parse(location).map_err(|_| "it names an endpoint that is not a URL")?;
        // An admin chose the issuer's address. Any other is only the provider's word.
        match Url::parse(&self.url).is_ok_and(|issuer| issuer.origin() == url.origin()) {
            true => Ok((url, Egress::Open)),
            false if url.scheme() == "https" => Ok((url, Egress::PublicAnd(private.to_vec()))),
            false => Err("it names an endpoint elsewhere that is not https".into()),
        }
    }

    pub fn request(&self, method: Method, location: &str, private: &[String]) -> Result<RequestBuilder, String> {
        let (url, egress) = self.endpoint(location, private)?;
        let client = self.pool.client(&url, &egress, false).map_err(|failure| failure.to_string())?;
        Ok(client.request(method, url).header("accept", "application/json").timeout(FETCH_TIMEOUT))
    }
}

fn is_due(last_fetch: &Option<(Instant, Result<(), String>)>) -> bool {
    last_fetch.as_ref().is_none_or(|(ended, _)| ended.elapsed() >= FETCH_PAUSE)
}

/// The error names `what` and a class of failure, never the provider's own words.
pub async fn read<T: DeserializeOwned>(what: &str, request: RequestBuilder) -> Result<T, String> {
    let text = async {
        let response = request.send().await.map_err(|error| classify(&error))?;
        match response.status() {
            StatusCode::OK => body(response).await,
            status => Err(Failure::Status(status.as_u16())),
        }
    };
    let text = text.await.map_err(|failure| format!("{what} could not be fetched, because {failure}"))?;
    serde_json::from_str(&text).map_err(|_| format!("{what} came in a form that is not valid"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_cannot_send_us_to_a_private_address_other_than_its_own() {
        let issuer = Issuer::new("https://10.0.0.1/realm".into(), Arc::default());
        let permits = |location, private: &[String]| {
            issuer.endpoint(location, private).is_ok_and(|(url, egress)| egress.permits_url(&url))
        };
        assert!(permits("https://10.0.0.1/keys", &[]) && permits("https://203.0.113.7/keys", &[]));
        assert!(permits("https://10.0.0.2/keys", &["10.0.0.0/8".into()]));
        for location in ["https://10.0.0.2/", "https://169.254.169.254/", "http://203.0.113.7/", "javascript:x", "keys"]
        {
            assert!(!permits(location, &[]), "{location}");
        }
    }
}
