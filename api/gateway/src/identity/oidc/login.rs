//! A person's login at a provider: the authorization code flow, with PKCE.

use std::io;

use http::Method;
use mcplane_crds::McpInstanceSpec;
use mcplane_crds::instance::{IdentityProvider, ProviderLogin};
use mcplane_plan::desired::Desired;
use oauth2::basic::{BasicErrorResponse, BasicTokenIntrospectionResponse, BasicTokenType};
use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, HttpRequest, HttpResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, StandardRevocableToken, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use super::Providers;
use super::claims::Claims;
use super::client_auth::{auth_type, client_secret};
use super::issuer::{Discovery, Issuer, read};
use crate::identity::Verified;
use crate::problem::{Result, bail};
use crate::signer::challenge;

#[derive(Debug, Deserialize, Serialize)]
struct IdToken {
    id_token: String,
}

impl oauth2::ExtraTokenFields for IdToken {}

type Tokens = oauth2::StandardTokenResponse<IdToken, BasicTokenType>;
type Client<E = BasicErrorResponse> =
    oauth2::Client<E, Tokens, BasicTokenIntrospectionResponse, StandardRevocableToken, E>;

/// The parameters of one login. Both of its steps must be given the same.
pub struct LoginFlow<'a> {
    pub instance: &'a McpInstanceSpec,
    pub provider: &'a IdentityProvider,
    pub login: &'a ProviderLogin,
    pub redirect_uri: String,
    /// The PKCE verifier: a secret of 43 to 128 unreserved characters.
    pub verifier: String,
}

impl LoginFlow<'_> {
    fn nonce(&self) -> String {
        challenge(&format!("nonce:{}", self.verifier))
    }

    fn client(&self) -> Result<Client, String> {
        let redirect = RedirectUrl::new(self.redirect_uri.clone()).map_err(|_| "the redirect URI is not a URL")?;
        Ok(Client::new(ClientId::new(self.login.client_id.clone())).set_redirect_uri(redirect))
    }

    fn authorize_url(&self, issuer: &Issuer, discovery: &Discovery, state: &str) -> Result<Url, String> {
        let (url, _) = issuer.endpoint(discovery.authorization_endpoint.as_deref().unwrap_or_default(), &[])?;
        let client = self.client()?.set_auth_uri(AuthUrl::from_url(url));
        let verifier = PkceCodeVerifier::new(self.verifier.clone());
        let request = client
            .authorize_url(|| CsrfToken::new(state.into()))
            .add_scope(Scope::new("openid".into()))
            .add_scopes(self.login.scopes.iter().filter(|scope| *scope != "openid").cloned().map(Scope::new))
            .add_extra_param("nonce", self.nonce())
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier));
        Ok(request.url().0)
    }

    async fn exchange(
        &self,
        issuer: &Issuer,
        discovery: &Discovery,
        code: &str,
        desired: &Desired,
    ) -> Result<Tokens, String> {
        let location = discovery.token_endpoint.as_deref().unwrap_or_default();
        let post = issuer.request(Method::POST, location, &self.instance.private_destinations)?;
        let url = TokenUrl::new(location.into()).expect("the request was made from it");
        let methods = discovery.token_endpoint_auth_methods_supported.as_deref();
        let mut client = self.client()?.set_token_uri(url).set_auth_type(auth_type(methods));
        if let Some(source) = &self.login.client_secret {
            let secret = client_secret(desired, &self.provider.issuer, source)?;
            client = client.set_client_secret(ClientSecret::new(secret));
        }
        let send = move |request| send_token_request(post.try_clone().expect("it has no body yet"), request);
        let request = client.exchange_code(AuthorizationCode::new(code.into()));
        let request = request.set_pkce_verifier(PkceCodeVerifier::new(self.verifier.clone()));
        request.request_async(&send).await.map_err(|error| match error {
            RequestTokenError::Request(cause) => cause.to_string(),
            _ => "the ID token came in a form that is not valid".into(),
        })
    }
}

/// Sends the headers and the body that `oauth2` has built with `post`, which applies the egress rules.
async fn send_token_request(post: reqwest::RequestBuilder, request: HttpRequest) -> io::Result<HttpResponse> {
    let post = post.headers(request.headers().clone()).body(request.into_body());
    let reply: Value = read("the ID token", post).await.map_err(io::Error::other)?;
    // Some providers omit or mistype members that `oauth2` insists on, and a login needs only the ID token.
    let access_token = reply["access_token"].as_str().unwrap_or_default();
    let tokens = json!({"id_token": reply["id_token"], "access_token": access_token, "token_type": "bearer"});
    Ok(HttpResponse::new(tokens.to_string().into_bytes()))
}

impl Providers {
    /// Where to send the browser.
    pub async fn begin_login(&self, flow: &LoginFlow<'_>, state: &str) -> Result<Url> {
        let issuer = self.issuer(flow.provider, flow.instance);
        let metadata = issuer.metadata(flow.instance).await?;
        flow.authorize_url(&issuer, &metadata.discovery, state).map_err(|cause| issuer.unusable(&cause))
    }

    /// Who logged in, given the code that the browser came back with.
    pub async fn finish_login(&self, flow: &LoginFlow<'_>, code: &str, desired: &Desired) -> Result<Verified> {
        let LoginFlow { instance, provider, login, .. } = flow;
        let issuer = self.issuer(provider, instance);
        let unusable = |cause: String| issuer.unusable(&cause);
        let discovery = &issuer.metadata(instance).await?.discovery;
        let tokens = flow.exchange(&issuer, discovery, code, desired).await.map_err(unusable)?;

        let (mut claims, _) = issuer.verify(&tokens.extra_fields().id_token, &login.client_id, instance).await?;
        let is_for_another_client = claims.text("azp").is_some_and(|client| client != login.client_id);
        if claims.text("nonce") != Some(&flow.nonce()) || is_for_another_client {
            bail!(Unauthenticated, "The provider's answer belongs to another login.");
        }
        // A provider may leave everything but the subject's id out of the ID token.
        let is_complete = claims.get(&provider.subject_claim).is_some() && claims.get(&provider.groups_claim).is_some();
        let access_token = tokens.access_token().secret();
        if !is_complete
            && !access_token.is_empty()
            && let Some(location) = &discovery.userinfo_endpoint
        {
            let request = issuer.request(Method::GET, location, &instance.private_destinations).map_err(unusable)?;
            let user: Claims = read("the user's claims", request.bearer_auth(access_token)).await.map_err(unusable)?;
            if user.text("sub").is_none_or(|subject| Some(subject) != claims.text("sub")) {
                bail!(Unauthenticated, "The provider described another user than the one who logged in.");
            }
            claims.add_missing(user);
        }
        claims.identify(provider, instance)
    }
}
