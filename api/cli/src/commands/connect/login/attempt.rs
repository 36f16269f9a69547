//! One login through the user's browser: discovery, registration, and an authorization code with PKCE.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rmcp::transport::auth::{AuthorizationRequest, AuthorizationSession};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use url::Url;

use super::Login;
use crate::loopback::Loopback;
use crate::output;

/// Clients give up on a request after a minute, and the link has to reach them before that.
const REQUEST_WAIT: Duration = Duration::from_secs(45);

pub struct Attempt {
    pub link: Url,
    /// Until then the user is likely to be logging in, so requests wait.
    pub wait_until: Instant,
    pub task: JoinHandle<Result<()>>,
}

impl Attempt {
    pub async fn begin(login: &Login) -> Result<Self> {
        let manager = login.discover().await?;
        let loopback = Loopback::listen(login.settings.callback_port.unwrap_or(0)).await?;
        let scopes = manager.select_initial_scopes(&["openid"]).await;
        let redirect_uri = format!("http://127.0.0.1:{}/", loopback.port);
        let mut request =
            AuthorizationRequest::new(redirect_uri).with_client_name("mcplane connect").with_scopes(&scopes);
        if let Some(id) = &login.settings.client_id {
            request = request.with_preregistered_client(id);
        }
        let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;
        let mut link = Url::parse(session.get_authorization_url())?;
        ensure!(matches!(link.scheme(), "http" | "https"), "the identity provider's login page is not a web page");
        // OpenID Connect tells providers to ignore this scope unless consent is prompted for.
        if scopes.iter().any(|scope| scope == "offline_access") {
            link.query_pairs_mut().append_pair("prompt", "consent");
        }

        let state = link.query_pairs().find(|(key, _)| key == "state").context("the login has no state")?.1;
        let state = state.into_owned();
        let file = login.file.clone();
        let task = tokio::spawn(async move {
            let query = loopback.receive(move |given| given.get("state") == Some(&state)).await?;
            let given = |key: &str| query.get(key).map(String::as_str);
            let (Some(code), Some(state)) = (given("code"), given("state")) else {
                bail!("the identity provider did not log you in ({})", given("error").unwrap_or("no code"))
            };
            let _lock = file.lock().await?;
            session.handle_callback_with_issuer(code, state, given("iss")).await?;
            Ok(())
        });
        output::note(&format!("To log in, open this page in a browser on this computer:\n\n  {link}\n"));
        let wait = if open_browser(&link).is_ok() { REQUEST_WAIT } else { Duration::ZERO };
        Ok(Self { link, wait_until: Instant::now() + wait, task })
    }
}

/// The browser is detached, since a client ends a server by signalling its group.
fn open_browser(link: &Url) -> std::io::Result<()> {
    match std::env::var("BROWSER").ok().filter(|browser| !browser.is_empty()) {
        Some(browser) => open::with_detached(link.as_str(), browser),
        None => open::that_detached(link.as_str()),
    }
}
