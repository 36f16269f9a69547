//! How a gateway reaches the servers that the operator runs.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use mcplane_crds::McpServer;
use mcplane_crds::server::Reason;
use mcplane_mcp::Failure;
use mcplane_mcp::client::{Client, HandshakeOptions};
use mcplane_mcp::process::{LogPage, LogPosition};
use mcplane_mcp::remote::Remote;
use mcplane_mcp::supervisor::{Handle, Source, Supervisor};
use mcplane_mcp::transport::{Endpoint, Pool};
use mcplane_plan::desired::{Desired, Key};
use mcplane_plan::keys::Keys;
use mcplane_plan::plan::Planned;
use mcplane_plan::workload::{Started, Workloads, time_until};
use mcplane_sidecar::{CopyRequest, PORT, REVISION, route};
use secrecy::ExposeSecret;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{Cluster, object_name, status};

/// How long a pod that is said to be running may stay out of reach before that counts as a failure. Its Service, and
/// the operator's report on it, both lag behind the pod.
const ROUTING_GRACE: Duration = Duration::from_secs(20);
const REDIAL_PAUSE: Duration = Duration::from_millis(250);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// Far more than a sidecar keeps. The pod runs untrusted code, so its answers are bounded like any server's.
const MAX_LOG_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Sidecars {
    cluster: Cluster,
    desired: watch::Receiver<Arc<Desired>>,
    keys: watch::Receiver<Keys>,
    pool: Arc<Pool>,
}

impl Sidecars {
    pub fn new(cluster: Cluster, desired: watch::Receiver<Arc<Desired>>, keys: watch::Receiver<Keys>) -> Self {
        Self { cluster, desired, keys, pool: Arc::default() }
    }

    fn sidecar(&self, planned: &Planned) -> Sidecar {
        Sidecar {
            sidecars: self.clone(),
            server: planned.server.clone(),
            revision: planned.revision.clone(),
            copy: None,
        }
    }
}

#[async_trait]
impl Workloads for Sidecars {
    async fn attach(&self, planned: &Planned) -> (Handle, Option<Supervisor>) {
        let supervisor = Supervisor::start(self.sidecar(planned), planned.settings(), None);
        (supervisor.handle.clone(), Some(supervisor))
    }

    async fn logs(&self, planned: &Planned, after: Option<&LogPosition>) -> Result<LogPage, Failure> {
        let server = self.desired.borrow().servers.get(&planned.key()).cloned();
        // A sleeping server has no pod, and so no log.
        if server.as_deref().and_then(status::workload).is_some_and(|pod| Reason::of(pod) == Some(Reason::Sleeping)) {
            return Ok(LogPage::default());
        }
        let query = after.map(|after| format!("?{after}")).unwrap_or_default();
        let read = async {
            let mut response = self.sidecar(planned).send(Method::GET, &format!("{}{query}", route::LOGS)).await?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(|_| Failure::Interrupted)? {
                body.extend(chunk);
                if body.len() > MAX_LOG_BYTES {
                    return Err(Failure::TooLarge);
                }
            }
            serde_json::from_slice(&body).map_err(|_| Failure::Malformed)
        };
        timeout(REQUEST_TIMEOUT, read).await.unwrap_or(Err(Failure::Timeout))
    }

    /// A sidecar that is out of reach has no child to restart, and the reconnection that follows reports that.
    async fn restart(&self, planned: &Planned) {
        let _ = timeout(REQUEST_TIMEOUT, self.sidecar(planned).send(Method::POST, route::RESTART)).await;
    }

    fn start_copy(&self, planned: &Planned, subject: &str, conversation: Option<&str>) -> Option<Started> {
        let copy = CopyRequest {
            subject: subject.into(),
            conversation: conversation.map(Into::into),
            key: planned.user_key.as_ref().map(|key| key.expose_secret().into()),
        };
        let sidecar = Sidecar { copy: Some(copy), ..self.sidecar(planned) };
        Some((Supervisor::start(sidecar, planned.settings(), None), None))
    }

    fn condition(&self, server: &McpServer) -> Option<Condition> {
        status::workload(server).cloned()
    }

    fn awake_until(&self, planned: &Planned) -> Option<Timestamp> {
        awake_until(&self.desired.borrow(), &planned.key())
    }

    async fn keep_awake(&self, planned: &Planned, until: Timestamp) -> bool {
        let key = planned.key();
        let mut desired = self.desired.clone();
        loop {
            let Some(seen) = desired.borrow().servers.get(&key).cloned() else { return false };
            if status::awake_until(&seen) >= Some(until) {
                return true;
            }
            let is_newer =
                |desired: &Arc<Desired>| desired.servers.get(&key).is_none_or(|now| !Arc::ptr_eq(now, &seen));
            if status::keep_awake(&self.cluster, &seen, until).await.is_err()
                || !timeout(REQUEST_TIMEOUT, desired.wait_for(is_newer)).await.is_ok_and(|shown| shown.is_ok())
            {
                return false;
            }
        }
    }

