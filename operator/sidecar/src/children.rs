//! The server's own process, and the copies that serve one user or one conversation each.
//!
//! All gateways reach the same copy. It starts at a handshake, and ends a while after the last gateway has let go of it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use mcplane_mcp::process::{Launch, Log, LogPage, LogPosition, own_environment};
use mcplane_mcp::supervisor::{Settings, Supervisor};
use mcplane_mcp::{Failure, Redactor};
use mcplane_packages::Installing;
use mcplane_sidecar::proxy::{FORWARDING_VARIABLE, TOKEN_VARIABLE};
use mcplane_sidecar::{Config, CopyRequest};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::child::Child;
use crate::forward::Forwarder;
use crate::slow_install::ExplainSlowInstall;
use crate::user_folder::UserFolder;

/// As many as one gateway holds. Beyond that, the subject's copies that none holds end at once.
const KEPT_PER_SUBJECT: usize = 16;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Children {
    pub config: Config,
    pub stopping: CancellationToken,
    /// That of the server's own process. The sidecar's remarks go there too.
    log: Arc<Log>,
    forwarder: Option<Forwarder>,
    all: Mutex<Vec<Entry>>,
}

struct Entry {
    /// Absent for the server's own process.
    copy: Option<CopyRequest>,
    child: Arc<Child>,
    supervisor: Supervisor,
    last_held: Instant,
}

impl Entry {
    fn is_needed(&self) -> bool {
        self.copy.is_none() || Arc::strong_count(&self.child) > 1 || self.child.is_in_use()
    }
}

impl Children {
    pub async fn start(config: Config, stopping: CancellationToken) -> anyhow::Result<Arc<Self>> {
        let log = new_log(&config, None);
        let forwarder = Forwarder::from_environment(log.clone())?;
        if let Some(forwarder) = &forwarder {
            forwarder.serve_aliases().await;
        }
        let children = Arc::new(Self { config, stopping, log, forwarder, all: Mutex::default() });
        // A failure is in the log, and the first handshake meets it again.
        let _ = children.find_or_start(None);
        if let Some(users) = &children.config.users {
            tokio::spawn(children.clone().end_unneeded(users.linger));
        }
        Ok(children)
    }

    pub fn find(&self, copy: Option<&CopyRequest>) -> Option<Arc<Child>> {
        self.all.lock().iter().find(|entry| entry.copy.as_ref() == copy).map(|entry| entry.child.clone())
    }

    pub fn find_or_start(&self, copy: Option<&CopyRequest>) -> Result<Arc<Child>, Failure> {
        let users = self.config.users.as_ref();
        let has_key = copy.is_some_and(|copy| copy.key.is_some());
        if (copy.is_some() && users.is_none()) || has_key != users.is_some_and(|users| users.key_variable.is_some()) {
            return Err(Failure::NotConnected);
        }
        let mut all = self.all.lock();
        if let Some(entry) = all.iter().find(|entry| entry.copy.as_ref() == copy) {
            return Ok(entry.child.clone());
        }
        let predecessor = copy.and_then(|copy| make_room(&mut all, copy));
        let (child, supervisor) = self.launch(copy, predecessor)?;
        let child = Arc::new(child);
        all.push(Entry { copy: copy.cloned(), child: child.clone(), supervisor, last_held: Instant::now() });
        Ok(child)
    }

    fn launch(
        &self,
        copy: Option<&CopyRequest>,
        predecessor: Option<Supervisor>,
    ) -> Result<(Child, Supervisor), Failure> {
        let config = &self.config;
        // The container's environment is the image's, which the image's programs rely on.
        let inherited = own_environment().filter(|(name, _)| ![TOKEN_VARIABLE, FORWARDING_VARIABLE].contains(&&**name));
        let mut launch = Launch {
            argv: config.argv.clone(),
            environment: inherited.chain(config.environment.clone()).collect(),
            directory: config.directory.clone(),
            listener: config.listener.clone(),
        };
        let key = copy.and_then(|copy| copy.key.clone());
        let log = if copy.is_some() { new_log(config, key.as_ref()) } else { self.log.clone() };
        let mut starter = Installing::new(config.packages.clone());
        if let Some(users) = &config.users {
            let folder = UserFolder::open(users, copy.map(|copy| &*copy.subject)).map_err(|error| {
                self.log.remark(&format!("Cannot make a user's folder in {}: {error}.", users.folder.display()));
                Failure::SandboxFailed
            })?;
            folder.adapt(&mut launch);
            launch.environment.extend(users.key_variable.clone().zip(key));
            starter.folder = folder.packages.clone();
            starter.runner = Arc::new(folder);
        }
        if let Some(forwarder) = &self.forwarder {
            starter.runner = Arc::new(forwarder.around(starter.runner, log.clone()));
        }
        starter.runner = Arc::new(ExplainSlowInstall(starter.runner));
        let settings = Settings { features: config.features, startup: config.startup, roots: None };
        Ok(Child::start(launch, log, starter, settings, predecessor, self.stopping.clone()))
    }

    async fn end_unneeded(self: Arc<Self>, linger: Duration) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.all.lock().retain_mut(|entry| {
                if entry.is_needed() {
                    entry.last_held = Instant::now();
                }
                entry.is_needed() || entry.last_held.elapsed() < linger
            });
        }
    }

    /// Each line of a copy begins with whom it serves.
    pub fn logs(&self, after: Option<&LogPosition>) -> LogPage {
        let mut page = LogPage::default();
        page.add(&self.log, None, after);
        for entry in self.all.lock().iter() {
            let Some(CopyRequest { subject, conversation, .. }) = &entry.copy else { continue };
            let label =
                conversation.as_ref().map_or(subject.clone(), |conversation| format!("{subject} {conversation}"));
            page.add(&entry.child.log, Some(&label), after);
        }
        page
    }

    pub async fn restart(&self) {
        let copies: Vec<_> = self.all.lock().extract_if(.., |entry| entry.copy.is_some()).collect();
        stop(copies).await;
        if let Some(own) = self.find(None) {
            own.restart().await;
        }
    }

    pub async fn stop(&self) {
        let all = std::mem::take(&mut *self.all.lock());
        stop(all).await;
    }
}

async fn stop(entries: Vec<Entry>) {
    join_all(entries.into_iter().map(|entry| entry.supervisor.stop())).await;
}

/// Returns the process that serves the same callers with an earlier key, if there is one.
fn make_room(all: &mut Vec<Entry>, wanted: &CopyRequest) -> Option<Supervisor> {
    let is_own = |entry: &Entry| entry.copy.as_ref().is_some_and(|copy| copy.subject == wanted.subject);
    let is_replaced = |entry: &Entry| {
        is_own(entry) && entry.copy.as_ref().is_some_and(|copy| copy.conversation == wanted.conversation)
    };
    let replaced = all.iter().position(is_replaced).map(|index| all.remove(index).supervisor);
    if all.iter().filter(|entry| is_own(entry)).count() >= KEPT_PER_SUBJECT {
        all.retain(|entry| !is_own(entry) || entry.is_needed());
    }
    replaced
}

fn new_log(config: &Config, key: Option<&String>) -> Arc<Log> {
    let secrets: Vec<_> = config.secrets.iter().chain(key).cloned().collect();
    let redactor = Redactor::for_lines(&secrets);
    Arc::new(Log::new(move || redactor.clone(), true))
}
