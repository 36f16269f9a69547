//! mcplane as the OAuth authorization server of MCP clients. People log in at their provider, which knows only mcplane.
//!
//! Nothing is stored until a person has agreed and logged in, so an anonymous caller cannot fill the database.

mod client;
mod consent;
mod documents;
mod error;
mod grants;
mod listing;
mod login;
mod logins;

use std::sync::Arc;

use http::HeaderValue;
use mcplane_crds::instance::IdentityProvider;
use serde_json::{Value, json};

pub use self::client::{Client, ClientMetadata};
pub use self::consent::{AuthorizationRequest, Consent, LoginOutcome};
use self::documents::Documents;
pub use self::documents::{document_url, read_document};
pub use self::error::{ErrorCode, OAuthError};
pub use self::grants::GrantRequest;
pub use self::listing::ClientView;
pub use self::login::Tokens;
pub(crate) use self::logins::Logins;
use crate::core::Core;
use crate::identity::Identity;
use crate::problem::{Result, ensure};
use crate::protected_resource::ProtectedResource;

pub const AUTHORIZE_PATH: &str = "/oauth/authorize";
pub const TOKEN_PATH: &str = "/oauth/token";
pub const REGISTER_PATH: &str = "/oauth/register";
pub const REVOKE_PATH: &str = "/oauth/revoke";
const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];

pub struct AuthorizationServer {
    core: Arc<Core>,
    identity: Arc<Identity>,
    pub(crate) logins: Arc<Logins>,
    documents: Documents,
}

impl AuthorizationServer {
    pub(crate) fn new(core: Arc<Core>, identity: Arc<Identity>, logins: Arc<Logins>) -> Self {
        Self { core, identity, logins, documents: Documents::default() }
    }

    pub fn is_enabled(&self) -> bool {
        self.core.desired().identity_providers().iter().any(IdentityProvider::logs_clients_in)
    }

    fn require_enabled(&self) -> Result<()> {
        let advice = "This instance is not an authorization server. An admin can set login.authorizationServer.";
        ensure!(self.is_enabled(), NotFound, "{advice}");
        Ok(())
    }

    fn takes_documents(&self) -> bool {
        let desired = self.core.desired();
        let mut logins = desired.identity_providers().iter().filter_map(|provider| provider.login.as_ref());
        logins.all(|login| login.client_documents != Some(false))
    }

    /// The document of RFC 8414.
    pub fn metadata(&self, host: Option<&HeaderValue>) -> Result<Value> {
        self.require_enabled()?;
        let base = self.core.site.base_url(host);
        Ok(json!({
            "issuer": base,
            "authorization_endpoint": format!("{base}{AUTHORIZE_PATH}"),
            "token_endpoint": format!("{base}{TOKEN_PATH}"),
            "registration_endpoint": format!("{base}{REGISTER_PATH}"),
            "revocation_endpoint": format!("{base}{REVOKE_PATH}"),
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": GRANT_TYPES,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": ["none"],
            "revocation_endpoint_auth_methods_supported": ["none"],
            "authorization_response_iss_parameter_supported": true,
            "client_id_metadata_document_supported": self.takes_documents(),
        }))
    }

    /// Dynamic registration (RFC 7591). Every client is a public one, whatever it asks for.
    pub fn register(&self, metadata: ClientMetadata) -> Result<Value, OAuthError> {
        self.require_enabled()?;
        let client = Client::register(metadata)?;
        Ok(json!({
            "client_id": client.id,
            "client_name": client.name,
            "redirect_uris": client.redirect_uris,
            "token_endpoint_auth_method": "none",
            "grant_types": GRANT_TYPES,
            "response_types": ["code"],
        }))
    }

    /// What the parameter `resource` names. Older clients send the instance's own URL.
    fn resource(&self, host: Option<&HeaderValue>, indicator: &str) -> Option<ProtectedResource> {
        let base = self.core.site.base_url(host);
        if indicator.trim_end_matches('/') == base {
            return Some(ProtectedResource::Instance);
        }
        ProtectedResource::named(&base, indicator)
    }
}
