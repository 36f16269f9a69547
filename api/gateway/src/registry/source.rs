//! A registry's settings: from the instance and its Secret, or else from the environment.

use std::time::Duration;

use mcplane_crds::instance::{Registry, RegistryType};
use mcplane_crds::{McpInstance, digest, gate, origin};
use mcplane_mcp::egress::Egress;
use mcplane_plan::desired::Desired;
use mcplane_registry::client::{Access, Error};
use mcplane_registry::{official, smithery};
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Serialize;
use url::Url;

use super::Registries;
use crate::caller::Caller;
use crate::problem::{Result, ensure, excerpt};

const REQUESTS_PER_MINUTE: u32 = 150;

#[derive(Clone, Serialize, JsonSchema)]
#[serde(rename = "RegistrySettings", rename_all = "camelCase")]
pub struct Source {
    pub name: String,
    pub r#type: RegistryType,
    /// As it was written, if it is valid.
    pub url: String,
    requests_per_minute: u32,
    /// Where its key comes from. Null if it has none, or one that was set for another host.
    pub key: Option<KeyOrigin>,
    #[serde(skip)]
    pub(crate) access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum KeyOrigin {
    Setting,
    Environment,
}

/// The name of the Secret with a registry's `key` and `url`. No server can have it, so no server's Secret does.
pub fn key_secret(registry: &str) -> String {
    format!("registry.{registry}")
}

impl Source {
    pub(crate) fn all(instance: &McpInstance, desired: &Desired) -> Vec<Self> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.trim().is_empty());
        instance.spec.registries.iter().map(|registry| Self::of(registry, instance, desired, variable)).collect()
    }

    fn of(
        registry: &Registry,
        instance: &McpInstance,
        desired: &Desired,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let prefix = format!("MCPLANE_REGISTRY_{}", registry.name.to_ascii_uppercase().replace('-', "_"));
        let (usual_name, public_url) = match registry.r#type {
            RegistryType::Official => ("official", official::DEFAULT_URL),
            RegistryType::Smithery => ("smithery", smithery::DEFAULT_URL),
        };
        let fallback = variable(&format!("{prefix}_URL")).or((registry.name == usual_name).then(|| public_url.into()));
        let text = registry.url.as_deref().or(fallback.as_deref()).unwrap_or(public_url);
        let is_plain = |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
        // A bad URL can come from the environment or through `kubectl`. It must not take the other registries with it.
        let valid = Url::parse(text).ok().filter(is_plain);
        let shown = if valid.is_some() { text } else { "(not valid)" };
        let url = valid.unwrap_or_else(|| Url::parse("about:blank").expect("it is a URL"));
        let is_same_host = |other: &str| Url::parse(other.trim()).is_ok_and(|other| other.origin() == url.origin());
        // Otherwise the URL may have come through the API, which must not be a way to read a key or to reach inside.
        let is_hosts_own = origin::file(&instance.metadata).is_some() || fallback.as_deref().is_some_and(is_same_host);

        let secret =
            desired.secrets.get(&desired.key(&key_secret(&registry.name))).filter(|secret| secret.is_labelled());
        let stored = |key| str::from_utf8(secret?.values.get(key)?).ok();
        let set = if stored("url").is_some_and(is_same_host) { stored("key") } else { None };
        let mut inherited = variable(&format!("{prefix}_KEY"));
        if registry.name == "smithery" {
            inherited = inherited.or_else(|| variable("SMITHERY_API_KEY"));
        }
        let (key, key_origin) = match (set, &inherited) {
            (Some(key), _) => (Some(key.trim().into()), Some(KeyOrigin::Setting)),
            (None, Some(key)) if is_hosts_own => (Some(key.trim().into()), Some(KeyOrigin::Environment)),
            _ => (None, None),
        };
        let is_restricted = gate::is_claimed(Some(instance)) && !is_hosts_own;
        let egress =
            if is_restricted { Egress::PublicAnd(instance.spec.private_destinations.clone()) } else { Egress::Open };
        let requests_per_minute =
            registry.requests_per_minute.map_or(REQUESTS_PER_MINUTE, |rate| rate.max(1).unsigned_abs());
        Self {
            name: registry.name.clone(),
            r#type: registry.r#type,
            url: shown.into(),
            requests_per_minute,
            key: key_origin,
            access: Access { url, key, egress, interval: Duration::from_secs(60) / requests_per_minute },
        }
    }

    pub fn url(&self) -> &Url {
        &self.access.url
    }

    pub(crate) fn has_smithery_key_for(&self, server: &Url) -> bool {
        self.r#type == RegistryType::Smithery && self.key.is_some() && smithery::owns(self.url(), server)
    }

    /// Whether it is the public Smithery with no key, as every instance has it at first.
    fn is_unchosen(&self) -> bool {
        self.r#type == RegistryType::Smithery && self.key.is_none() && self.url == smithery::DEFAULT_URL
    }

    /// Those that a search asks if it names none. Smithery is sent the words, so somebody has to have chosen it.
    pub(super) fn searched_by_default(mut all: Vec<Self>) -> Vec<Self> {
        if !all.iter().all(Self::is_unchosen) {
            all.retain(|source| !source.is_unchosen());
        }
        all
    }

    /// Changes with whatever could change the registry's answers.
    pub(super) fn fingerprint(&self) -> String {
        let Access { url, key, egress, .. } = &self.access;
        digest(&(url.as_str(), key.as_ref().map(ExposeSecret::expose_secret), format!("{egress:?}")))
    }

    pub(super) fn explain(&self, error: Error) -> String {
        let remedy = match error {
            Error::Unauthorized => " An admin can set its key.",
            Error::NotFound | Error::Malformed => " Check its URL.",
            Error::InvalidUrl => " Correct its url, or the variable MCPLANE_REGISTRY_<NAME>_URL.",
            _ => "",
        };
        format!("The registry {} failed: {error}.{remedy}", self.name)
    }
}

