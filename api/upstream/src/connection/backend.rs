//! Chooses how a server is reached: through its stdio workload, as a remote MCP endpoint, or as a REST API.
//!
//! No other file of this crate tells the kinds apart, so a new kind of [`Target`] needs code only here.

use std::borrow::Cow;
use std::sync::Arc;

use mcplane_crds::server::WithheldTool;
use mcplane_mcp::Failure;
use mcplane_mcp::process::{LogPage, LogPosition};
use mcplane_mcp::remote::Remote;
use mcplane_mcp::supervisor::{Handle, Supervisor};
use mcplane_mcp::transport::Endpoint;
use mcplane_plan::Health;
use mcplane_plan::plan::{Planned, Target};
use mcplane_plan::workload::{Started, Trial};
use tokio::task::spawn_blocking;

use super::bearer::Bearer;
use super::secrets::Secrets;
use super::{Context, Session};
use crate::catalog::ListedTools;
use crate::openapi::{RestApi, list_operations};

/// What a server is given beside the headers or the variables of its spec.
#[derive(Clone, Default)]
pub(super) struct Auth {
    pub bearer: Option<Arc<Bearer>>,
    pub headers: http::HeaderMap,
}

impl Context {
    /// Also returns the supervisor if the caller is to own it. The connection then ends when that is dropped.
    pub(super) async fn connect(&self, planned: &Planned, auth: Auth) -> (Handle, Option<Supervisor>) {
        match &planned.target {
            Ok(Target::Remote(endpoint)) => {
                let supervisor = self.connect_remote(planned, endpoint, auth);
                (supervisor.handle.clone(), Some(supervisor))
            }
            Ok(Target::Stdio(_)) | Err(_) => self.workloads.attach(planned).await,
        }
    }

    /// Returns `None` for a stdio server where this process may not run one.
    pub(super) async fn connect_for_trial(&self, planned: &Planned, auth: Auth) -> Result<Option<Trial>, Failure> {
        Ok(match &planned.target {
            Ok(Target::Remote(endpoint)) => {
                Some(Trial { supervisor: self.connect_remote(planned, endpoint, auth), log: None, sandbox: None })
            }
            Ok(Target::Stdio(_)) => self.workloads.start_trial(&*with_key(planned, auth).await?),
            Err(_) => None,
        })
    }

    /// A separate connection, for a copy or for one user.
    pub(super) async fn connect_for(
        &self,
        planned: &Planned,
        auth: Auth,
        subject: &str,
        conversation: Option<&str>,
    ) -> Result<Started, Failure> {
        if let Some(endpoint) = planned.endpoint() {
            return Ok((self.connect_remote(planned, endpoint, auth), None));
        }
        self.workloads.start_copy(&*with_key(planned, auth).await?, subject, conversation).ok_or(Failure::NotConnected)
    }

    pub(super) async fn list_tools(
        &self,
        planned: &Planned,
        auth: Auth,
        session: &Session,
        secrets: &Secrets,
    ) -> Result<ListedTools, Health> {
        let (Some(openapi), Some(endpoint)) = (planned.server.spec.openapi(), planned.endpoint()) else {
            return session.list_tools(planned, secrets).await;
        };
        let tools = list_operations(planned, openapi, &self.remote(endpoint, auth), &self.conversions).await?;
        secrets.spare_words_in(tools.definitions.iter().map(String::as_str));
        let redactor = secrets.redactor();
        let listed = spawn_blocking(move || {
            let definitions = Vec::from_iter(tools.definitions.into_iter().map(|json| redactor.json(json)));
            let mut listed = ListedTools::new(&definitions, None);
            let redacted = |tool: WithheldTool| WithheldTool { name: redactor.text(&tool.name).into_owned(), ..tool };
            listed.withheld.splice(..0, tools.withheld.into_iter().map(redacted));
            listed
        });
        listed.await.map_err(|_| planned.health_of(Failure::NotConnected))
    }

    pub(super) async fn restart_process(&self, planned: &Planned) {
        if let Ok(Target::Stdio(_)) = planned.target {
            self.workloads.restart(planned).await;
        }
    }

    pub(super) async fn logs(&self, planned: &Planned, after: Option<&LogPosition>) -> Result<LogPage, Failure> {
        match planned.target {
            Ok(Target::Stdio(_)) => self.workloads.logs(planned, after).await,
            Ok(Target::Remote(_)) | Err(_) => Ok(LogPage::default()),
        }
    }

    fn connect_remote(&self, planned: &Planned, endpoint: &Endpoint, auth: Auth) -> Supervisor {
        let remote = self.remote(endpoint, auth);
        match planned.server.spec.openapi() {
            Some(_) => Supervisor::start(RestApi::new(remote, &planned.server.spec), planned.settings(), None),
            None => Supervisor::start(remote, planned.settings(), None),
        }
    }

    fn remote(&self, endpoint: &Endpoint, auth: Auth) -> Remote {
        let mut endpoint = Endpoint { credential: auth.bearer.map(|bearer| bearer as _), ..endpoint.clone() };
        endpoint.headers.extend(auth.headers);
        Remote { endpoint, pool: self.pool.clone() }
    }
}

/// A process gets its user's key when it starts. A new key ends the link, and so the process.
async fn with_key(planned: &Planned, auth: Auth) -> Result<Cow<'_, Planned>, Failure> {
    Ok(match auth.bearer {
        Some(bearer) => Cow::Owned(planned.with_user_key(&bearer.value().await?)),
        None => Cow::Borrowed(planned),
    })
}
