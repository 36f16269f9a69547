//! The way to the gateway. It follows a restart, a new token and the end of a session.

use std::sync::Arc;

use anyhow::{Context, Result};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode};
use mcplane_mcp::headers;
use parking_lot::Mutex;
use reqwest::Response;

use super::{Arguments, local};
use crate::cli::client::Client;
use crate::cli::target::Whereabouts;
use crate::pipeline::CONVERSATION_HEADER;
use crate::signer::random_id;

pub struct Uplink {
    arguments: Arguments,
    whereabouts: Whereabouts,
    conversation: String,
    client: Mutex<Option<(String, Arc<Client>)>>,
    /// A legacy client's `initialize`, and the headers of the session that it began.
    session: Mutex<Option<(String, HeaderMap)>>,
}

impl Uplink {
    /// Fails at once where nothing could work, since that is the error which a client shows.
    pub async fn open(arguments: Arguments, whereabouts: Whereabouts) -> Result<Self> {
        let conversation = format!("connect-{}", random_id());
        let uplink = Self { arguments, whereabouts, conversation, client: Mutex::default(), session: Mutex::default() };
        local::ensure_running(&uplink.whereabouts).await?;
        uplink.client()?;
        Ok(uplink)
    }

    /// Looked up for each request, so that no token goes to a port which the local instance has given up.
    fn client(&self) -> Result<Arc<Client>> {
        let target = self.whereabouts.for_agent(self.arguments.token_file.as_deref())?;
        let key = mcplane_crds::digest(&(target.url.as_str(), secrecy::ExposeSecret::expose_secret(&target.token)));
        let mut cached = self.client.lock();
        if let Some((_, client)) = cached.as_ref().filter(|(known, _)| *known == key) {
            return Ok(client.clone());
        }
        Ok(cached.insert((key, Client::new(target)?.into())).1.clone())
    }

    /// One request, in the session if there is one. Any status is a success here.
    pub async fn send(&self, method: Method, extra: &HeaderMap, body: &str) -> Result<Response> {
        let path = self.arguments.toolset.as_ref().map_or(vec!["mcp"], |name| vec!["mcp", "toolsets", name]);
        let session = self.session.lock().as_ref().map(|(_, headers)| headers.clone()).unwrap_or_default();
        let client = self.client()?;
        let request = client.request_at(method, &path).query(&[("names", &self.arguments.names)]).patient();
        let request = request.with(|request| {
            let request =
                request.headers(session).headers(extra.clone()).header(CONVERSATION_HEADER, &self.conversation);
            let request = request.header(ACCEPT, "application/json, text/event-stream");
            request.header(CONTENT_TYPE, "application/json").body(body.to_owned())
        });
        request.attempt().await
    }

    /// A message is sent again only after a refusal that comes before it is read.
    pub async fn post(&self, extra: &HeaderMap, message: &str) -> Result<Response> {
        local::ensure_running(&self.whereabouts).await?;
        let response = self.send(Method::POST, extra, message).await?;
        let hello = self.session.lock().as_ref().map(|(hello, _)| hello.clone());
        match hello.filter(|_| response.status() == StatusCode::NOT_FOUND && extra.is_empty()) {
            Some(hello) if self.initialize(&hello).await?.status().is_success() => {
                self.send(Method::POST, extra, message).await
            }
            _ => Ok(response),
        }
    }

    /// Begins a session. The gateway keeps the revision in its id, so no header has to name it.
    pub async fn initialize(&self, hello: &str) -> Result<Response> {
        local::ensure_running(&self.whereabouts).await?;
        let old = self.session.lock().take();
        let response = self.send(Method::POST, &HeaderMap::new(), hello).await;
        let id = response.as_ref().ok().and_then(|response| response.headers().get(headers::SESSION));
        let new = id.map(|id| (hello.to_owned(), HeaderMap::from_iter([(headers::SESSION, id.clone())])));
        *self.session.lock() = new.or(old);
        response
    }

    pub fn has_session(&self) -> bool {
        self.session.lock().is_some()
    }

    /// What a response that is no MCP message means.
    pub async fn refusal(&self, response: Response) -> Result<Response> {
        let is_expired = response.status() == StatusCode::UNAUTHORIZED && self.arguments.token_file.is_none();
        let refusal = Err(self.client()?.refusal(response).await);
        match self.whereabouts.needs_login()?.filter(|_| is_expired) {
            Some((url, _)) => {
                refusal.with_context(|| format!("the user has to log in to {url} again with `mcplane login`"))
            }
            None => refusal,
        }
    }
}
