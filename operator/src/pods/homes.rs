//! The claim that keeps a server's home, and with it its packages.
//!
//! It has no owner and is never deleted here, so what a server has stored outlasts even its `McpServer`. As on a laptop,
//! the next server of that name finds it if that runs the same package.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, VolumeResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::ResourceExt;
use kube::api::{ObjectMeta, PostParams};
use kube::runtime::watcher::Config;
use mcplane_crds::digest;
use mcplane_crds::server::Reason;
use mcplane_crds::server::runner::PackageCommand;
use mcplane_kube::cache::Cache;
use mcplane_kube::{Cluster, OPERATOR, object_name, with_timeout};
use mcplane_plan::Health;
use mcplane_plan::desired::Key;
use mcplane_plan::plan::{Planned, Target};
use mcplane_plan::workload::Retry;
use serde::Deserialize;

use super::objects::INSTANCE_LABEL;
use super::owned;

/// The chart's `servers.storage`.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StorageSettings {
    enabled: bool,
    size: Quantity,
    /// Empty for the cluster's default.
    storage_class_name: String,
}

pub struct Homes {
    cluster: Cluster,
    settings: StorageSettings,
    pub cache: Cache<PersistentVolumeClaim>,
}

/// Only a package gains by a claim. Any other server would pay for a volume, and wait for it at each start.
pub fn claim_of(planned: &Planned) -> Option<Key> {
    let Ok(Target::Stdio(launch)) = &planned.target else { return None };
    Some(planned.key().sibling(&claim_name(planned.server.name(), &launch.argv)?))
}

/// No server's name has a dot, so this is unlikely to be a claim that a person made for the server.
fn claim_name(server: &str, argv: &[String]) -> Option<String> {
    let command = PackageCommand::parse(argv)?;
    let package = digest(&(command.ecosystem.to_string(), command.package()));
    Some(format!("{}.home-{}", object_name(server), &package[..16]))
}

impl Homes {
    pub async fn start(cluster: Cluster, settings: StorageSettings, selector: Config) -> Self {
        let cache = cluster.watch::<PersistentVolumeClaim, _>(selector).await;
        Self { cluster, settings, cache }
    }

    pub fn known(&self, claim: &Key) -> Option<Arc<PersistentVolumeClaim>> {
        self.cache.borrow().get(claim).cloned()
    }

    /// Whether the claim exists and no volume serves it yet.
    pub fn is_pending(&self, claim: &Key) -> bool {
        self.known(claim).is_some_and(|claim| claim.spec.as_ref().is_some_and(|spec| spec.volume_name.is_none()))
    }

    /// Returns whether there is a claim to mount. One that exists is used even if none would be made now.
    pub async fn ensure(&self, key: &Key, metadata: ObjectMeta) -> Result<bool, Retry> {
        if self.known(key).is_some() {
            return Ok(true);
        }
        if !self.settings.enabled {
            return Ok(false);
        }
        let api = self.cluster.api::<PersistentVolumeClaim>(&key.namespace);
        match with_timeout(api.get_opt(&key.name)).await.map_err(|error| self.failed(key, error))? {
            None => self.create(key, ObjectMeta { owner_references: None, ..metadata }).await,
            Some(claim) if claim.labels().get(INSTANCE_LABEL) == Some(&self.cluster.home) => Ok(true),
            Some(_) => {
                let name = &key.name;
                let message =
                    format!("The PersistentVolumeClaim {name} exists and is not mcplane's. Rename the server.");
                Err(Retry(Health::new(Reason::WorkloadFailed, message)))
            }
        }
    }

    async fn create(&self, key: &Key, metadata: ObjectMeta) -> Result<bool, Retry> {
        let StorageSettings { size, storage_class_name: class, .. } = &self.settings;
        let requests = Some([("storage".to_owned(), size.clone())].into());
        let spec = PersistentVolumeClaimSpec {
            access_modes: Some(vec!["ReadWriteOnce".into()]),
            resources: Some(VolumeResourceRequirements { requests, limits: None }),
            storage_class_name: (!class.is_empty()).then(|| class.clone()),
            ..Default::default()
        };
        let claim = PersistentVolumeClaim { metadata, spec: Some(spec), status: None };
        let api = self.cluster.api::<PersistentVolumeClaim>(&key.namespace);
        let params = |dry_run| PostParams { dry_run, field_manager: Some(OPERATOR.into()) };
        let namespace = &key.namespace;
        let name = claim.name_any();
        // Admission fills in the default class, so a dry run shows whether there is one without a cluster-wide role.
        match with_timeout(api.create(&params(true), &claim)).await {
            Ok(tried) if tried.spec.as_ref().is_some_and(|spec| spec.storage_class_name.is_some()) => {}
            Ok(_) => return Ok(false),
            // A quota or a policy forbids claims here. The server can run without one.
            Err(kube::Error::Api(status)) if status.is_forbidden() => {
                tracing::warn!(namespace, name, error = status.message, "the server's home will not be kept");
                return Ok(false);
            }
            Err(error) => return Err(self.failed(key, error)),
        }
        tracing::info!(kind = "PersistentVolumeClaim", namespace, name, "creating");
        self.cluster.metrics.writes.inc();
        with_timeout(api.create(&params(false), &claim)).await.map_err(|error| self.failed(key, error))?;
        Ok(true)
    }

    fn failed(&self, claim: &Key, error: kube::Error) -> Retry {
        owned::failed(&self.cluster, "PersistentVolumeClaim", claim, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_is_for_one_name_and_one_package_in_any_version() {
        let name = |server, line: &str| claim_name(server, &Vec::from_iter(line.split(' ').map(String::from)));
        let first = name("notes", "npx -y notes@1.0.0").unwrap();
        assert!(first.starts_with("mcp-notes.home-"), "{first}");
        assert_eq!(name("notes", "npx -y notes@2.0.0 --verbose").unwrap(), first);
        for (server, line) in
            [("other", "npx -y notes@1.0.0"), ("notes", "npx -y other@1.0.0"), ("notes", "uvx notes==1.0.0")]
        {
            assert_ne!(name(server, line).unwrap(), first, "{server}: {line}");
        }
        assert_eq!(name("notes", "node server.js"), None);
    }
}