    async fn woken(&self, planned: &Planned) {
        let key = planned.key();
        let mut desired = self.desired.clone();
        let is_awake =
            |desired: &Arc<Desired>| awake_until(desired, &key).is_some_and(|time| !time_until(time).is_zero());
        if desired.wait_for(is_awake).await.is_err() {
            std::future::pending().await
        }
    }

    fn margin(&self) -> Duration {
        status::AWAKE_MARGIN
    }
}

fn awake_until(desired: &Desired, key: &Key) -> Option<Timestamp> {
    status::awake_until(desired.servers.get(key)?)
}

/// The sidecar of one revision of one server.
struct Sidecar {
    sidecars: Sidecars,
    server: Arc<McpServer>,
    revision: String,
    /// Absent for the server's own process.
    copy: Option<CopyRequest>,
}

impl Sidecar {
    /// Made anew for each use, since the key can be replaced.
    fn endpoint(&self, route: &str) -> Result<Endpoint, Failure> {
        let key = Key::of(&self.server.metadata);
        let keys = self.sidecars.keys.borrow();
        let url = format!("http://{}.{}.svc:{PORT}{route}", object_name(&key.name), key.namespace);
        let value = |text: String| HeaderValue::try_from(text).expect("hex digits are a valid header value");
        let mut token = value(format!("Bearer {}", keys.sidecar_token(&self.server)));
        token.set_sensitive(true);
        let mut headers =
            HeaderMap::from_iter([(AUTHORIZATION, token), (REVISION, value(keys.fingerprint(&self.revision)))]);
        headers.extend(self.copy.as_ref().map(CopyRequest::header));
        let url = url.parse().map_err(|_| Failure::UnknownHost)?;
        Ok(Endpoint { headers, is_sidecar: true, ..Endpoint::new(url) })
    }

    async fn send(&self, method: Method, route: &str) -> Result<reqwest::Response, Failure> {
        let Endpoint { url, headers, egress, is_sidecar, .. } = self.endpoint(route)?;
        let request = self.sidecars.pool.client(&url, &egress, is_sidecar)?.request(method, url).headers(headers);
        let response = request.send().await.map_err(|_| Failure::Unreachable)?;
        if response.status().is_success() { Ok(response) } else { Err(Failure::NotConnected) }
    }

    /// What the operator says of this generation's pod: that it runs, that it cannot, or nothing yet.
    fn is_running(&self, desired: &Desired) -> Option<bool> {
        let server = desired.servers.get(&Key::of(&self.server.metadata))?;
        let condition = status::workload(server)?;
        if condition.observed_generation != server.metadata.generation {
            return None;
        }
        match Reason::of(condition)? {
            Reason::Running => Some(true),
            Reason::WorkloadFailed | Reason::InvalidSpec | Reason::SandboxFailed => Some(false),
            // Any other is about an earlier plan, or says that the pod is on its way.
            _ => None,
        }
    }
}

#[async_trait]
impl Source for Sidecar {
    async fn connect(&mut self, handshake: HandshakeOptions) -> Result<Client, Failure> {
        let mut desired = self.sidecars.desired.clone();
        let mut running_since = Instant::now();
        loop {
            // Dialling earlier would leave "no such name" in the cluster's DNS cache.
            let is_running = self.is_running(&desired.borrow_and_update());
            match is_running {
                Some(true) => {}
                Some(false) => return Err(Failure::Unreachable),
                None => {
                    desired.changed().await.map_err(|_| Failure::NotConnected)?;
                    running_since = Instant::now();
                    continue;
                }
            }
            let mut remote = Remote { endpoint: self.endpoint(route::MCP)?, pool: self.sidecars.pool.clone() };
            match remote.connect(handshake.clone()).await {
                // There is no pod yet, or it is stopping, or it has an earlier revision or key.
                Err(failure)
                    if failure.needs_new_connection()
                        || matches!(failure, Failure::Interrupted | Failure::Unauthorized(_)) =>
                {
                    if running_since.elapsed() > ROUTING_GRACE {
                        return Err(Failure::Unreachable);
                    }
                    sleep(REDIAL_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// A modern server has no session to lose, so its end would otherwise go unnoticed until the next health check.
    /// The open request also tells the sidecar that a copy is still needed.
    async fn ended(&mut self) {
        let _ = self.send(Method::GET, route::ENDED).await;
    }
}
