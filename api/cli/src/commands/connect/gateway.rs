//! The way to the gateway. It follows a restart, a new token and the end of a session.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode};
use mcplane_gateway::signer::random_id;
use mcplane_mcp::headers;
use parking_lot::Mutex;
use reqwest::Response;

use super::login::Login;
use super::{Arguments, autostart};
use crate::client::{Client, Target, Whereabouts};
use mcplane_gateway::pipeline::CONVERSATION_HEADER;

pub struct Uplink {
    arguments: Arguments,
    whereabouts: Whereabouts,
    login: Option<Arc<Login>>,
    conversation: String,
    client: Mutex<Option<(String, Arc<Client>)>>,
    /// A legacy client's `initialize`, and the headers of the session that it began.
    session: Mutex<Option<(String, HeaderMap)>>,
}

impl Uplink {
    /// Fails at once where nothing could work, since that is the error which a client shows.
    pub async fn open(arguments: Arguments, whereabouts: Whereabouts) -> Result<Self> {
        let conversation = format!("connect-{}", random_id());
        autostart::ensure_running(&whereabouts).await?;
        let login = if arguments.token_file.is_some() { None } else { Login::of(&whereabouts, &arguments.settings)? };
        match &login {
            Some(login) => login.prepare().await?,
            None => drop(whereabouts.for_agent(arguments.token_file.as_deref())?),
        }
        Ok(Self { arguments, whereabouts, login, conversation, client: Mutex::default(), session: Mutex::default() })
    }

    /// Looked up for each request, so that no token goes to a port which the local instance has given up.
    async fn client(&self, access_token: Option<String>) -> Result<Arc<Client>> {
        let target = match &self.login {
            Some(login) => {
                let token = access_token.context("the user is not logged in")?.into();
                Target { url: login.gateway.clone(), token, is_local: false, is_fallback: false }
            }
            None => self.whereabouts.for_agent(self.arguments.token_file.as_deref())?,
        };
        let key = mcplane_crds::digest(&(target.url.as_str(), secrecy::ExposeSecret::expose_secret(&target.token)));
        if let Some((_, client)) = self.client.lock().as_ref().filter(|(known, _)| *known == key) {
            return Ok(client.clone());
        }
        let is_given = self.login.is_none() && !target.is_fallback;
        let client = Arc::new(Client::new(target)?);
        // Such as an admin's MCPLANE_TOKEN that the client has inherited from a shell.
        ensure!(
            !is_given || client.get(&["whoami"]).send().await?.value()["kind"] == "agent",
            "the token is a person's, which can decide approvals. `mcplane connect --print` gives a client its own"
        );
        *self.client.lock() = Some((key, client.clone()));
        Ok(client)
    }

    /// One request that the client did not make, so it starts no instance and no login.
    pub async fn send(&self, method: Method) -> Result<Response> {
        let token = match &self.login {
            Some(login) => login.token(None).await?,
            None => None,
        };
        self.send_with(token, method, &HeaderMap::new(), "").await
    }

    /// One of the client's messages. It was not read if the token is refused, so it is sent again with a new one.
    async fn deliver(&self, extra: &HeaderMap, message: &str) -> Result<Response> {
        autostart::ensure_running(&self.whereabouts).await?;
        let Some(login) = &self.login else { return self.send_with(None, Method::POST, extra, message).await };
        let token = Some(login.token_or_ask(None).await?);
        let response = self.send_with(token.clone(), Method::POST, extra, message).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        self.send_with(Some(login.token_or_ask(token).await?), Method::POST, extra, message).await
    }

    /// In the session if there is one. Any status is a success here.
    async fn send_with(
        &self,
        token: Option<String>,
        method: Method,
        extra: &HeaderMap,
        body: &str,
    ) -> Result<Response> {
        let path = self.arguments.toolset.as_ref().map_or(vec!["mcp"], |name| vec!["mcp", "toolsets", name]);
        let session = self.session.lock().as_ref().map(|(_, headers)| headers.clone()).unwrap_or_default();
        let client = self.client(token).await?;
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
        let response = self.deliver(extra, message).await?;
        let hello = self.session.lock().as_ref().map(|(hello, _)| hello.clone());
        match hello.filter(|_| response.status() == StatusCode::NOT_FOUND && extra.is_empty()) {
            Some(hello) if self.initialize(&hello).await?.status().is_success() => self.deliver(extra, message).await,
            _ => Ok(response),
        }
    }

    /// Begins a session. The gateway keeps the revision in its id, so no header has to name it.
    pub async fn initialize(&self, hello: &str) -> Result<Response> {
        let old = self.session.lock().take();
        let response = self.deliver(&HeaderMap::new(), hello).await;
        let id = response.as_ref().ok().and_then(|response| response.headers().get(headers::SESSION));
        let new = id.map(|id| (hello.to_owned(), HeaderMap::from_iter([(headers::SESSION, id.clone())])));
        *self.session.lock() = new.or(old);
        response
    }

    pub fn has_session(&self) -> bool {
        self.session.lock().is_some()
    }

    /// What a response that is no MCP message means.
    pub async fn refusal(&self, response: Response) -> anyhow::Error {
        let client = self.client.lock().as_ref().map(|(_, client)| client.clone()).expect("it sent the request");
        let login = self.login.as_ref().filter(|_| response.status() == StatusCode::UNAUTHORIZED);
        let refusal = client.refusal(response).await;
        match login {
            Some(login) => refusal.context(format!("the login is refused. For another, {}", login.advice())),
            None => refusal,
        }
    }
}
