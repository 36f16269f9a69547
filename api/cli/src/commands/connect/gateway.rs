//! Sends MCP messages to the gateway. It recovers from a restart, a changed token and an ended session.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode};
use mcplane_gateway::conversations::CONVERSATION_HEADER;
use mcplane_mcp::headers;
use parking_lot::Mutex;
use reqwest::Response;

use super::conversation::ConversationSource;
use super::introduction::Introduction;
use super::login::Login;
use super::{Arguments, autostart};
use crate::client::{Client, InstanceOptions, Target};

pub struct GatewayClient {
    arguments: Arguments,
    instance: InstanceOptions,
    introduction: Introduction,
    login: Option<Arc<Login>>,
    conversation: ConversationSource,
    client: Mutex<Option<(String, Arc<Client>)>>,
    /// A legacy client's `initialize`, and the headers of the session that it began.
    session: Mutex<Option<(String, HeaderMap)>>,
}

impl GatewayClient {
    /// Fails at once if no request could succeed, since clients show an error at start-up to the user.
    pub async fn open(arguments: Arguments, instance: InstanceOptions) -> Result<Self> {
        let conversation = ConversationSource::new(arguments.client, &instance)?;
        autostart::ensure_running_for_client(&instance, arguments.token_file.as_deref()).await?;
        let login = if arguments.token_file.is_some() { None } else { Login::of(&instance, &arguments.settings)? };
        if let Some(login) = &login {
            login.prepare().await?;
        } else {
            instance.for_agent(arguments.token_file.as_deref())?;
        }
        let introduction = Introduction::new(arguments.project.as_deref(), &instance)?;
        Ok(Self {
            arguments,
            instance,
            introduction,
            login,
            conversation,
            client: Mutex::default(),
            session: Mutex::default(),
        })
    }

    /// The target is looked up for each request, so that no token goes to a port which the local instance has given up.
    async fn client(&self, access_token: Option<String>) -> Result<Arc<Client>> {
        let target = match &self.login {
            Some(login) => {
                Target::remote(login.gateway.clone(), access_token.context("the user is not logged in")?.into())
            }
            None => self.instance.for_agent(self.arguments.token_file.as_deref())?,
        };
        let key = mcplane_crds::digest(&(target.url.as_str(), secrecy::ExposeSecret::expose_secret(&target.token)));
        if let Some((_, client)) = self.client.lock().as_ref().filter(|(known, _)| *known == key) {
            return Ok(client.clone());
        }
        let is_given = self.login.is_none() && !target.is_fallback;
        let client = Arc::new(Client::new(target)?);
        // The client may have inherited an admin's MCPLANE_TOKEN from a shell.
        ensure!(
            !is_given || client.get(&["whoami"]).send().await?.value()["kind"] == "agent",
            "the token is a person's, which can decide approvals. `mcplane connect --print` gives a client its own"
        );
        *self.client.lock() = Some((key, client.clone()));
        Ok(client)
    }

    /// Sends a request that the client did not make, so it starts no instance and no login.
    pub async fn send(&self, method: Method) -> Result<Response> {
        let token = match &self.login {
            Some(login) => login.token(None).await?,
            None => None,
        };
        self.request(token, method, &HeaderMap::new(), "").await
    }

    /// Sends one of the client's messages. After a 401 it has not been read, so it is sent again with a new token.
    async fn post_with_token(&self, extra: &HeaderMap, message: &str) -> Result<Response> {
        autostart::ensure_running_for_client(&self.instance, self.arguments.token_file.as_deref()).await?;
        self.introduction.learn_from(message);
        let Some(login) = &self.login else { return self.request(None, Method::POST, extra, message).await };
        let token = Some(login.token_or_ask(None).await?);
        let response = self.request(token.clone(), Method::POST, extra, message).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        self.request(Some(login.token_or_ask(token).await?), Method::POST, extra, message).await
    }

    /// Sends in the session, if there is one. An error status is returned as a response.
    async fn request(&self, token: Option<String>, method: Method, extra: &HeaderMap, body: &str) -> Result<Response> {
        let path = self.arguments.toolset.as_ref().map_or(vec!["mcp"], |name| vec!["mcp", "toolsets", name]);
        let session = self.session.lock().as_ref().map(|(_, headers)| headers.clone()).unwrap_or_default();
        let client = self.client(token).await?;
        let request = client.request_at(method, &path).query(&[("names", &self.arguments.names)]).without_timeout();
        let request = request.with(|request| {
            let request =
                request.headers(session).headers(extra.clone()).header(CONVERSATION_HEADER, self.conversation.of(body));
            let request = request.headers(self.introduction.headers());
            let request = request.header(ACCEPT, "application/json, text/event-stream");
            request.header(CONTENT_TYPE, "application/json").body(body.to_owned())
        });
        request.send_unchecked().await
    }

    /// Begins a new session if the old one has ended. A message is sent again only if it was refused unread.
    pub async fn post(&self, extra: &HeaderMap, message: &str) -> Result<Response> {
        let response = self.post_with_token(extra, message).await?;
        let initialize = self.session.lock().as_ref().map(|(message, _)| message.clone());
        let has_session_ended = response.status() == StatusCode::NOT_FOUND && extra.is_empty();
        if has_session_ended
            && let Some(initialize) = initialize
            && self.initialize(&initialize).await?.status().is_success()
        {
            return self.post_with_token(extra, message).await;
        }
        Ok(response)
    }

    /// Begins a session. The gateway keeps the revision in its id, so no header has to name it.
    pub async fn initialize(&self, message: &str) -> Result<Response> {
        let old = self.session.lock().take();
        let response = self.post_with_token(&HeaderMap::new(), message).await;
        let id = response.as_ref().ok().and_then(|response| response.headers().get(headers::SESSION));
        let new = id.map(|id| (message.to_owned(), HeaderMap::from_iter([(headers::SESSION, id.clone())])));
        *self.session.lock() = new.or(old);
        response
    }

    pub fn has_session(&self) -> bool {
        self.session.lock().is_some()
    }

    /// The error for a response that is not an MCP message.
    pub async fn error_from(&self, response: Response) -> anyhow::Error {
        let client = self.client.lock().as_ref().map(|(_, client)| client.clone()).expect("it sent the request");
        let status = response.status();
        let error = client.error_from(response).await;
        match &self.login {
            Some(login) if status == StatusCode::UNAUTHORIZED => {
                error.context(format!("the login is refused. For another, {}", login.advice()))
            }
            _ => error,
        }
    }
}