impl Registries {
    pub fn list(&self, caller: &Caller) -> Result<Vec<Source>> {
        caller.require_admin()?;
        Ok(self.sources())
    }

    pub fn get(&self, caller: &Caller, name: &str) -> Result<Source> {
        caller.require_admin()?;
        Ok(self.sources_named(Some(name))?.swap_remove(0))
    }

    /// In the order of the instance's list.
    pub(crate) fn sources(&self) -> Vec<Source> {
        let desired = self.core.desired();
        desired.instance.as_ref().map_or(Vec::new(), |instance| Source::all(instance, &desired))
    }

    /// The one with this name, or with none all.
    pub(crate) fn sources_named(&self, name: Option<&str>) -> Result<Vec<Source>> {
        let mut sources = self.sources();
        if let Some(name) = name {
            sources.retain(|source| source.name == name);
            ensure!(!sources.is_empty(), NotFound, "There is no registry {:?}.", excerpt(name));
        }
        Ok(sources)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_asks_smithery_only_once_somebody_has_chosen_it() {
        let instance = McpInstance::new("default", Default::default());
        let searched = |registries: &[Registry], set: &str| {
            let variable = |name: &str| (name == set).then(|| "https://example.com".to_owned());
            let all = registries.iter().map(|registry| Source::of(registry, &instance, &Desired::default(), variable));
            Vec::from_iter(Source::searched_by_default(all.collect()).into_iter().map(|source| source.name))
        };
        let usual = &instance.spec.registries;
        assert_eq!(searched(usual, ""), ["official"]);
        assert_eq!(searched(usual, "SMITHERY_API_KEY"), ["official", "smithery"]);
        assert_eq!(searched(usual, "MCPLANE_REGISTRY_SMITHERY_URL"), ["official", "smithery"]);
        assert_eq!(searched(&usual[1..], ""), ["smithery"]);
    }

    #[test]
    fn an_inherited_key_goes_to_the_public_service_and_not_where_the_api_points() {
        let mut instance = McpInstance::new("default", Default::default());
        instance.spec.owner_subject = Some("ops".into());
        let variable = |name: &str| (name == "SMITHERY_API_KEY").then(|| "inherited".to_owned());
        let source = |url: Option<&str>| {
            let registry = Registry { url: url.map(Into::into), ..instance.spec.registries[1].clone() };
            let source = Source::of(&registry, &instance, &Desired::default(), variable);
            (source.url, source.key, source.access.egress == Egress::Open)
        };
        assert_eq!(source(None), (smithery::DEFAULT_URL.into(), Some(KeyOrigin::Environment), true));
        assert_eq!(source(Some("https://example.com")), ("https://example.com".into(), None, false));
    }
}
