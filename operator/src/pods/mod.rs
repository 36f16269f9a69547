//! The runtime of a cluster: each server is a pod of its own, in which the sidecar spawns it.

mod health;
pub mod image;
mod objects;
mod owned;
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{FutureExt, join_all, select_all};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Config;
use mcplane_crds::server::{Reason, Stdio};
use mcplane_crds::{McpServer, McpServerStatus};
use mcplane_kube::cache::Cache;
use mcplane_kube::{Cluster, OPERATOR, object_name, status};
use mcplane_plan::Health;
use mcplane_plan::desired::Key;
use mcplane_plan::keys::Keys;
use mcplane_plan::plan::{Planned, Target};
use mcplane_plan::workload::{Retry, Runtime};
use tokio::sync::{Mutex, watch};

use self::image::Images;
use self::objects::{INSTANCE_LABEL, ObjectBuilder, REVISION_ANNOTATION, SERVER_LABEL};
use self::owned::Owned;
pub use self::settings::PodSettings;

pub struct Pods {
    cluster: Cluster,
    settings: PodSettings,
    images: Images,
    keys: watch::Receiver<Keys>,
    /// In the order of [`objects::kinds`].
    owned: Vec<Owned>,
    pods: Cache<Pod>,
    /// Separate receivers, since each remembers which changes it has reported.
    changes: Mutex<Changes>,
    up_to_date: parking_lot::Mutex<BTreeMap<Key, UpToDate>>,
}

/// Objects that needed no write. A change to any pod causes a pass over all servers, and this keeps it cheap.
struct UpToDate {
    /// The keyed revision, and whether the server is awake. Nothing else that shapes the objects can change.
    inputs: (String, bool),
    objects: Vec<Arc<DynamicObject>>,
}

struct Changes {
    keys: watch::Receiver<Keys>,
    owned: Vec<Cache<DynamicObject>>,
    pods: Cache<Pod>,
}

impl Pods {
    pub async fn start(cluster: Cluster, settings: PodSettings, keys: watch::Receiver<Keys>) -> Self {
        let selector = Config::default().labels(&format!("{INSTANCE_LABEL}={},{SERVER_LABEL}", cluster.home));
        let owned = join_all(objects::kinds().map(|kind| Owned::start(cluster.clone(), kind, selector.clone()))).await;
        let pods = cluster.watch::<Pod, Pod>(selector).await;
        let caches = owned.iter().map(|owned| owned.cache.clone()).collect();
        let changes = Mutex::new(Changes { keys: keys.clone(), owned: caches, pods: pods.clone() });
        let images = Images::new(cluster.clone(), settings.plain_http_registries.clone());
        Self { cluster, settings, images, keys, owned, pods, changes, up_to_date: Default::default() }
    }

    async fn apply(&self, planned: &Planned, is_awake: bool) -> Result<Health, Retry> {
        let Ok(Target::Stdio(launch)) = &planned.target else { return Ok(Health::starting(&planned.server)) };
        let Self { cluster: Cluster { home, .. }, settings, .. } = self;
        let key = planned.key();
        let pod_spec = &planned.server.spec.pod().cloned().unwrap_or_default();
        let image =
            match settings.check_allowed(pod_spec, &key.namespace, home).and_then(|()| settings.image(planned, launch))
            {
                Ok(image) => image,
                Err(refusal) => return self.remove(&key).await.map(|()| refusal),
            };
        let keys = &self.keys.borrow().clone();
        let revision = &keys.fingerprint(&planned.revision);
        // A pod that an earlier operator made runs on, whatever the registry or the chart says now.
        let unless_running =
            |fault| Some(self.health(&planned.server, revision)).filter(Health::is_good).unwrap_or(fault);
        let launch = &if planned.server.spec.stdio.as_ref().is_some_and(Stdio::is_image_alone) {
            match self.images.complete(planned, launch, image, settings.pull_secrets(pod_spec)) {
                Ok(launch) => launch,
                Err(unknown) => return Ok(unless_running(unknown)),
            }
        } else {
            launch.clone()
        };
        let builder = ObjectBuilder { planned, launch, pod_spec, image, is_awake, revision, home, settings, keys };
        self.build(key, builder).await.map_err(|Retry(fault)| Retry(unless_running(fault)))?;
        Ok(if is_awake { self.health(&planned.server, revision) } else { Health::sleeping() })
    }

