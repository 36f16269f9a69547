//! The egress proxy: connects each server's sidecar to the hosts that the server may reach, and to no others.

mod directory;
mod slots;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use mcplane_kube::Cluster;
use mcplane_sandbox::network::proxy::ProxyRequest;
use mcplane_sandbox::network::{Allowed, Refusal};
use mcplane_sidecar::proxy::{CLOSED_PORT, Credential, PORT, REFUSAL_HEADER, UNLISTED_PORT};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::directory::Directory;
use self::slots::Slots;

/// A sidecar sends its request at once.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Serves until it is told to stop, and then gives open connections the time of `drain`.
pub async fn run(cluster: Cluster, stop: CancellationToken, drain: Duration) -> io::Result<()> {
    let Some(directory) = stop.run_until_cancelled(Directory::start(&cluster)).await else { return Ok(()) };
    // These come first: a pod that finds the proxy's port open takes a failure at these for a policy's work.
    for port in [UNLISTED_PORT, CLOSED_PORT] {
        let listener = listen(port).await?;
        tokio::spawn(async move {
            loop {
                accept(&listener).await;
            }
        });
    }
    let connections = TaskTracker::new();
    // It goes on accepting during the drain, since the Service may still send connections here.
    tokio::spawn(serve(listen(PORT).await?, Arc::new(directory), connections.clone()));
    stop.cancelled().await;
    connections.close();
    let _ = timeout(drain, connections.wait()).await;
    Ok(())
}

async fn listen(port: u16) -> io::Result<TcpListener> {
    mcplane_mcp::listen(&format!("[::]:{port}")).await
}

async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(_) => sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}

async fn serve(listener: TcpListener, directory: Arc<Directory>, connections: TaskTracker) {
    let slots = Slots::default();
    loop {
        let (client, source) = accept(&listener).await;
        let Some(slot) = slots.take(source.ip()) else { continue };
        let directory = directory.clone();
        connections.spawn(async move {
            let _ = pass_on(client, &directory).await;
            drop(slot);
        });
    }
}

async fn pass_on(client: TcpStream, directory: &Directory) -> io::Result<()> {
    let request = timeout(REQUEST_TIMEOUT, ProxyRequest::read(client)).await??;
    let credential = request.head.authorization.as_deref().and_then(Credential::parse);
    let Some((rules, credential)) = credential.and_then(|sent| Some((directory.rules(&sent)?, sent))) else {
        return request.refuse("407 Proxy Authentication Required").await;
    };
    let allowed = Allowed { rules: Some(rules), own_ports: Vec::new(), on_attempt: Box::new(|_| ()) };
    let is_forbidden = |address| directory.is_forbidden(&request.head.host, address);
    let refusal = match allowed.connect_unless(&request.head.host, request.head.port, is_forbidden).await {
        Ok(upstream) => return request.answer(Ok(upstream)).await,
        Err(Refusal::Local(_)) => Refusal::Never,
        Err(refusal) => refusal,
    };
    // A host may hold a secret, so only the sidecar, which can redact it, logs that.
    tracing::debug!(namespace = credential.namespace, server = credential.server, ?refusal, "made no connection");
    let status = if refusal == Refusal::Unreachable { "502 Bad Gateway" } else { "403 Forbidden" };
    request.refuse(&format!("{status}\r\n{REFUSAL_HEADER}: {}", serde_json::json!(refusal))).await
}
