//! The runtime of a cluster: each server is a pod of its own, in which the sidecar spawns it.

mod egress;
pub mod grant;
mod health;
mod homes;
pub mod image;
mod objects;
mod owned;
mod sandboxed;
mod settings;
mod template;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{FutureExt, join_all, select_all};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::Config;
use mcplane_crds::server::Reason;
use mcplane_crds::{McpServer, McpServerStatus};
use mcplane_kube::cache::Cache;
use mcplane_kube::{Cluster, OPERATOR, object_name, status};
use mcplane_plan::Health;
use mcplane_plan::desired::Key;
use mcplane_plan::keys::Keys;
use mcplane_plan::plan::{Planned, Target};
use mcplane_plan::workload::{Retry, Runtime};
use mcplane_sidecar::proxy;
use tokio::sync::{Mutex, watch};

use self::egress::{Egress, Unlimited};
use self::homes::{Homes, claim_of};
use self::image::Images;
use self::objects::{INSTANCE_LABEL, ObjectBuilder, REVISION_ANNOTATION, SERVER_LABEL};
use self::owned::Owned;
pub use self::settings::PodSettings;

/// `Sandboxed` has a field manager of its own, so that a write of either condition leaves the other alone.
const SANDBOX_MANAGER: &str = "mcplane-operator-sandbox";

pub struct Pods {
    cluster: Cluster,
    settings: PodSettings,
    images: Images,
    keys: watch::Receiver<Keys>,
    /// In the order of [`objects::kinds`].
    owned: Vec<Owned>,
    homes: Homes,
    pods: Cache<Pod>,
    proxy: Cache<Service>,
    resolvers: Vec<IpAddr>,
    /// Separate receivers, since each remembers which changes it has reported.
    changes: Mutex<Changes>,
    up_to_date: parking_lot::Mutex<BTreeMap<Key, UpToDate>>,
}

/// Objects that needed no write. A change to any pod causes a pass over all servers, and this keeps it cheap.
struct UpToDate {
    inputs: Inputs,
    objects: Vec<Arc<DynamicObject>>,
}

/// Nothing else that shapes the objects can change.
#[derive(PartialEq)]
struct Inputs {
    /// The keyed revision.
    revision: String,
    is_awake: bool,
    proxy: Option<SocketAddr>,
    claim_version: Option<String>,
}

struct Changes {
    keys: watch::Receiver<Keys>,
    owned: Vec<Cache<DynamicObject>>,
    pods: Cache<Pod>,
    claims: Cache<PersistentVolumeClaim>,
    proxy: Cache<Service>,
}

impl Pods {
    pub async fn start(cluster: Cluster, settings: PodSettings, keys: watch::Receiver<Keys>) -> Self {
        let selector = selector(&cluster.home);
        let owned = join_all(objects::kinds().map(|kind| Owned::start(cluster.clone(), kind, selector.clone()))).await;
        let homes = Homes::start(cluster.clone(), settings.storage.clone(), selector.clone()).await;
        let pods = cluster.watch::<Pod, Pod>(selector).await;
        let proxy = cluster.watch_one::<Service, Service>(proxy::SERVICE).await;
        let changes = Mutex::new(Changes {
            keys: keys.clone(),
            owned: owned.iter().map(|owned| owned.cache.clone()).collect(),
            pods: pods.clone(),
            claims: homes.cache.clone(),
            proxy: proxy.clone(),
        });
        let images = Images::new(cluster.clone(), settings.plain_http_registries.clone());
        let resolvers = egress::resolvers(&tokio::fs::read_to_string("/etc/resolv.conf").await.unwrap_or_default());
        let up_to_date = Default::default();
        Self { cluster, settings, images, keys, owned, homes, pods, proxy, resolvers, changes, up_to_date }
    }

    async fn apply(&self, planned: &Planned, is_awake: bool) -> Result<Health, Retry> {
        let server = &planned.server;
        let (Ok(Target::Stdio(launch)), Some(stdio)) = (&planned.target, &server.spec.stdio) else {
            return Ok(Health::starting(server));
        };
        let Self { cluster: Cluster { home, .. }, settings, resolvers, .. } = self;
        let key = planned.key();
        let pod_spec = &server.spec.pod().cloned().unwrap_or_default();
        let egress = &Egress::of(stdio, &settings.egress);
        let allowed = match egress {
            Err(Unlimited::ByChart) if egress::is_declared(stdio) => Err(sandboxed::refused(sandboxed::OFF_IN_CHART)),
            _ => settings.check_allowed(pod_spec, &key.namespace, home),
        };
        let image = match allowed.and_then(|()| settings.image(planned, launch)) {
            Ok(image) => image,
            Err(refusal) => {
                self.remove(&key).await?;
                return self.report_sandbox(server, None).await.map(|()| refusal);
            }
        };
        let keys = &self.keys.borrow().clone();
        let revision = &keys.fingerprint(&planned.revision);
        // A pod that an earlier operator made runs on, whatever the registry or the chart says now.
        let unless_running = |fault| Some(self.health(planned, revision)).filter(Health::is_good).unwrap_or(fault);
        let launch = &if stdio.is_image_alone() {
            match self.images.complete(planned, launch, image, settings.pull_secrets(pod_spec)) {
                Ok(launch) => launch,
                Err(unknown) => return Ok(unless_running(unknown)),
            }
        } else {
            launch.clone()
        };
        let proxy = match egress.as_ref().is_ok_and(Egress::uses_proxy).then(|| self.proxy_address()).transpose() {
            Ok(proxy) => proxy,
            Err(missing) => return Ok(unless_running(missing)),
        };
        let builder = ObjectBuilder {
            planned,
            launch,
            pod_spec,
            image,
            is_awake,
            claim: None,
            egress,
            proxy,
            resolvers,
            revision,
            home,
            settings,
            keys,
        };
        self.build(key, builder).await.map_err(|Retry(fault)| Retry(unless_running(fault)))?;
        let found = self.current_pod(server, revision).as_deref().and_then(sandboxed::enforcement);
        self.report_sandbox(server, sandboxed::condition(server, egress, found, Timestamp::now())).await?;
        Ok(if is_awake { self.health(planned, revision) } else { Health::sleeping() })
    }

