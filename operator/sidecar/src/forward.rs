//! Passes the server's connections to the egress proxy.
//!
//! Only the sidecar has the token. So it alone decides which connections count as the install's, and it can put the
//! proxy's refusals into the server's log.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use mcplane_mcp::Failure;
use mcplane_mcp::process::{Child, Launch, Log};
use mcplane_packages::{Direct, Role, Runner};
use mcplane_sandbox::network::proxy::ProxyRequest;
use mcplane_sandbox::network::{Attempt, Refusal, accept_each};
use mcplane_sandbox::{Denials, Reach, use_only_proxy};
use mcplane_sidecar::proxy::{Credential, FORWARDING_VARIABLE, Forwarding, REFUSAL_HEADER, SERVICE, TOKEN_VARIABLE};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

/// The proxy resolves the name and tries each of its addresses within this time.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_ANSWER_BYTES: usize = 2048;

#[derive(Clone)]
pub struct Forwarder {
    forwarding: Arc<Forwarding>,
    token: Arc<str>,
    log: Arc<Log>,
    denials: Arc<Denials>,
    inner: Arc<dyn Runner>,
}

impl Forwarder {
    /// It gives nothing in a pod that does not use the proxy.
    pub fn from_environment(log: Arc<Log>) -> anyhow::Result<Option<Self>> {
        let Ok(forwarding) = std::env::var(FORWARDING_VARIABLE) else { return Ok(None) };
        let forwarding = serde_json::from_str(&forwarding).context(FORWARDING_VARIABLE)?;
        let token = std::env::var(TOKEN_VARIABLE).context(TOKEN_VARIABLE)?.into();
        Ok(Some(Self { forwarding, token, log, denials: Arc::default(), inner: Arc::new(Direct) }))
    }

    /// The forwarder of one process. Its refusals go into that process's log.
    pub fn around(&self, inner: Arc<dyn Runner>, log: Arc<Log>) -> Self {
        Self { inner, log, denials: Arc::default(), ..self.clone() }
    }

    /// Listens where the pod's hosts file leads each listed name, for as long as the sidecar runs.
    pub async fn serve_aliases(&self) {
        let mut listeners = Vec::new();
        for alias in &self.forwarding.aliases {
            for port in &alias.ports {
                match TcpListener::bind((alias.address, *port)).await {
                    Ok(listener) => listeners.push(listener),
                    Err(error) => {
                        self.log.remark(&format!("Cannot pass on connections to {}:{port}: {error}.", alias.name))
                    }
                }
            }
        }
        let forwarder = self.clone();
        tokio::spawn(accept_each(listeners, move |client| forwarder.clone().pass_on_alias(client)));
    }

    async fn pass_on_alias(self, mut client: TcpStream) -> io::Result<()> {
        let meant = client.local_addr()?;
        let alias = self.forwarding.aliases.iter().find(|alias| meant.ip() == alias.address);
        let name = &alias.ok_or(io::ErrorKind::NotFound)?.name;
        let Ok(mut upstream) = self.connect(name, meant.port(), false).await else { return Ok(()) };
        client.set_nodelay(true)?;
        copy_bidirectional(&mut client, &mut upstream).await.map(drop)
    }

    /// Starts an HTTP proxy on loopback, and returns its port. It and its connections end when the handle is dropped.
    async fn serve_proxy(&self, is_install: bool) -> io::Result<(u16, AbortOnDropHandle<()>)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let port = listener.local_addr()?.port();
        let forwarder = self.clone();
        let serving = accept_each(vec![listener], move |client| forwarder.clone().pass_on_request(client, is_install));
        Ok((port, AbortOnDropHandle::new(tokio::spawn(serving))))
    }

    async fn pass_on_request(self, client: TcpStream, is_install: bool) -> io::Result<()> {
        let request = ProxyRequest::read(client).await?;
        let upstream = self.connect(&request.head.host, request.head.port, is_install).await;
        request.answer(upstream).await
    }

    async fn connect(&self, host: &str, port: u16, is_install: bool) -> Result<TcpStream, Refusal> {
        let target = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let refusal = match timeout(ANSWER_TIMEOUT, self.ask(&target, is_install)).await {
            Ok(Ok((stream, answer))) if answer.starts_with("HTTP/1.1 200 ") => return Ok(stream),
            Ok(Ok((_, answer))) => refusal_in(&answer),
            _ => None,
        };
        match refusal {
            None => self.log.remark(&format!("Cannot connect to {target}, since {SERVICE} does not serve this pod.")),
            Some(Refusal::Unreachable) => self.log.remark(&format!("{SERVICE} could not connect to {target}.")),
            Some(_) => {
                let reach = Reach { network: self.forwarding.network, hosts: Vec::new(), is_declared: true };
                self.denials.note_attempt(&Attempt { host, port: Some(port), refusal }, &reach, &self.log);
            }
        }
        Err(refusal.unwrap_or(Refusal::Unreachable))
    }

    /// Returns the connection, and the head of the proxy's answer.
    async fn ask(&self, target: &str, is_install: bool) -> io::Result<(TcpStream, String)> {
        let Forwarding { proxy, namespace, server, .. } = &*self.forwarding;
        let token = self.token.to_string();
        let credential =
            Credential { namespace: namespace.clone(), server: server.clone(), is_install, token }.header();
        let mut stream = TcpStream::connect(proxy).await?;
        stream.set_nodelay(true)?;
        stream
            .write_all(format!("CONNECT {target} HTTP/1.1\r\nProxy-Authorization: {credential}\r\n\r\n").as_bytes())
            .await?;
        // One byte at a time, since a host may speak first, right behind the head.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && head.len() < MAX_ANSWER_BYTES {
            head.push(stream.read_u8().await?);
        }
        Ok((stream, String::from_utf8_lossy(&head).into()))
    }
}

/// Each program gets a proxy of its own, so the install's is gone when the server starts.
#[async_trait]
impl Runner for Forwarder {
    async fn spawn(&self, launch: &Launch, role: Role, log: &Arc<Log>) -> Result<Child, Failure> {
        if !self.forwarding.is_only_route() {
            return self.inner.spawn(launch, role, log).await;
        }
        let is_install = !matches!(role, Role::Serve { .. });
        let (port, serving) = self.serve_proxy(is_install).await.map_err(|_| Failure::SandboxFailed)?;
        let mut launch = launch.clone();
        use_only_proxy(&mut launch, port);
        let mut child = self.inner.spawn(&launch, role, log).await?;
        child.keep(serving);
        Ok(child)
    }
}

fn refusal_in(head: &str) -> Option<Refusal> {
    serde_json::from_str(head.lines().find_map(|line| line.strip_prefix(REFUSAL_HEADER)?.strip_prefix(':'))?).ok()
}
