//! What an image runs when a spec names no command. The sidecar takes the entrypoint's place, so it has to be told.

pub mod reference;
mod registry;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{LocalObjectReference, Secret};
use mcplane_crds::server::Reason;
use mcplane_kube::Cluster;
use mcplane_mcp::process::Launch;
use mcplane_mcp::supervisor::delays;
use mcplane_mcp::transport::Pool;
use mcplane_plan::Health;
use mcplane_plan::desired::Key;
use mcplane_plan::plan::Planned;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use self::reference::Reference;
use self::registry::{Error, Registry};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);

/// The part of an image's configuration that says what to run.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Program {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    working_dir: Option<String>,
}

impl Program {
    /// As in a pod, arguments replace the image's `Cmd`. The first word of `launch` stands for the image.
    fn complete(self, launch: &Launch) -> Option<Launch> {
        let given = launch.argv.get(1..).filter(|given| !given.is_empty()).map(<[_]>::to_vec);
        let argv = [self.entrypoint.unwrap_or_default(), given.or(self.cmd).unwrap_or_default()].concat();
        let directory = launch.directory.clone().or(self.working_dir.filter(|directory| !directory.is_empty()));
        (!argv.is_empty()).then(|| Launch { argv, directory, ..launch.clone() })
    }
}

/// Each lookup has a task of its own, so that a slow registry holds up no other server.
pub(super) struct Images {
    cluster: Cluster,
    plain_http: Vec<String>,
    pool: Arc<Pool>,
    lookups: Mutex<BTreeMap<Key, Lookup>>,
    pub changed: Arc<Notify>,
}

struct Lookup {
    revision: String,
    outcome: watch::Receiver<Result<Program, Health>>,
    _task: AbortOnDropHandle<()>,
}

impl Images {
    pub fn new(cluster: Cluster, plain_http: Vec<String>) -> Self {
        Self { cluster, plain_http, pool: Arc::default(), lookups: Mutex::default(), changed: Arc::default() }
    }

    /// The launch with the image's program filled in, or why that is not known yet.
    pub fn complete(
        &self,
        planned: &Planned,
        launch: &Launch,
        image: &str,
        secrets: Vec<LocalObjectReference>,
    ) -> Result<Launch, Health> {
        let reference =
            Reference::parse(image).ok_or_else(|| Health::invalid("spec.stdio.image is not an image's name."))?;
        let key = planned.key();
        let mut lookups = self.lookups.lock();
        if lookups.get(&key).is_none_or(|lookup| lookup.revision != planned.revision) {
            lookups.insert(key.clone(), self.look_up(planned, reference, secrets));
        }
        let program = lookups[&key].outcome.borrow().clone()?;
        program.complete(launch).ok_or_else(|| Health::invalid("The image has no entrypoint. Set spec.stdio.command."))
    }

    pub fn servers(&self) -> Vec<Key> {
        self.lookups.lock().keys().cloned().collect()
    }

    pub fn forget(&self, key: &Key) {
        self.lookups.lock().remove(key);
    }

    fn look_up(&self, planned: &Planned, reference: Reference, secrets: Vec<LocalObjectReference>) -> Lookup {
        let (publisher, outcome) = watch::channel(Err(Health::starting(&planned.server)));
        let api = self.cluster.api::<Secret>(&planned.key().namespace);
        let changed = self.changed.clone();
        let is_plain = self.plain_http.contains(&reference.host);
        let pool = self.pool.clone();
        let task = tokio::spawn(async move {
            for pause in delays() {
                let read = async {
                    let mut login = None;
                    for secret in &secrets {
                        let data = api.get_opt(&secret.name).await.ok().flatten().and_then(|secret| secret.data);
                        login = login.or_else(|| reference.login(&data?.get(".dockerconfigjson")?.0));
                    }
                    Registry { pool: &pool, reference: &reference, is_plain, login }.program().await
                };
                let read = timeout(LOOKUP_TIMEOUT, read).await.unwrap_or(Err(Error::Timeout));
                let failed = |error| {
                    let message = format!("The image's entrypoint cannot be read: {error}. Or set spec.stdio.command.");
                    Health::new(Reason::WorkloadFailed, message)
                };
                publisher.send_modify(|outcome| *outcome = read.map_err(failed));
                changed.notify_one();
                if publisher.borrow().is_ok() {
                    return;
                }
                sleep(pause).await;
            }
        });
        Lookup { revision: planned.revision.clone(), outcome, _task: AbortOnDropHandle::new(task) }
    }
}