    /// A pod with no DNS has to be given the address.
    fn proxy_address(&self) -> Result<SocketAddr, Health> {
        let services = self.proxy.borrow();
        let address = services.values().find_map(|service| service.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok());
        let missing = || format!("The Service {} is missing. Install the chart again.", proxy::SERVICE);
        Ok(SocketAddr::new(address.ok_or_else(|| Health::new(Reason::WorkloadFailed, missing()))?, proxy::PORT))
    }

    async fn build(&self, key: Key, mut builder: ObjectBuilder<'_>) -> Result<(), Retry> {
        let claim = if builder.declares_home() { None } else { claim_of(builder.planned) };
        let inputs = Inputs {
            revision: builder.revision.to_owned(),
            is_awake: builder.is_awake,
            proxy: builder.proxy,
            claim_version: claim.as_ref().and_then(|claim| self.homes.known(claim)?.resource_version()),
        };
        let is_up_to_date = |known: &UpToDate| {
            known.inputs == inputs
                && self.owned.iter().zip(&known.objects).all(|(owned, seen)| owned.is_unchanged(seen))
        };
        if self.up_to_date.lock().get(&key).is_some_and(is_up_to_date) {
            return Ok(());
        }
        self.up_to_date.lock().remove(&key);
        if let Some(claim) = claim
            && self.homes.ensure(&claim, builder.metadata(&claim.name)).await?
        {
            builder.claim = Some(claim.name.clone());
        }
        let mut found = Vec::new();
        for (owned, object) in self.owned.iter().zip(builder.objects()) {
            found.push(owned.apply(&object).await?);
        }
        if let Some(objects) = found.into_iter().collect() {
            self.up_to_date.lock().insert(key, UpToDate { inputs, objects });
        }
        Ok(())
    }

    fn current_pod(&self, server: &McpServer, revision: &str) -> Option<Arc<Pod>> {
        let key = Key::of(&server.metadata).sibling(&object_name(server.name()));
        let pods = self.pods.borrow();
        // A pod's name starts with its Deployment's, so the candidates are next to each other.
        let named_alike = pods.range(&key..).take_while(|(pod, _)| pod.name.starts_with(&key.name));
        let is_current = |pod: &&Arc<Pod>| {
            pod.metadata.deletion_timestamp.is_none()
                && pod.annotations().get(REVISION_ANNOTATION).is_some_and(|found| found == revision)
        };
        named_alike.map(|(_, pod)| pod).filter(is_current).max_by_key(|pod| pod.creation_timestamp()).cloned()
    }

    fn health(&self, planned: &Planned, revision: &str) -> Health {
        let server = &planned.server;
        let key = Key::of(&server.metadata);
        let name = key.sibling(&object_name(&key.name));
        let deployment = self.owned.last().and_then(|deployments| deployments.cache.borrow().get(&name).cloned());
        let pod = self.current_pod(server, revision);
        let awaits_volume = claim_of(planned).is_some_and(|claim| self.homes.is_pending(&claim));
        health::of(server, deployment.as_deref(), pod.as_deref(), awaits_volume)
    }

    async fn report_sandbox(&self, server: &McpServer, condition: Option<Condition>) -> Result<(), Retry> {
        if condition.as_ref() == sandboxed::reported(server) {
            return Ok(());
        }
        self.write_status(SANDBOX_MANAGER, server, condition).await
    }

    async fn write_status(&self, manager: &str, server: &McpServer, condition: Option<Condition>) -> Result<(), Retry> {
        let status = McpServerStatus { conditions: condition.into_iter().collect(), ..Default::default() };
        let failed = |_| Retry(Health::new(Reason::WorkloadFailed, "The status could not be written."));
        status::write(&self.cluster, manager, server, status).await.map_err(failed)
    }
}

/// Selects what the instance in this namespace has made for its servers.
pub fn selector(home: &str) -> Config {
    Config::default().labels(&format!("{INSTANCE_LABEL}={home},{SERVER_LABEL}"))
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
        use Reason::*;
        let reason = condition.as_ref().and_then(Reason::of);
        // With any other reason there is no pod to speak of.
        if !matches!(reason, Some(Running | Starting | Sleeping | WorkloadFailed | SandboxFailed)) {
            self.report_sandbox(server, None).await?;
        }
        self.write_status(OPERATOR, server, condition).await
    }

    async fn changed(&self) {
        let Changes { keys, owned, pods, claims, proxy } = &mut *self.changes.lock().await;
        let objects = owned.iter_mut().map(|cache| cache.changed().boxed());
        let others =
            [keys.changed().boxed(), pods.changed().boxed(), claims.changed().boxed(), proxy.changed().boxed()];
        tokio::select! {
            _ = select_all(objects.chain(others)) => {}
            () = self.images.changed.notified() => {}
        }
    }
}
