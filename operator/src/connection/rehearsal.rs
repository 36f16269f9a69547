//! A dry run: connects to a spec once, and keeps nothing.

use std::sync::Arc;

use mcplane_mcp::supervisor::{State, Supervisor};
use mcplane_mcp::transport::Remote;
use mcplane_mcp::{Failure, Redactor, Version};

use super::{Connections, Session};
use crate::Verdict;
use crate::catalog::Survey;
use crate::plan::{Planned, Target};

pub struct Rehearsal {
    pub verdict: Verdict,
    pub version: Option<Version>,
    pub survey: Survey,
    pub log: Vec<String>,
}

impl From<Verdict> for Rehearsal {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, version: None, survey: Survey::default(), log: Vec::new() }
    }
}

impl Connections {
    /// Returns nothing for a stdio spec where this process may not run one.
    pub async fn rehearse(&self, planned: &Planned) -> Option<Rehearsal> {
        let (supervisor, log) = match &planned.target {
            Err(obstacle) => return Some(obstacle.clone().into()),
            Ok(Target::Stdio(_)) => {
                self.shared.workloads.rehearse(planned).map(|(supervisor, log)| (supervisor, Some(log)))?
            }
            Ok(Target::Remote(endpoint)) => {
                let remote = Remote { endpoint: (**endpoint).clone(), pool: self.shared.pool.clone() };
                (Supervisor::start(remote, planned.settings(), None), None)
            }
        };
        let mut state = supervisor.handle.state.clone();
        let outcome = state.wait_for(|state| !matches!(state, State::Starting(None))).await.map(|state| state.clone());
        let rehearsal = match outcome.unwrap_or(State::Down(Failure::NotConnected)) {
            State::Running(client) => self.examine(planned, client).await.unwrap_or_else(Rehearsal::from),
            State::Down(failure) | State::Starting(Some(failure)) => {
                Verdict::of_failure(failure, &planned.server).into()
            }
            State::Starting(None) => Verdict::starting(&planned.server).into(),
        };
        supervisor.stop().await;
        Some(Rehearsal { log: log.map(|log| log.tail()).unwrap_or_default(), ..rehearsal })
    }

    async fn examine(&self, planned: &Planned, client: Arc<mcplane_mcp::client::Client>) -> Result<Rehearsal, Verdict> {
        let version = Some(client.hello.version);
        let redactor = Redactor::new(&planned.secrets).and(&self.shared.own_secrets.load());
        let survey = Session::new(client).survey(planned, &redactor).await?;
        let verdict = Verdict::connected();
        Ok(Rehearsal { version, survey, ..verdict.into() })
    }
}