    async fn build(&self, key: Key, builder: ObjectBuilder<'_>) -> Result<(), Retry> {
        let inputs = (builder.revision.to_owned(), builder.is_awake);
        let is_up_to_date = |known: &UpToDate| {
            known.inputs == inputs
                && self.owned.iter().zip(&known.objects).all(|(owned, seen)| owned.is_unchanged(seen))
        };
        if self.up_to_date.lock().get(&key).is_some_and(is_up_to_date) {
            return Ok(());
        }
        self.up_to_date.lock().remove(&key);
        let mut found = Vec::new();
        for (owned, object) in self.owned.iter().zip(builder.objects()) {
            found.push(owned.apply(&object).await?);
        }
        if let Some(objects) = found.into_iter().collect() {
            self.up_to_date.lock().insert(key, UpToDate { inputs, objects });
        }
        Ok(())
    }

    fn health(&self, server: &McpServer, revision: &str) -> Health {
        let key = Key::of(&server.metadata);
        let key = key.sibling(&object_name(&key.name));
        let pods = self.pods.borrow();
        // A pod's name starts with its Deployment's, so the candidates are next to each other.
        let named_alike = pods.range(&key..).take_while(|(pod, _)| pod.name.starts_with(&key.name));
        let is_current = |pod: &&Pod| {
            pod.metadata.deletion_timestamp.is_none()
                && pod.annotations().get(REVISION_ANNOTATION).is_some_and(|found| found == revision)
        };
        let newest = named_alike.map(|(_, pod)| &**pod).filter(is_current).max_by_key(|pod| pod.creation_timestamp());
        let deployment = self.owned.last().and_then(|deployments| deployments.cache.borrow().get(&key).cloned());
        health::of(server, deployment.as_deref(), newest)
    }
}

#[async_trait]
impl Runtime for Pods {
    fn existing(&self) -> Vec<Key> {
        let servers: BTreeSet<_> = self.owned.iter().flat_map(Owned::servers).chain(self.images.servers()).collect();
        servers.into_iter().collect()
    }

    async fn ensure(&self, planned: &Planned) -> Result<Health, Retry> {
        self.apply(planned, true).await
    }

    /// The other objects stay, so that a wake-up is one write and finds its name in DNS.
    async fn stop_idle(&self, planned: &Planned) -> Result<Health, Retry> {
        self.apply(planned, false).await
    }

    fn stop_time(&self, planned: &Planned) -> Option<Timestamp> {
        status::awake_until(&planned.server)?.saturating_add(status::AWAKE_MARGIN).ok()
    }

    async fn remove(&self, key: &Key) -> Result<(), Retry> {
        self.images.forget(key);
        self.up_to_date.lock().remove(key);
        for owned in self.owned.iter().rev() {
            owned.delete(key).await?;
        }
        Ok(())
    }

    fn reported(&self, server: &McpServer) -> Option<Condition> {
        status::workload(server).cloned()
    }

    async fn report(&self, server: &McpServer, condition: Option<Condition>) -> Result<(), Retry> {
        let status = McpServerStatus { conditions: condition.into_iter().collect(), ..Default::default() };
        let failed = |_| Retry(Health::new(Reason::WorkloadFailed, "The status could not be written."));
        status::write(&self.cluster, OPERATOR, server, status).await.map_err(failed)
    }

    async fn changed(&self) {
        let Changes { keys, owned, pods } = &mut *self.changes.lock().await;
        let objects = owned.iter_mut().map(|cache| cache.changed().boxed());
        tokio::select! {
            _ = select_all(objects.chain([keys.changed().boxed(), pods.changed().boxed()])) => {}
            () = self.images.changed.notified() => {}
        }
    }
}
