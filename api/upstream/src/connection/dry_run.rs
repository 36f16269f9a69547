//! A dry run: connects to a spec once, and keeps nothing.

use std::sync::Arc;

use mcplane_crds::server::Reason;
use mcplane_mcp::client::Client;
use mcplane_mcp::supervisor::{State, Supervisor};
use mcplane_mcp::transport::{Endpoint, Remote};
use mcplane_mcp::{Failure, Version};

use super::bearer::{Bearer, header_for};
use super::secrets::Secrets;
use super::{Connections, Session};
use crate::catalog::ListedTools;
use mcplane_plan::Health;
use mcplane_plan::plan::{Planned, Target};

pub struct DryRun {
    pub health: Health,
    pub version: Option<Version>,
    pub listed: ListedTools,
    pub log: Vec<String>,
}

impl From<Health> for DryRun {
    fn from(health: Health) -> Self {
        Self { health, version: None, listed: ListedTools::default(), log: Vec::new() }
    }
}

impl Connections {
    /// Returns nothing for a stdio spec where this process may not run one. A login that it takes is `subject`'s.
    pub async fn dry_run(&self, planned: &Arc<Planned>, subject: &str) -> Option<DryRun> {
        let endpoint = match &planned.target {
            Err(obstacle) => return Some(obstacle.clone().into()),
            Ok(Target::Stdio(_)) => {
                let (supervisor, log) = self.shared.workloads.rehearse(planned)?;
                let dry_run = self.attend(planned, supervisor, None).await;
                return Some(DryRun { log: log.tail(), ..dry_run });
            }
            Ok(Target::Remote(endpoint)) => (**endpoint).clone(),
        };
        let spec = &planned.server.spec;
        if spec.oauth().is_none() && spec.user_key().is_none() {
            return Some(self.dial(planned, endpoint, None).await);
        }
        let subject = if spec.is_personal() { subject } else { "" };
        let bearer = Bearer::new(planned.clone(), subject, self.shared.tokens.clone(), None);
        let with_token = Endpoint { credential: Some(bearer.clone()), ..endpoint.clone() };
        let dry_run = self.dial(planned, with_token, Some(bearer)).await;
        if dry_run.health.reason != Reason::LoginRequired {
            return Some(dry_run);
        }
        // With no login, it can still be seen whether a server is there.
        let anonymous = self.dial(planned, endpoint, None).await;
        let is_there =
            matches!(anonymous.health.reason, Reason::Connected | Reason::LoginRequired | Reason::Unauthorized);
        Some(if is_there { dry_run } else { anonymous })
    }

    /// How the server takes a user's key. Nothing, if the key cannot be put in a header.
    pub async fn try_key(&self, planned: &Arc<Planned>, key: &str) -> Option<Health> {
        let (mut endpoint, (name, value)) = (planned.endpoint()?.clone(), header_for(&planned.server.spec, key)?);
        endpoint.headers.insert(name, value);
        Some(self.dial(planned, endpoint, None).await.health)
    }

    async fn dial(&self, planned: &Arc<Planned>, endpoint: Endpoint, bearer: Option<Arc<Bearer>>) -> DryRun {
        let remote = Remote { endpoint, pool: self.shared.pool.clone() };
        self.attend(planned, Supervisor::start(remote, planned.settings(), None), bearer).await
    }

    async fn attend(&self, planned: &Arc<Planned>, supervisor: Supervisor, bearer: Option<Arc<Bearer>>) -> DryRun {
        let secrets = Secrets::new(planned.clone(), self.shared.own_secrets.clone(), bearer);
        let mut state = supervisor.handle.state.clone();
        let outcome = state.wait_for(|state| !matches!(state, State::Starting(None))).await.map(|state| state.clone());
        let dry_run = match outcome.unwrap_or(State::Down(Failure::NotConnected)) {
            State::Running(client) => examine(planned, client, &secrets).await.unwrap_or_else(DryRun::from),
            State::Down(failure) | State::Starting(Some(failure)) => {
                Health::of_failure(failure, &planned.server).into()
            }
            State::Starting(None) => Health::starting(&planned.server).into(),
        };
        supervisor.stop().await;
        dry_run
    }
}

async fn examine(planned: &Planned, client: Arc<Client>, secrets: &Secrets) -> Result<DryRun, Health> {
    let version = Some(client.hello.version);
    let listed = Session::new(client).survey(planned, &|| secrets.redactor()).await?;
    let health = Health::connected();
    Ok(DryRun { version, listed, ..health.into() })
}
