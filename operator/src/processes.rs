//! The runtime of a laptop: each server is a supervised child.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use mcplane_crds::McpServer;
use mcplane_crds::server::Reason;
use mcplane_mcp::process::{Log, Process, Watchdog};
use mcplane_mcp::supervisor::{Handle, State, Supervisor};
use mcplane_mcp::{Failure, Redactor};
use mcplane_plan::desired::Key;
use mcplane_plan::plan::{Plan, Planned, Target};
use mcplane_plan::workload::{Retry, Runtime, Workloads, time_until};
use mcplane_plan::{Health, OwnSecrets};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const MARGIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Processes {
    own_secrets: OwnSecrets,
    running: Mutex<BTreeMap<Key, Running>>,
    idle: Mutex<BTreeMap<Key, Idle>>,
    awake_until: Mutex<BTreeMap<Key, Timestamp>>,
    /// Each has its server's UID, so that a server which is deleted and declared again starts afresh.
    conditions: Mutex<BTreeMap<Key, (Option<String>, Condition)>>,
    watchdog: Arc<Watchdog>,
    stopping: TaskTracker,
    started: Notify,
    changed: Arc<Notify>,
}

struct Running {
    revision: String,
    supervisor: Supervisor,
    log: Arc<Log>,
}

struct Idle {
    /// Cancelled once the process has ended.
    ended: CancellationToken,
    log: Arc<Log>,
}

impl Processes {
    pub fn new(own_secrets: OwnSecrets) -> Self {
        Self { own_secrets, ..Self::default() }
    }

    /// Stops every child, and waits until they have ended. The workload loop must have ended.
    pub async fn shut_down(&self) {
        let all = std::mem::take(&mut *self.running.lock());
        for running in all.into_values() {
            self.stopping.spawn(running.supervisor.stop());
        }
        self.stopping.close();
        self.stopping.wait().await;
    }

    fn start(&self, planned: &Planned, predecessor: Option<Supervisor>) -> Option<Running> {
        let Ok(Target::Stdio(launch)) = &planned.target else { return None };
        let given = Redactor::for_lines(&planned.secrets);
        let own = self.own_secrets.clone();
        let log = Arc::new(Log::new(move || given.and(&own.load()), false));
        let process = Process::new(launch.clone(), log.clone(), Some(self.watchdog.clone()));
        let supervisor = Supervisor::start(process, planned.settings(), predecessor);
        Some(Running { revision: planned.revision.clone(), supervisor, log })
    }

    fn handle(&self, planned: &Planned) -> Option<Handle> {
        let running = self.running.lock();
        let current = running.get(&planned.key()).filter(|running| running.revision == planned.revision);
        current.map(|running| running.supervisor.handle.clone())
    }
}

#[async_trait]
impl Runtime for Processes {
    fn existing(&self) -> Vec<Key> {
        let running: Vec<_> = self.running.lock().keys().cloned().collect();
        running.into_iter().chain(self.idle.lock().keys().cloned()).collect()
    }

    async fn ensure(&self, planned: &Planned) -> Result<Health, Retry> {
        if let Some(handle) = self.handle(planned) {
            return Ok(match &*handle.state.borrow() {
                State::Running(_) => Health::new(Reason::Running, "The process is running."),
                State::Starting(None) => Health::starting(&planned.server),
                State::Starting(Some(failure)) | State::Down(failure) => Health::of_failure(*failure, &planned.server),
            });
        }
        // Two copies of a server may conflict over a port or a file.
        if self.idle.lock().get(&planned.key()).is_some_and(|idle| !idle.ended.is_cancelled()) {
            return Ok(Health::starting(&planned.server));
        }
        self.idle.lock().remove(&planned.key());
        let predecessor = self.running.lock().remove(&planned.key()).map(|running| running.supervisor);
        if let Some(running) = self.start(planned, predecessor) {
            let mut state = running.supervisor.handle.state.clone();
            let changed = self.changed.clone();
            tokio::spawn(async move {
                while state.changed().await.is_ok() {
                    changed.notify_one();
                }
            });
            self.running.lock().insert(planned.key(), running);
            self.started.notify_waiters();
        }
        Ok(Health::starting(&planned.server))
    }

