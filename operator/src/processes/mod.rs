//! The runtime of a laptop: each server is a supervised child.

mod containers;
mod folders;
mod search_path;
mod starter;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use mcplane_crds::McpServer;
use mcplane_crds::server::Reason;
use mcplane_mcp::process::{Log, LogPage, LogPosition, Process};
use mcplane_mcp::supervisor::{Handle, State, Supervisor};
use mcplane_mcp::{Failure, Redactor};
use mcplane_plan::desired::Key;
use mcplane_plan::plan::{Plan, Planned, Target};
use mcplane_plan::workload::{Retry, Runtime, SandboxState, Started, Trial, Workloads, time_until};
use mcplane_plan::{Health, OwnSecrets};
use mcplane_sandbox::{Machine, Report, Request};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::folders::Folders;
pub use self::folders::SERVERS_DIR;
pub use self::search_path::SEARCH_PATH_FILE;
use self::starter::Start;

const MARGIN: Duration = Duration::from_secs(1);

pub struct Processes {
    machine: Arc<Machine>,
    folders: Folders,
    own_secrets: OwnSecrets,
    running: Mutex<BTreeMap<Key, Running>>,
    idle: Mutex<BTreeMap<Key, Idle>>,
    awake_until: Mutex<BTreeMap<Key, Timestamp>>,
    /// Each has its server's UID, so that a server which is deleted and declared again starts afresh.
    conditions: Mutex<BTreeMap<Key, (Option<String>, Condition)>>,
    /// Each has the revision that it is for.
    sandboxes: Mutex<BTreeMap<Key, (String, Arc<SandboxState>)>>,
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
    pub fn new(machine: Machine, own_secrets: OwnSecrets) -> Self {
        Self {
            folders: Folders::new(&machine.data_directory),
            machine: Arc::new(machine),
            own_secrets,
            running: Mutex::default(),
            idle: Mutex::default(),
            awake_until: Mutex::default(),
            conditions: Mutex::default(),
            sandboxes: Mutex::default(),
            stopping: TaskTracker::new(),
            started: Notify::new(),
            changed: Arc::default(),
        }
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
        let denials = self.sandbox(planned).map(|state| state.denials.clone()).unwrap_or_default();
        Some(self.supervise(Start { planned, launch, denials, is_trial: false }, predecessor))
    }

    fn supervise(&self, start: Start, predecessor: Option<Supervisor>) -> Running {
        let planned = start.planned;
        let given = Redactor::for_lines(&planned.secrets);
        let own = self.own_secrets.clone();
        let log = Arc::new(Log::new(move || given.and(&own.load()), false));
        let process =
            Process::new(start.launch.clone(), log.clone(), Arc::new(start.starter(&self.machine, &self.folders)));
        let supervisor = Supervisor::start(process, planned.settings(), predecessor);
        Running { revision: planned.revision.clone(), supervisor, log }
    }

    fn sandbox_state(&self, planned: &Planned) -> Option<Arc<SandboxState>> {
        let Ok(Target::Stdio(launch)) = &planned.target else { return None };
        let spec = &planned.server.spec;
        let request = Request::new(spec, launch, None);
        let report = Report::of(&request, &self.machine, spec.sharing().follows_project());
        Some(Arc::new(SandboxState { report, denials: Arc::default(), since: Timestamp::now() }))
    }

    fn describe_sandbox(&self, planned: &Planned) {
        if self.sandbox(planned).is_none()
            && let Some(state) = self.sandbox_state(planned)
        {
            self.sandboxes.lock().insert(planned.key(), (planned.revision.clone(), state));
        }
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
        self.describe_sandbox(planned);
        if planned.server.spec.takes_user_key() {
            if let Some(running) = self.running.lock().remove(&planned.key()) {
                self.stopping.spawn(running.supervisor.stop());
            }
            return Ok(Health::new(Reason::Running, "A process starts for each user who has entered a key."));
        }
        if let Some(handle) = self.handle(planned) {
            return Ok(match &*handle.state.borrow() {
                State::Running(_) => Health::new(Reason::Running, "The process is running."),
                State::Starting(None) => Health::starting(&planned.server),
                State::Starting(Some(failure)) | State::Down(failure) => planned.health_of(*failure),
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
        self.describe_sandbox(planned);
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
        self.sandboxes.lock().retain(|key, _| plan.servers.contains_key(key));
        self.folders.remove_code_of_all_but(plan);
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

    async fn logs(&self, planned: &Planned, after: Option<&LogPosition>) -> Result<LogPage, Failure> {
        let log = self.running.lock().get(&planned.key()).map(|running| running.log.clone());
        let log = log.or_else(|| self.idle.lock().get(&planned.key()).map(|idle| idle.log.clone()));
        let mut page = LogPage::default();
        if let Some(log) = log {
            page.add(&log, None, after);
        }
        Ok(page)
    }

    /// Only an instance with one subject runs stdio servers here, so each process has the server's home.
    fn start_copy(&self, planned: &Planned, _: &str, _: Option<&str>) -> Option<Started> {
        self.start(planned, None).map(|running| (running.supervisor, Some(running.log)))
    }

    fn start_trial(&self, planned: &Planned) -> Option<Trial> {
        let Ok(Target::Stdio(launch)) = &planned.target else { return None };
        let sandbox = self.sandbox(planned).or_else(|| self.sandbox_state(planned))?;
        let start = Start { planned, launch, denials: sandbox.denials.clone(), is_trial: true };
        let Running { supervisor, log, .. } = self.supervise(start, None);
        Some(Trial { supervisor, log: Some(log), sandbox: Some(sandbox) })
    }

    fn sandbox(&self, planned: &Planned) -> Option<Arc<SandboxState>> {
        let sandboxes = self.sandboxes.lock();
        let (revision, state) = sandboxes.get(&planned.key())?;
        (*revision == planned.revision).then(|| state.clone())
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
