//! A laptop's resources: what the API stored, under what the files declare.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::anyhow;
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use mcplane_crds::{Kind, McpInstance, Resource, instance, manifest, origin};
use mcplane_plan::desired::{Desired, Resources, Write, WriteError};
use mcplane_store::{Store, Topic};
use tokio::sync::{Mutex, watch};
use uuid::Uuid;

/// The setting that remembers a claim, so that it outlasts the file or the resource that made it.
const OWNER: &str = "owner";

type Set = BTreeMap<(Kind, String), Resource>;

#[derive(Clone, Default)]
struct State {
    stored: Set,
    declared: Set,
    owner: Option<String>,
    /// How many changes the store had counted when it was read. Only a shared store counts them.
    version: i64,
}

#[derive(Clone)]
pub struct LocalResources {
    store: Arc<Store>,
    state: Arc<Mutex<State>>,
    desired: watch::Sender<Arc<Desired>>,
}

fn key(resource: &Resource) -> (Kind, String) {
    (resource.kind(), resource.name().to_owned())
}

/// Fills in what the Kubernetes API would.
fn stamp(resource: &mut Resource, previous: Option<&Resource>, uid: Uuid) {
    let step = i64::from(previous.is_none_or(|previous| !previous.same_content(resource)));
    let previous = previous.map(Resource::metadata).cloned().unwrap_or_default();
    let metadata = resource.metadata_mut();
    metadata.namespace = None;
    metadata.uid = previous.uid.or_else(|| Some(uid.to_string()));
    metadata.generation = Some(previous.generation.unwrap_or(0) + step);
    metadata.creation_timestamp = previous.creation_timestamp.or_else(|| Some(Time(Timestamp::now())));
}

impl State {
    async fn read(&mut self, store: &Store) -> anyhow::Result<()> {
        // The count first: if it is older than the rest, the next write is refused.
        self.version = store.counters().await?.get(&Topic::Resources).copied().unwrap_or(0);
        self.owner = store.setting(OWNER).await?;
        self.stored.clear();
        for object in store.resources().await? {
            let resource = manifest::restore(object)
                .map_err(|faults| anyhow!("a stored resource cannot be read: {}", faults[0]))?;
            self.stored.insert(key(&resource), resource);
        }
        Ok(())
    }

    fn merged(&self) -> Desired {
        let mut desired = Desired::default();
        self.stored.values().chain(self.declared.values()).cloned().for_each(|resource| desired.insert(resource));
        let instance =
            desired.instance.get_or_insert_with(|| McpInstance::new(instance::NAME, Default::default()).into());
        if instance.spec.owner_subject.is_none() {
            Arc::make_mut(instance).spec.owner_subject.clone_from(&self.owner);
        }
        desired
    }
}

impl LocalResources {
    pub async fn open(store: Arc<Store>, declared: Vec<Resource>) -> anyhow::Result<Self> {
        let mut state = State::default();
        state.read(&store).await?;
        let resources = Self { store, state: Arc::new(Mutex::new(state)), desired: watch::Sender::default() };
        resources.declare(declared).await?;
        Ok(resources)
    }

    /// Replaces what the files declare. Returns each resource that changed, and how.
    pub(crate) async fn declare(&self, resources: Vec<Resource>) -> mcplane_store::Result<Vec<(String, &'static str)>> {
        let mut state = self.state.lock().await;
        let mut declared = Set::new();
        let mut changes = Vec::new();
        for mut resource in resources {
            let key = key(&resource);
            let label = format!("{}/{}", resource.kind(), resource.name());
            let previous = state.declared.get(&key);
            // The same after a restart, so that consent and pins stay.
            stamp(&mut resource, previous, Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("mcplane:{label}").as_bytes()));
            match previous {
                None if state.stored.contains_key(&key) => {
                    tracing::warn!(
                        "{label} is declared in a file, which hides the one that was applied through the API"
                    );
                    changes.push((label, "configured"));
                }
                None => changes.push((label, "created")),
                Some(previous) if !previous.same_content(&resource) => changes.push((label, "configured")),
                Some(_) => {}
            }
            declared.insert(key, resource);
        }
        let gone = state.declared.keys().filter(|key| !declared.contains_key(key));
        changes.extend(gone.map(|(kind, name)| (format!("{kind}/{name}"), "deleted")));
        let next = State { declared, ..state.clone() };
        self.publish(&mut state, next).await?;
        Ok(changes)
    }

    async fn publish(&self, state: &mut State, mut next: State) -> mcplane_store::Result<()> {
        let desired = next.merged();
        if let Some(owner) = desired.instance.as_ref().and_then(|instance| instance.spec.owner_subject.as_ref())
            && next.owner.as_ref() != Some(owner)
        {
            next.owner = Some(owner.clone());
            self.store.set(OWNER, owner).await?;
            self.store.write_resources(None, Vec::new()).await?;
        }
        *state = next;
        self.desired.send_replace(desired.into());
        Ok(())
    }

    async fn write_all(self, writes: Vec<Write>) -> Result<(), WriteError> {
        let failed = |error: mcplane_store::Error| WriteError::Unavailable(error.into());
        let mut state = self.state.lock().await;
        let mut next = state.clone();
        let mut changes = Vec::new();
        for write in writes {
            let key = match &write {
                Write::Put(resource) => key(resource),
                Write::Delete(kind, name) => (*kind, name.clone()),
            };
            let kind = key.0.to_string();
            let name = key.1.clone();
            if let Some(file) = next.declared.get(&key).and_then(|declared| origin::file(declared.metadata())) {
                return Err(WriteError::Conflict(format!("{kind}/{name} is declared in {file}. Change it there.")));
            }
            let previous = next.stored.remove(&key);
            if let Write::Put(mut resource) = write {
                stamp(&mut resource, previous.as_ref(), Uuid::new_v4());
                changes.push((kind, name, Some(resource.expose())));
                next.stored.insert(key, resource);
            } else {
                changes.push((kind, name, None));
            }
        }
        let version = self.store.write_resources(Some(state.version), changes).await.map_err(failed)?;
        let conflict = "Another gateway changed the resources at the same time. Try again.";
        next.version = version.ok_or_else(|| WriteError::Conflict(conflict.into()))?;
        self.publish(&mut state, next).await.map_err(failed)
    }
}

#[async_trait]
impl Resources for LocalResources {
    fn watch(&self) -> watch::Receiver<Arc<Desired>> {
        self.desired.subscribe()
    }

    async fn reload(&self) -> Result<(), WriteError> {
        let mut state = self.state.lock().await;
        let mut next = state.clone();
        next.read(&self.store).await.map_err(|error| WriteError::Unavailable(error.into()))?;
        self.publish(&mut state, next).await.map_err(|error| WriteError::Unavailable(error.into()))
    }

    async fn write(&self, writes: Vec<Write>) -> Result<(), WriteError> {
        // On its own task, so that a client who hangs up cannot leave the store ahead of what is in force.
        tokio::spawn(self.clone().write_all(writes)).await.map_err(|error| WriteError::Unavailable(error.into()))?
    }
}
