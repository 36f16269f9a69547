//! A local copy of some objects, which a watch keeps current.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use kube::core::DeserializeGuard;
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, Resource};
use mcplane_mcp::supervisor::delays;
use mcplane_plan::desired::Key;
use prometheus_client::metrics::counter::Counter;
use serde::de::DeserializeOwned;
use tokio::sync::{oneshot, watch};

use super::Cluster;

/// After an outage, a change such as a new rule can go unseen for this long.
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// Holds the last good state through any failure. The watch ends when every copy of this is dropped.
pub type Mirror<T> = watch::Receiver<Objects<T>>;
pub type Objects<T> = BTreeMap<Key, Arc<T>>;

pub trait Watchable:
    Resource<DynamicType: Clone + Send + Sync> + Clone + Debug + DeserializeOwned + Send + 'static
{
}
impl<K: Resource<DynamicType: Clone + Send + Sync> + Clone + Debug + DeserializeOwned + Send + 'static> Watchable
    for K
{
}

impl Cluster {
    /// Mirrors the objects of every watched namespace, and returns once they have been listed.
    pub async fn mirror<K, T>(&self, config: Config) -> Mirror<T>
    where
        K: Watchable + Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        T: From<K> + Send + Sync + 'static,
    {
        self.mirror_in(&self.namespaces, config, |namespace| self.api::<DeserializeGuard<K>>(namespace)).await
    }

    /// Mirrors one object of the instance's own namespace.
    pub(crate) async fn mirror_one<K, T>(&self, name: &str) -> Mirror<T>
    where
        K: Watchable + Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        T: From<K> + Send + Sync + 'static,
    {
        let config = Config::default().fields(&format!("metadata.name={name}"));
        self.mirror_in([&self.home], config, |namespace| self.api::<DeserializeGuard<K>>(namespace)).await
    }

    pub async fn mirror_in<K: Watchable, T: From<K> + Send + Sync + 'static>(
        &self,
        namespaces: impl IntoIterator<Item = &String>,
        config: Config,
        api: impl Fn(&str) -> Api<DeserializeGuard<K>>,
    ) -> Mirror<T> {
        let (objects, mirror) = watch::channel(Objects::new());
        let mut listings = Vec::new();
        for namespace in namespaces {
            let (listed, listing) = oneshot::channel::<()>();
            let is_home = *namespace == self.home;
            let (objects, failures) = (objects.clone(), self.metrics.watch_failures.clone());
            let share = Share { namespace: namespace.clone(), is_home, objects, listed: Some(listed), failures };
            tokio::spawn(share.follow(api(namespace), config.clone()));
            listings.push(listing);
        }
        futures::future::join_all(listings).await;
        mirror
    }
}

/// One namespace's part of a mirror.
struct Share<T> {
    namespace: String,
    is_home: bool,
    objects: watch::Sender<Objects<T>>,
    /// Dropped after the first listing.
    listed: Option<oneshot::Sender<()>>,
    failures: Counter,
}

impl<T> Share<T> {
    async fn follow<K: Watchable>(mut self, api: Api<DeserializeGuard<K>>, config: Config)
    where
        T: From<K>,
    {
        let (path, objects) = (api.resource_url().to_owned(), self.objects.clone());
        let mut events = std::pin::pin!(watcher(api, config).take_until(objects.closed()));
        // The library's backoff never grows while listing fails, and reaches a minute while watching does.
        let (mut listing, mut backoff) = (Objects::new(), delays());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listing.clear(),
                Ok(Event::InitApply(object)) => put(&mut listing, object, &path),
                Ok(Event::InitDone) => {
                    objects.send_modify(|objects| {
                        objects.retain(|key, _| key.namespace != self.namespace);
                        objects.append(&mut listing);
                    });
                    self.listed.take();
                    backoff = delays();
                }
                Ok(Event::Apply(object)) => objects.send_modify(|objects| put(objects, object, &path)),
                Ok(Event::Delete(object)) => {
                    objects.send_modify(|objects| drop(objects.remove(&Key::of(object.meta()))))
                }
                Err(error) => {
                    tracing::warn!(path, %error, "cannot watch");
                    self.failures.inc();
                    // A deleted namespace takes our role with it, and must not keep the others from being served.
                    if !self.is_home && is_forbidden(&error) {
                        self.listed.take();
                    }
                    tokio::time::sleep(backoff.next().unwrap_or_default().min(MAX_PAUSE)).await;
                }
            }
        }
    }
}

/// An object that cannot be decoded counts as absent, which permits the least. A policy is always decoded.
fn put<K: Resource, T: From<K>>(objects: &mut Objects<T>, object: DeserializeGuard<K>, path: &str) {
    let key = Key::of(object.meta());
    match object.0 {
        Ok(mut object) => {
            object.meta_mut().managed_fields = None;
            objects.insert(key, Arc::new(object.into()));
        }
        Err(error) => {
            tracing::error!(path, name = key.name, %error, "ignoring an object that cannot be read");
            objects.remove(&key);
        }
    }
}

fn is_forbidden(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.is_forbidden())
}