    async fn stop_idle(&self, planned: &Planned) -> Result<Health, Retry> {
        // The lock is held to the end, so that the next caller to wake the server cannot attach to the old process.
        let awake_until = self.awake_until.lock();
        let is_due = awake_until.get(&planned.key()).is_none_or(|until| time_until(*until).is_zero());
        if !is_due {
            return Ok(Health::sleeping());
        }
        let running = self.running.lock().remove(&planned.key());
        if let Some(Running { supervisor, log, .. }) = running {
            let ended = CancellationToken::new();
            let stopped = supervisor.stop();
            let changed = self.changed.clone();
            self.idle.lock().insert(planned.key(), Idle { ended: ended.clone(), log });
            self.stopping.spawn(async move {
                stopped.await;
                ended.cancel();
                changed.notify_one();
            });
        }
        Ok(Health::sleeping())
    }

    fn stop_time(&self, planned: &Planned) -> Option<Timestamp> {
        self.awake_until(planned)?.saturating_add(MARGIN).ok()
    }

    async fn remove(&self, key: &Key) -> Result<(), Retry> {
        self.idle.lock().remove(key);
        self.conditions.lock().remove(key);
        if let Some(running) = self.running.lock().remove(key) {
            self.stopping.spawn(running.supervisor.stop());
        }
        Ok(())
    }

    fn reported(&self, server: &McpServer) -> Option<Condition> {
        let conditions = self.conditions.lock();
        let (uid, condition) = conditions.get(&Key::of(&server.metadata))?;
        (*uid == server.metadata.uid).then(|| condition.clone())
    }

    async fn report(&self, server: &McpServer, condition: Option<Condition>) -> Result<(), Retry> {
        let key = Key::of(&server.metadata);
        match condition {
            Some(condition) => self.conditions.lock().insert(key, (server.metadata.uid.clone(), condition)),
            None => self.conditions.lock().remove(&key),
        };
        Ok(())
    }

    fn forget_all_but(&self, plan: &Plan) {
        self.conditions.lock().retain(|key, _| plan.servers.contains_key(key));
    }

    async fn changed(&self) {
        self.changed.notified().await;
    }
}

#[async_trait]
impl Workloads for Processes {
    async fn attach(&self, planned: &Planned) -> (Handle, Option<Supervisor>) {
        loop {
            let started = self.started.notified();
            match self.handle(planned) {
                Some(handle) => return (handle, None),
                None => started.await,
            }
        }
    }

    async fn logs(&self, planned: &Planned) -> Result<Vec<String>, Failure> {
        let log = self.running.lock().get(&planned.key()).map(|running| running.log.clone());
        let log = log.or_else(|| self.idle.lock().get(&planned.key()).map(|idle| idle.log.clone()));
        Ok(log.map(|log| log.tail()).unwrap_or_default())
    }

    fn start_copy(&self, planned: &Planned) -> Option<(Supervisor, Arc<Log>)> {
        self.start(planned, None).map(|running| (running.supervisor, running.log))
    }

    fn condition(&self, server: &McpServer) -> Option<Condition> {
        self.reported(server)
    }

    fn awake_until(&self, planned: &Planned) -> Option<Timestamp> {
        self.awake_until.lock().get(&planned.key()).copied()
    }

    async fn keep_awake(&self, planned: &Planned, until: Timestamp) -> bool {
        let mut times = self.awake_until.lock();
        times.retain(|_, time| !time_until(time.saturating_add(MARGIN).unwrap_or(*time)).is_zero());
        times.entry(planned.key()).and_modify(|time| *time = until.max(*time)).or_insert(until);
        self.changed.notify_one();
        true
    }

    fn margin(&self) -> Duration {
        MARGIN
    }
}
