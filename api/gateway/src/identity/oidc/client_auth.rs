//! How mcplane authenticates as an OAuth client at a token endpoint.

use http::header::{ACCEPT, CONTENT_TYPE};
use mcplane_crds::instance::ClientSecret;
use mcplane_plan::desired::Desired;
use oauth2::AuthType;
use reqwest::RequestBuilder;
use url::form_urlencoded::{Serializer, byte_serialize};

/// Whoever edits the instance chooses where the secret is sent, so the Secret itself has to name the issuer.
pub fn client_secret(
    desired: &Desired,
    issuer: &str,
    ClientSecret { name, key }: &ClientSecret,
) -> Result<String, String> {
    let annotation = ClientSecret::ISSUER_ANNOTATION;
    let secret = desired.secrets.get(&desired.key(name)).filter(|secret| {
        let meant_for = secret.metadata.annotations.as_ref().and_then(|annotations| annotations.get(annotation));
        secret.is_labelled() && meant_for.is_some_and(|meant_for| meant_for == issuer)
    });
    let value = secret.and_then(|secret| str::from_utf8(secret.values.get(key)?).ok());
    value.map(|value| value.trim().to_owned()).ok_or_else(|| {
        format!("there is no labelled Secret {name} with the key {key} and this issuer in its annotation {annotation}")
    })
}

/// `methods` are those that the endpoint supports. One that names none takes HTTP Basic.
pub fn auth_type(methods: Option<&[String]>) -> AuthType {
    let takes_basic = methods.is_none_or(|methods| methods.iter().any(|method| method == "client_secret_basic"));
    if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody }
}

/// An authenticated request to a token endpoint, for a grant that the `oauth2` crate lacks.
pub fn client_request<'a>(
    mut request: RequestBuilder,
    methods: Option<&[String]>,
    (id, secret): (&'a str, Option<&'a str>),
    mut fields: Vec<(&'a str, &'a str)>,
) -> RequestBuilder {
    match (secret, auth_type(methods)) {
        (Some(secret), AuthType::BasicAuth) => {
            let encoded = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encoded(id), Some(encoded(secret)));
        }
        (Some(secret), _) => fields.extend([("client_id", id), ("client_secret", secret)]),
        (None, _) => fields.push(("client_id", id)),
    }
    let form = Serializer::new(String::new()).extend_pairs(fields).finish();
    request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").header(ACCEPT, "application/json").body(form)
}
