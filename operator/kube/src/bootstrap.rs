//! What an instance needs before it can serve: its tokens, its key and an `McpInstance`. Nothing is ever overwritten.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1;
use kube::api::{Patch, PatchParams, PostParams};
use mcplane_crds::{McpInstance, McpInstanceSpec, Secret, instance};
use mcplane_mcp::supervisor::delays;
use secrecy::SecretString;
use serde_json::json;
use tokio::sync::watch;

use super::mirror::Mirror;
use super::{Cluster, OPERATOR, bounded, unless_overtaken};
use mcplane_plan::keys::{ADMIN_TOKEN, AGENT_TOKEN, KEY, Keys, MIN_SECRET_CHARS, new_key, new_token};

const TOKENS_SECRET: &str = "mcplane-tokens";
/// Apart from the tokens, so that people can be allowed to read those and not this.
const KEY_SECRET: &str = "mcplane-key";
/// On both Secrets once there has been an `McpInstance`. One that is deleted after that is not made again, since
/// an empty one would undo a claim.
const INSTANCE_CREATED: &str = "mcplane.dev/instance-created";

/// The two Secrets that hold an instance's [`Keys`].
#[derive(Clone)]
pub struct Keyring {
    cluster: Cluster,
    tokens: Mirror<Secret>,
    key: Mirror<Secret>,
    /// Whether both are one Secret that someone else keeps, and that is never written here.
    is_brought: bool,
}

impl Keyring {
    pub async fn start(cluster: Cluster, brought: Option<&str>) -> Self {
        let mirror = |name| cluster.mirror_one::<v1::Secret, Secret>(brought.unwrap_or(name));
        let (tokens, key) = tokio::join!(mirror(TOKENS_SECRET), mirror(KEY_SECRET));
        Self { cluster, tokens, key, is_brought: brought.is_some() }
    }

    /// Waits until the keys exist, and then follows them. While one is missing, the last full set stays in force.
    pub async fn keys(mut self) -> watch::Receiver<Keys> {
        if self.read().is_none() {
            tracing::info!("waiting for {ADMIN_TOKEN}, {AGENT_TOKEN} and {KEY} to be in their Secrets");
        }
        let first = loop {
            match self.read() {
                Some(keys) => break keys,
                None => self.changed().await,
            }
        };
        let (publisher, keys) = watch::channel(first);
        tokio::spawn(async move {
            while !publisher.is_closed() {
                self.changed().await;
                if let Some(keys) = self.read().filter(|keys| *keys != *publisher.borrow()) {
                    publisher.send_replace(keys);
                }
            }
        });
        keys
    }

    /// Makes whatever is missing, now and whenever it is removed. Every write is conditional, so all replicas may.
    pub async fn maintain(mut self) {
        let (mut backoff, mut last_key) = (delays(), None);
        loop {
            last_key = only(&self.key).and_then(|secret| text(&secret, KEY)).or(last_key);
            match bounded(self.complete(last_key.as_deref())).await {
                Ok(()) => {
                    backoff = delays();
                    self.changed().await;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot create the instance, its tokens or its key");
                    tokio::time::sleep(backoff.next().unwrap_or_default()).await;
                }
            }
        }
    }

    async fn complete(&self, last_key: Option<&str>) -> kube::Result<()> {
        let (tokens, key) = (only(&self.tokens), only(&self.key));
        // The lease is first taken once there are keys, and outlasts the loss of both Secrets.
        let has_run = tokens.iter().chain(&key).any(is_marked)
            || self.cluster.api::<Lease>(&self.cluster.home).get_opt(OPERATOR).await?.is_some();
        if !has_run {
            let instance = McpInstance::new(instance::NAME, McpInstanceSpec::default());
            unless_overtaken(self.cluster.api(&self.cluster.home).create(&PostParams::default(), &instance).await)?;
        }
        if self.is_brought {
            return Ok(());
        }
        // The database opens with no key but its first, so a lost one is put back and never made anew.
        match last_key.map(String::from).or_else(|| (!has_run).then(new_key)) {
            Some(value) => self.fill(KEY_SECRET, key.as_ref(), &[KEY], || value.clone()).await?,
            None => tracing::error!(
                "{KEY} is missing from the Secret {KEY_SECRET}, and the database opens with no other key. \
                 Restore it from a backup, or put in a new one and start with an empty database"
            ),
        }
        self.fill(TOKENS_SECRET, tokens.as_ref(), &[ADMIN_TOKEN, AGENT_TOKEN], new_token).await
    }

    /// Takes effect only if the Secret is still as it was `seen`. If not, the watch brings us here again.
    async fn fill(
        &self,
        name: &str,
        seen: Option<&Secret>,
        keys: &[&str],
        new: impl Fn() -> String,
    ) -> kube::Result<()> {
        let missing = keys.iter().filter(|key| seen.and_then(|secret| text(secret, key)).is_none());
        let values: BTreeMap<_, _> = missing.map(|key| (key, new())).collect();
        if values.is_empty() && seen.is_some_and(is_marked) {
            return Ok(());
        }
        tracing::info!(secret = name, keys = ?values.keys(), "filling in what is missing");
        let version = seen.and_then(|secret| secret.metadata.resource_version.as_ref());
        let metadata = json!({"name": name, "resourceVersion": version, "annotations": {INSTANCE_CREATED: "true"}});
        let secret = json!({"metadata": metadata, "stringData": values});
        let api = self.cluster.api::<v1::Secret>(&self.cluster.home);
        unless_overtaken(match seen {
            Some(_) => api.patch(name, &PatchParams::default(), &Patch::Merge(secret)).await,
            None => {
                let secret = serde_json::from_value(secret).map_err(kube::Error::SerdeError)?;
                api.create(&PostParams::default(), &secret).await
            }
        })
    }

    fn read(&self) -> Option<Keys> {
        let (tokens, key) = (only(&self.tokens)?, only(&self.key)?);
        let (admin_token, agent_token) = (strong(&tokens, ADMIN_TOKEN)?, strong(&tokens, AGENT_TOKEN)?);
        Some(Keys { admin_token, agent_token, key: strong(&key, KEY)? })
    }

    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.tokens.changed() => {}
            Ok(()) = self.key.changed() => {}
            else => std::future::pending().await,
        }
    }
}

fn is_marked(secret: &Secret) -> bool {
    secret.metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(INSTANCE_CREATED))
}

/// A weak value is someone's own, so it is neither used nor replaced.
fn strong(secret: &Secret, key: &str) -> Option<SecretString> {
    let text = text(secret, key)?;
    if text.len() < MIN_SECRET_CHARS {
        tracing::error!("{key} has fewer than {MIN_SECRET_CHARS} characters; remove it to have one generated");
        return None;
    }
    Some(text.into())
}

fn only(mirror: &Mirror<Secret>) -> Option<Secret> {
    mirror.borrow().values().next().map(|secret| Secret::clone(secret))
}

/// Trimmed, because a value that was read from a file usually ends in a line break.
fn text(secret: &Secret, key: &str) -> Option<String> {
    let bytes = secret.values.get(key)?;
    let text = str::from_utf8(bytes).map_or_else(|_| hex::encode(bytes), |text| text.trim().to_owned());
    Some(text).filter(|text| !text.is_empty())
}
