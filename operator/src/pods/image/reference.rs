//! An image's name, read as a container runtime reads it.

use k8s_openapi::ByteString;
use serde_json::Value;

const DOCKER_HUB: &str = "registry-1.docker.io";

#[derive(Debug, PartialEq)]
pub struct Reference {
    pub host: String,
    pub repository: String,
    /// A digest or a tag.
    pub version: String,
}

/// A user and a password.
pub type Login = (String, String);

fn canonical(host: &str) -> &str {
    if matches!(host, "docker.io" | "index.docker.io") { DOCKER_HUB } else { host }
}

/// Whether the text can be one segment of a URL's path, with no meaning of its own there.
pub fn is_segment(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
    !text.is_empty() && !text.starts_with('.') && text.bytes().all(is_plain)
}

impl Reference {
    pub fn parse(image: &str) -> Option<Self> {
        let (name, digest) = image.split_once('@').map_or((image, None), |(name, digest)| (name, Some(digest)));
        let named = name.split_once('/').filter(|(first, _)| first.contains(['.', ':']) || *first == "localhost");
        let (host, path) = named.map_or((DOCKER_HUB, name), |(host, path)| (canonical(host), path));
        let (path, tag) = path.split_once(':').unwrap_or((path, "latest"));
        let library = if host == DOCKER_HUB && !path.contains('/') { "library/" } else { "" };
        let version = digest.unwrap_or(tag);
        let reference = Self { host: host.into(), repository: format!("{library}{path}"), version: version.into() };
        path.split('/').chain([host, version]).all(is_segment).then_some(reference)
    }

    /// The entry of a pull secret that is for this image. No other may be sent to its registry.
    pub fn login(&self, docker_config: &[u8]) -> Option<Login> {
        let config: Value = serde_json::from_slice(docker_config).ok()?;
        let applies = |key: &str| {
            let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
            let (host, path) = key.split_once('/').unwrap_or((key, ""));
            let is_under = format!("{}/", self.repository).starts_with(&format!("{path}/"));
            canonical(host) == self.host && (matches!(path, "" | "v1" | "v2") || is_under)
        };
        let entries = config["auths"].as_object()?.iter().filter(|(key, _)| applies(key));
        let (_, entry) = entries.max_by_key(|(key, _)| key.len())?;
        let joined = serde_json::from_value::<ByteString>(entry["auth"].clone()).ok();
        let joined = joined.and_then(|joined| String::from_utf8(joined.0).ok()).unwrap_or_default();
        let (user, password) = joined.split_once(':').or(entry["username"].as_str().zip(entry["password"].as_str()))?;
        Some((user.into(), password.into()))
    }
}
