//! Signing in at an identity provider. Nothing is stored between the two steps, so any replica can take the second.

use jiff::{SignedDuration, Timestamp};
use mcplane_plan::desired::Desired;
use serde::{Deserialize, Serialize};

use super::login::Login;
use super::oidc::LoginFlow;
use super::{Browser, Identity};
use crate::escape::escape_invisible;
use crate::problem::{Code, Result, excerpt};
use crate::signer::{Signer, derive, random_id};

pub const LOGIN_CALLBACK: &str = "/login/callback";
/// How long a person may take at their provider.
const PENDING_LOGIN_LIFE: SignedDuration = SignedDuration::from_mins(15);

/// What anybody may know of an identity provider.
pub struct PublicProvider {
    pub issuer: String,
    pub scopes: Vec<String>,
    pub has_login: bool,
}

/// What the browser comes back with.
#[derive(Deserialize)]
pub struct OAuthCallback {
    pub state: String,
    pub code: Option<String>,
    pub iss: Option<String>,
    #[serde(default)]
    pub error: String,
}

/// Travels to the provider and back as `state`, signed for the browser that began the login.
#[derive(Serialize, Deserialize)]
struct LoginState {
    issuer: String,
    next: String,
    id: String,
    since: Timestamp,
}

impl Identity {
    pub fn public_providers(&self) -> Vec<PublicProvider> {
        let desired = self.core.desired();
        let providers = desired.identity_providers().iter().map(|provider| PublicProvider {
            issuer: provider.issuer.clone(),
            scopes: provider.scopes.clone(),
            has_login: provider.login.is_some(),
        });
        providers.collect()
    }

    fn state_signer(&self) -> Signer {
        Signer::new(&self.key, "console journey")
    }

    fn flow<'a>(&self, desired: &'a Desired, browser: &Browser, state: &LoginState) -> Result<LoginFlow<'a>> {
        let mut providers = desired.identity_providers().iter().filter(|provider| provider.issuer == state.issuer);
        let found =
            providers.find_map(|provider| Some((desired.instance.as_ref()?, provider, provider.login.as_ref()?)));
        let (instance, provider, login) = found.ok_or_else(|| Code::NotFound.because("There is no such provider."))?;
        Ok(LoginFlow {
            instance: &instance.spec,
            provider,
            login,
            redirect_uri: self.core.site.base_url(browser.host.as_ref()) + LOGIN_CALLBACK,
            verifier: hex::encode(derive(&self.key, &format!("console verifier {}", state.id))),
        })
    }

    /// Where to send the browser. `next` is the page that it comes back to.
    pub async fn begin_login(&self, browser: &Browser, issuer: String, next: String) -> Result<String> {
        let state = LoginState { issuer, next, id: random_id(), since: Timestamp::now() };
        let signed = self.state_signer().sign(&browser.key, &serde_json::to_vec(&state).expect("it is plain data"));
        let desired = self.core.desired();
        Ok(self.providers.begin_login(&self.flow(&desired, browser, &state)?, &signed).await?.into())
    }

    /// Returns the page that the browser wanted, and the value of the session's cookie.
    pub async fn finish_login(&self, browser: &Browser, callback: &OAuthCallback) -> (String, Result<String>) {
        let state = self.state_signer().open(&browser.key, callback.state.as_bytes());
        let state = state.and_then(|json| serde_json::from_slice::<LoginState>(&json).ok()).filter(|state| {
            let is_from_there = callback.iss.as_ref().is_none_or(|issuer| *issuer == state.issuer);
            is_from_there && Timestamp::now() < state.since + PENDING_LOGIN_LIFE
        });
        let Some(state) = state else {
            let refusal = "That login took too long, or was begun in another browser.";
            return ("/".into(), Err(Code::Unauthenticated.because(refusal)));
        };
        (state.next.clone(), self.redeem(browser, &state, callback).await)
    }

    async fn redeem(&self, browser: &Browser, state: &LoginState, callback: &OAuthCallback) -> Result<String> {
        let refused = || format!("The provider did not sign you in ({}).", escape_invisible(&excerpt(&callback.error)));
        let code = callback.code.as_ref().ok_or_else(|| Code::Unauthenticated.because(refused()))?;
        let desired = self.core.desired();
        let flow = self.flow(&desired, browser, state)?;
        let verified = self.providers.finish_login(&flow, code, &desired).await?;
        self.sign_in(browser, &Login::at(flow.provider, verified)).await
    }
}
