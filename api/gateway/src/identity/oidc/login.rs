//! A person's login at a provider: the authorization code flow, with PKCE.

use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use mcplane_crds::McpInstanceSpec;
use mcplane_crds::instance::{ClientSecret, IdentityProvider, ProviderLogin};
use mcplane_plan::desired::Desired;
use reqwest::RequestBuilder;
use serde::Deserialize;
use url::Url;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::Providers;
use super::claims::Claims;
use super::issuer::read;
use crate::identity::Verified;
use crate::problem::{Code, Result};
use crate::signer::challenge;

/// One try at logging in. Both of its steps must be given the same.
pub struct Attempt<'a> {
    pub instance: &'a McpInstanceSpec,
    pub provider: &'a IdentityProvider,
    pub login: &'a ProviderLogin,
    pub redirect_uri: String,
    /// A secret, of 43 to 128 unreserved characters.
    pub verifier: String,
}

impl Attempt<'_> {
    fn nonce(&self) -> String {
        challenge(&format!("nonce:{}", self.verifier))
    }
}

#[derive(Deserialize)]
struct Granted {
    id_token: String,
    access_token: Option<String>,
}

/// Whoever edits the instance chooses where the secret goes, so the Secret itself has to agree.
fn client_secret(desired: &Desired, issuer: &str, source: &ClientSecret) -> Result<String, String> {
    let (ClientSecret { name, key }, annotation) = (source, ClientSecret::ISSUER_ANNOTATION);
    let secret = desired.secrets.get(&desired.key(name)).filter(|secret| {
        let meant_for = secret.metadata.annotations.as_ref().and_then(|annotations| annotations.get(annotation));
        secret.is_labelled() && meant_for.is_some_and(|meant_for| meant_for == issuer)
    });
    let value = secret.and_then(|secret| str::from_utf8(secret.values.get(key)?).ok());
    value.map(|value| value.trim().to_owned()).ok_or_else(|| {
        format!("there is no labelled Secret {name} with the key {key} and this issuer in its annotation {annotation}")
    })
}

/// A request to a token endpoint, with the client's id and secret given in one of the `methods` that it takes.
pub fn client_request<'a>(
    mut request: RequestBuilder,
    methods: Option<&[String]>,
    (id, secret): (&'a str, Option<&'a str>),
    mut fields: Vec<(&'a str, &'a str)>,
) -> RequestBuilder {
    match secret {
        Some(secret) if methods.is_none_or(|methods| methods.iter().any(|way| way == "client_secret_basic")) => {
            let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encoded(id), Some(encoded(secret)));
        }
        Some(secret) => fields.extend([("client_id", id), ("client_secret", secret)]),
        None => fields.push(("client_id", id)),
    }
    let form = Serializer::new(String::new()).extend_pairs(fields).finish();
    request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").header(ACCEPT, "application/json").body(form)
}

impl Providers {
    /// Where to send the browser.
    pub async fn begin_login(&self, attempt: &Attempt<'_>, state: &str) -> Result<Url> {
        let issuer = self.issuer(attempt.provider, attempt.instance);
        let published = issuer.published(attempt.instance).await?;
        let location = published.discovery.authorization_endpoint.as_deref().unwrap_or_default();
        let (mut url, _) = issuer.endpoint(location, &[]).map_err(|cause| issuer.unusable(&cause))?;
        let scopes = attempt.login.scopes.iter().map(String::as_str).filter(|scope| *scope != "openid");
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &attempt.login.client_id),
            ("redirect_uri", &attempt.redirect_uri),
            ("scope", &["openid"].into_iter().chain(scopes).collect::<Vec<_>>().join(" ")),
            ("state", state),
            ("nonce", &attempt.nonce()),
            ("code_challenge", &challenge(&attempt.verifier)),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    /// Who logged in, given the code that the browser came back with.
    pub async fn finish_login(&self, attempt: &Attempt<'_>, code: &str, desired: &Desired) -> Result<Verified> {
        let Attempt { instance, provider, login, .. } = attempt;
        let (issuer, private) = (self.issuer(provider, instance), &instance.private_destinations);
        let published = issuer.published(instance).await?;
        let exchange = async {
            let location = published.discovery.token_endpoint.as_deref().unwrap_or_default();
            let request = issuer.request(Method::POST, location, private)?;
            let secret = login.client_secret.as_ref().map(|source| client_secret(desired, &provider.issuer, source));
            let secret = secret.transpose()?;
            let mut fields = vec![("grant_type", "authorization_code"), ("code", code)];
            fields.extend([("redirect_uri", &*attempt.redirect_uri), ("code_verifier", &*attempt.verifier)]);
            let methods = published.discovery.token_endpoint_auth_methods_supported.as_deref();
            let request = client_request(request, methods, (&login.client_id, secret.as_deref()), fields);
            read::<Granted>("the ID token", request).await
        };
        let granted = exchange.await.map_err(|cause| issuer.unusable(&cause))?;

        let (mut claims, _) = issuer.verify(&granted.id_token, &login.client_id, instance).await?;
        if claims.text("nonce") != Some(&attempt.nonce()) || claims.text("azp").is_some_and(|to| to != login.client_id)
        {
            return Err(Code::Unauthenticated.because("The provider's answer belongs to another login."));
        }
        // A provider may keep all but the subject's id out of the ID token.
        if [&provider.subject_claim, &provider.groups_claim].iter().any(|claim| claims.get(claim).is_none())
            && let (Some(location), Some(token)) = (&published.discovery.userinfo_endpoint, granted.access_token)
        {
            let ask = async {
                read::<Claims>("the user's claims", issuer.request(Method::GET, location, private)?.bearer_auth(token))
                    .await
            };
            let more = ask.await.map_err(|cause| issuer.unusable(&cause))?;
            if more.text("sub").is_none_or(|subject| Some(subject) != claims.text("sub")) {
                return Err(
                    Code::Unauthenticated.because("The provider described another user than the one who logged in.")
                );
            }
            claims.complete(more);
        }
        claims.identify(provider, instance)
    }
}
