//! The login at a company's identity provider, on rmcp's OAuth client.
//!
//! It yields the provider's access tokens, which a gateway always takes for an agent's.

mod attempt;
mod store;

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadataSource, OAuthHttpClient, default_oauth_http_client,
};
use tokio::sync::Mutex;
use tokio::time::timeout_at;
use url::Url;

pub use self::attempt::Attempt;
use self::store::{LoginFile, SavedLogin, Store};
use crate::client::InstanceOptions;
use crate::local::data_dir;

#[derive(clap::Args, Clone)]
pub struct Settings {
    /// Which login to use. Each name has one of its own.
    #[arg(long, value_name = "NAME")]
    pub profile: Option<String>,
    /// A public client that the identity provider knows. [default: one that this registers]
    #[arg(long, value_name = "ID")]
    pub client_id: Option<String>,
    /// The port of the redirect URI, `http://127.0.0.1:PORT/`. [default: any that is free]
    #[arg(long, value_name = "PORT")]
    pub callback_port: Option<u16>,
}

pub struct Login {
    pub gateway: Url,
    /// The OAuth resource, which covers every MCP endpoint of the gateway.
    resource: Url,
    settings: Settings,
    file: LoginFile,
    http: Arc<dyn OAuthHttpClient>,
    attempt: Mutex<Option<Attempt>>,
}

impl Login {
    /// Returns `None` for the local instance, or if a token is given.
    pub fn of(instance: &InstanceOptions, settings: &Settings) -> Result<Option<Arc<Self>>> {
        let Some((gateway, _)) = instance.needs_login()? else { return Ok(None) };
        let mut resource = gateway.clone();
        resource.path_segments_mut().expect("an http URL has a path").pop_if_empty().push("mcp");
        let key = mcplane_crds::digest(&(resource.as_str(), &settings.profile, &settings.client_id));
        let file = instance.directory()?.join(data_dir::CLIENTS_DIR).join(format!("{}.login", &key[..32]));
        let http = Arc::new(default_oauth_http_client()?);
        let settings = settings.clone();
        Ok(Some(Arc::new(Self { gateway, resource, settings, file: LoginFile(file), http, attempt: Mutex::default() })))
    }

    /// Finds the provider, and fails if there is no way to log in there.
    pub async fn discover(&self) -> Result<AuthorizationManager> {
        // A company's provider is often on its own network.
        let mut manager = AuthorizationManager::new_allowing_private_addresses(self.resource.clone()).await?;
        let found = manager.resolve_metadata().await.context("cannot find out where to log in")?;
        ensure!(
            found.source == AuthorizationMetadataSource::ProtectedResourceMetadata,
            "{} names no identity provider, so it needs a token: give --token-file or MCPLANE_TOKEN",
            self.gateway
        );
        ensure!(
            self.settings.client_id.is_some() || found.metadata.registration_endpoint.is_some(),
            "the identity provider does not let clients register: ask an admin for a --client-id"
        );
        manager.set_metadata(found.metadata.clone());
        manager.set_credential_store(Store { file: self.file.clone(), provider: found.metadata });
        Ok(manager)
    }

    /// An access token, if the user is logged in. It is refreshed if it is about to expire, or is the one `refused`.
    pub async fn token(self: &Arc<Self>, refused: Option<String>) -> Result<Option<String>> {
        // A request that is cancelled in mid-refresh must not lose the new refresh token.
        let login = self.clone();
        let token = tokio::spawn(async move { login.current_token(refused).await }).await?;
        token.with_context(|| format!("cannot refresh the login. To begin anew, {}", self.advice()))
    }

    async fn current_token(&self, refused: Option<String>) -> Result<Option<String>> {
        let _lock = self.file.lock().await?;
        let Some(SavedLogin { provider, credentials }) = self.file.read()? else { return Ok(None) };
        let mut manager =
            AuthorizationManager::new_with_oauth_http_client(self.resource.clone(), self.http.clone()).await?;
        manager.set_metadata(provider.clone());
        manager.set_credential_store(Store { file: self.file.clone(), provider });
        manager.configure_client_id(&credentials.client_id)?;
        let token = async {
            let token = manager.get_access_token().await?;
            if refused.as_ref() != Some(&token) {
                return Ok(token);
            }
            manager.refresh_token().await?;
            manager.get_access_token().await
        };
        match token.await {
            Ok(token) => Ok(Some(token)),
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Begins a login if there has been none, and does not wait for it.
    pub async fn prepare(&self) -> Result<()> {
        if self.file.read()?.is_none() {
            *self.attempt.lock().await = Some(Attempt::begin(self).await?);
        }
        Ok(())
    }

    /// The same as [`Self::token`], but a user who is not logged in is asked to, once for all requests.
    pub async fn token_or_ask(self: &Arc<Self>, refused: Option<String>) -> Result<String> {
        let mut current = self.attempt.lock().await;
        if let Some(token) = self.token(refused).await? {
            return Ok(token);
        }
        let attempt = match current.take() {
            Some(attempt) if !attempt.task.is_finished() => current.insert(attempt),
            _ => current.insert(Attempt::begin(self).await?),
        };
        let Ok(outcome) = timeout_at(attempt.wait_until, &mut attempt.task).await else {
            bail!("the user has to log in at {} or {}", attempt.link, self.advice())
        };
        *current = None;
        outcome??;
        self.token(None).await?.context("the login has ended already")
    }

    /// What a user whose client shows no browser can do.
    pub fn advice(&self) -> String {
        let directory = self.file.0.ancestors().nth(2).unwrap_or(&self.file.0).display().to_string();
        let command = ["mcplane", "connect", "--login", "--url", self.gateway.as_str(), "--data-dir", &directory];
        let words = command.into_iter().map(String::from).chain(self.settings.to_arguments());
        format!("run `{}`", shell_words::join(words))
    }
}

impl Settings {
    /// The settings as command-line arguments.
    pub fn to_arguments(&self) -> impl Iterator<Item = String> + use<> {
        let Self { profile, client_id, callback_port } = self.clone();
        let port = callback_port.map(|port| port.to_string());
        flags([("--profile", profile), ("--client-id", client_id), ("--callback-port", port)])
    }
}

/// The command-line arguments for those options that have a value.
pub fn flags<const N: usize>(options: [(&'static str, Option<String>); N]) -> impl Iterator<Item = String> {
    options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten()
}
