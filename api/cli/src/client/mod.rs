//! Requests to the REST API.

mod target;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
pub use mcplane_gateway::problem::Code;
use mcplane_mcp::transport::is_loopback;
use reqwest::{Method, RequestBuilder, Response, redirect};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};

pub use self::target::{InstanceOptions, Target};
use crate::output::Json;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
/// Each keeps the buffer that its largest response needed.
const MAX_IDLE_CONNECTIONS: usize = 8;
const FALLBACK_HINT: &str = "Away from a terminal, mcplane uses the local agent's token. A person can run this at a \
    terminal, or give their own token in MCPLANE_TOKEN or --token.";

pub struct Client {
    http: reqwest::Client,
    pub target: Target,
}

/// A problem document that the API answered with.
#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct ApiError {
    code: String,
    detail: String,
    pub document: Json,
}

/// The instance could not be reached, or its answer broke off.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TransportError(String);

#[must_use]
pub struct Request<'a> {
    client: &'a Client,
    builder: Result<RequestBuilder>,
    timeout: Option<Duration>,
}

/// Whether the API refused with one of these codes.
pub fn has_code(error: &anyhow::Error, codes: &[Code]) -> bool {
    error.downcast_ref::<ApiError>().is_some_and(|error| codes.iter().any(|code| error.code == <&str>::from(code)))
}

impl Client {
    pub fn new(target: Target) -> Result<Self> {
        let mut builder = reqwest::Client::builder()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
        if target.is_local || is_loopback(&target.url) {
            builder = builder.no_proxy();
        }
        if target.is_local {
            // An instance on 0.0.0.0 announces `localhost`, and the same port of ::1 may be another program's.
            builder = builder.resolve("localhost", SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
        }
        if target.url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        Ok(Self { http: builder.build().context("cannot set up an HTTP client")?, target })
    }

    /// `path` is the segments after `/v1`. Each is escaped, so a name cannot reach another route.
    fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        self.request_at(method, &[&["v1"], path].concat())
    }

    /// A request to a route that is not under `/v1`.
    pub fn request_at(&self, method: Method, path: &[&str]) -> Request<'_> {
        let mut url = self.target.url.clone();
        url.path_segments_mut().expect("an http URL has a path").pop_if_empty().extend(path);
        let unusable = path.iter().find(|name| matches!(**name, "" | "." | "..") || name.contains(char::is_control));
        let builder = match unusable {
            Some(name) => Err(anyhow!("{name:?} is not a usable name")),
            None => Ok(self.http.request(method, url).bearer_auth(self.target.token.expose_secret())),
        };
        Request { client: self, builder, timeout: Some(REPLY_TIMEOUT) }
    }

    pub fn get(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::POST, path)
    }

    pub fn put(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::PUT, path)
    }

    pub fn delete(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::DELETE, path)
    }

    pub async fn server(&self, name: &str) -> Result<Json> {
        self.get(&["servers", name]).send().await
    }

    /// The name by which the instance knows a manifest's resource. One with no namespace is in the instance's own.
    pub async fn name_of(&self, namespace: Option<&str>, name: &str) -> Result<String> {
        let Some(namespace) = namespace else { return Ok(name.into()) };
        let instance = self.get(&["instance"]).send().await?.value();
        // A laptop has no namespace, and ignores that of a manifest.
        let home = instance["namespace"].as_str().unwrap_or(namespace);
        Ok(mcplane_crds::QualifiedName { namespace, name }.written_in(home))
    }

    pub async fn logs(&self, server: &str) -> Result<Vec<String>> {
        self.get(&["servers", server, "logs"]).all().await?.iter().map(Json::parse).collect()
    }

    pub async fn tools(&self, server: Option<&str>) -> Result<Vec<Json>> {
        self.get(&["tools"]).query(&[("server", server), ("limit", Some("1000"))]).all().await
    }

    fn transport_error(&self, error: reqwest::Error) -> anyhow::Error {
        let what = if error.is_connect() { "cannot reach" } else { "no whole answer came from" };
        let error = anyhow::Error::from(error.without_url());
        TransportError(format!("{what} {}: {}", self.target.url, error.root_cause())).into()
    }

    pub async fn error_from(&self, response: Response) -> anyhow::Error {
        let status = response.status();
        let document = response.json::<Json>().await.unwrap_or_else(|_| Json::of(&()));
        let text = |key| document.fields().text(key).map(String::from);
        let (Some(code), Some(mut detail)) = (text("code"), text("detail")) else {
            return anyhow!("{} answered {status}, and not as mcplane does; check the URL", self.target.url);
        };
        if self.target.is_fallback && code == <&str>::from(Code::Forbidden) {
            detail = format!("{detail}\n{FALLBACK_HINT}");
        }
        ApiError { code, detail, document }.into()
    }
}

impl Request<'_> {
    pub fn with(self, change: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self { builder: self.builder.map(change), ..self }
    }

    /// Pairs or fields whose value is `None` are left out.
    pub fn query(self, query: &impl Serialize) -> Self {
        self.with(|builder| builder.query(query))
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        self.with(|builder| builder.json(body))
    }

    /// For a request that waits on an MCP server. The instance bounds that wait by the server's own timeouts.
    pub fn without_timeout(self) -> Self {
        Self { timeout: None, ..self }
    }

    /// The response, whatever its status.
    pub async fn send_unchecked(self) -> Result<Response> {
        let mut builder = self.builder?;
        if let Some(timeout) = self.timeout {
            builder = builder.timeout(timeout);
        }
        builder.send().await.map_err(|error| self.client.transport_error(error))
    }

    /// A successful response, with its body unread.
    pub async fn open(self) -> Result<Response> {
        let client = self.client;
        let response = self.send_unchecked().await?;
        if response.status().is_success() { Ok(response) } else { Err(client.error_from(response).await) }
    }

    /// A reply with no body is null.
    pub async fn send(self) -> Result<Json> {
        let client = self.client;
        let response = self.open().await?;
        if response.status() == http::StatusCode::NO_CONTENT {
            return Ok(Json::of(&()));
        }
        let body = response.bytes().await.map_err(|error| client.transport_error(error))?;
        serde_json::from_slice(&body)
            .map_err(|_| anyhow!("{} did not answer with JSON, as mcplane does; check the URL", client.target.url))
    }

    /// The items of every page.
    pub async fn all(self) -> Result<Vec<Json>> {
        self.first(usize::MAX).await
    }

    /// The first items of a list, from as many pages as that takes.
    pub async fn first(self, count: usize) -> Result<Vec<Json>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            items: Vec<Json>,
            next_cursor: Option<String>,
        }

        let Self { client, builder, timeout } = self;
        let builder = builder?;
        let mut items = Vec::new();
        let mut cursor = None;
        while items.len() < count {
            let request = Request { client, builder: builder.try_clone().context("the query is not valid"), timeout };
            let page: Page = request.query(&[("cursor", &cursor)]).send().await?.parse()?;
            items.extend(page.items);
            match page.next_cursor {
                None => break,
                next if next == cursor => bail!("the list at {} does not advance", client.target.url),
                next => cursor = next,
            }
        }
        items.truncate(count);
        Ok(items)
    }
}
