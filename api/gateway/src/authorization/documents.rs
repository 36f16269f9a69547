//! Client ID metadata documents: a client whose id is the URL at which it describes itself.
//!
//! Anybody can name such a URL, so each fetch is bounded and held to the egress rules.

use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, CACHE_CONTROL};
use http::{HeaderMap, StatusCode};
use mcplane_mcp::Failure;
use mcplane_mcp::egress::Egress;
use mcplane_mcp::transport::{Pool, classify, has_proxy};
use quick_cache::sync::Cache;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use url::Url;

use super::client::{Client, ClientMetadata, MAX_URI_BYTES};
use crate::problem::{Code, Result, bail, ensure};

const MAX_BYTES: usize = 16 << 10;
const MAX_FETCHES: usize = 16;
const MAX_CACHED: usize = 256;
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const DEFAULT_LIFE: Duration = Duration::from_mins(5);
const MAX_LIFE: Duration = Duration::from_hours(1);

pub struct Documents {
    pool: Pool,
    fetches: Semaphore,
    /// Each with the time at which it has to be fetched again.
    cache: Cache<String, (Arc<Client>, Instant)>,
}

#[derive(Deserialize)]
struct Document {
    client_id: String,
    token_endpoint_auth_method: Option<String>,
    #[serde(default)]
    token_endpoint_auth_methods_supported: Vec<String>,
    #[serde(flatten)]
    metadata: ClientMetadata,
}

impl Default for Documents {
    fn default() -> Self {
        Self { pool: Pool::default(), fetches: Semaphore::new(MAX_FETCHES), cache: Cache::new(MAX_CACHED) }
    }
}

impl Documents {
    pub async fn client(&self, id: &str, private_destinations: &[String]) -> Result<Arc<Client>> {
        let Some(url) = document_url(id) else {
            bail!(InvalidRequest, "A client's id must be an https URL with a path, and no fragment or credentials.")
        };
        if let Some((client, _)) = self.cache.get(id).filter(|(_, until)| Instant::now() < *until) {
            return Ok(client);
        }
        let busy = |_| Code::TooManyRequests.because("Too many clients are logging in at once. Try again.");
        let _permit = self.fetches.try_acquire().map_err(busy)?;
        let host = url.authority().to_owned();
        // The cause would tell anybody which names and ports exist on the private network, so only the log has it.
        let (body, life) = self.fetch(url, private_destinations).await.map_err(|failure| {
            tracing::info!("a client's metadata document at {host} could not be fetched, because {failure}");
            Code::InvalidRequest.because(format!(
                "The client's metadata document at {host} could not be fetched. mcplane's log says why."
            ))
        })?;
        let client = Arc::new(Client { publisher: Some(host), ..read_document(id, &body)? });
        self.cache.insert(id.into(), (client.clone(), Instant::now() + life));
        Ok(client)
    }

    /// Returns the body, and how long it may be kept.
    async fn fetch(&self, url: Url, private_destinations: &[String]) -> anyhow::Result<(Vec<u8>, Duration)> {
        // A proxy resolves names where the rules cannot be checked, so only a name that an admin has listed goes there.
        let is_listed =
            url.domain().is_some_and(|name| private_destinations.iter().any(|own| own.eq_ignore_ascii_case(name)));
        let egress =
            if is_listed && has_proxy(&url) { Egress::Open } else { Egress::PublicAnd(private_destinations.to_vec()) };
        let request = self.pool.client(&url, &egress, false)?.get(url.clone()).header(ACCEPT, "application/json");
        let mut response = request.timeout(FETCH_TIMEOUT).send().await.map_err(|error| classify(&error))?;
        anyhow::ensure!(*response.url() == url, "it has been redirected");
        anyhow::ensure!(response.status() == StatusCode::OK, Failure::Status(response.status().as_u16()));
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|_| Failure::Interrupted)? {
            anyhow::ensure!(body.len() + chunk.len() <= MAX_BYTES, "it has more than {MAX_BYTES} bytes");
            body.extend_from_slice(&chunk);
        }
        Ok((body, life(response.headers())))
    }
}

/// An id that parsing would change is refused, so that what is shown is what was fetched.
pub fn document_url(id: &str) -> Option<Url> {
    let url = Url::parse(id).ok().filter(|url| url.as_str() == id && id.len() <= MAX_URI_BYTES)?;
    let has_extras = url.fragment().is_some() || !url.username().is_empty() || url.password().is_some();
    (url.scheme() == "https" && url.path() != "/" && !has_extras).then_some(url)
}

pub fn read_document(id: &str, body: &[u8]) -> Result<Client> {
    let Ok(document) = serde_json::from_slice::<Document>(body) else {
        bail!(InvalidRequest, "The client's metadata document is not valid.")
    };
    ensure!(document.client_id == id, InvalidRequest, "The client's metadata document has another client_id.");
    let can_be_public = document.token_endpoint_auth_method.as_deref().is_none_or(|method| method == "none")
        || document.token_endpoint_auth_methods_supported.iter().any(|method| method == "none");
    ensure!(can_be_public, InvalidRequest, "The client wants to authenticate, and mcplane takes only public clients.");
    Ok(Client::new(document.client_id, document.metadata))
}

fn life(headers: &HeaderMap) -> Duration {
    let directives = headers.get_all(CACHE_CONTROL).iter().filter_map(|value| value.to_str().ok());
    let lives = directives.flat_map(|value| value.split(',')).filter_map(|directive| match directive.trim() {
        "no-store" | "no-cache" => Some(Duration::ZERO),
        other => other.strip_prefix("max-age=")?.parse().ok().map(Duration::from_secs),
    });
    lives.min().unwrap_or(DEFAULT_LIFE).min(MAX_LIFE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_a_plain_https_url_with_a_path() {
        assert!(document_url("https://a.example/client.json").is_some());
        let others = "http://a.example/c https://a.example https://a.example/ https://a.example/c#d \
            https://b@a.example/c https://a.example/b/../c";
        for id in others.split_whitespace() {
            assert!(document_url(id).is_none(), "{id}");
        }
    }

    #[test]
    fn a_document_is_kept_as_long_as_it_says_and_at_most_an_hour() {
        for (header, seconds) in [("public", 300), ("public, max-age=60", 60), ("max-age=99999", 3600), ("no-store", 0)]
        {
            let headers = HeaderMap::from_iter([(CACHE_CONTROL, header.parse().unwrap())]);
            assert_eq!(life(&headers).as_secs(), seconds, "{header}");
        }
    }
}
