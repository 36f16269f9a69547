//! `mcplane serve`: wires the gateway to a [`Backend`], and runs it until it is told to stop.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::Context;
use mcplane_cli::local::data_dir::DataDir;
use mcplane_cli::local::{LastStart, program, running};
use mcplane_cli::serve::Arguments;
use mcplane_gateway::collector::Collector;
use mcplane_gateway::gateway::Gateway;
use mcplane_gateway::site::Site;
use rustix::process::{Resource, Signal, getrlimit, setrlimit};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::backend::Backend;
use crate::{cluster, database_url, laptop, listeners, memory};

const MAX_THREADS: usize = 8;

pub fn run(arguments: Arguments) -> anyhow::Result<()> {
    arguments.logs.start(console::colors_enabled_stderr());
    // Each client and each child needs descriptors, and the usual soft limit is 1024 or less.
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.max(Some(limit.maximum.unwrap_or(10_240).min(65_536)));
    let _ = setrlimit(Resource::Nofile, limit);
    // A call is too little work to be worth handing between threads, and the servers need cores too.
    let usual = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, MAX_THREADS));
    let threads = arguments.threads.map_or(usual, NonZeroUsize::get);
    let mut runtime = if threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.worker_threads(threads).enable_all().build()?.block_on(serve(arguments))
}

async fn serve(mut arguments: Arguments) -> anyhow::Result<()> {
    if let Some(path) = &arguments.database_url_file {
        arguments.database_url = Some(database_url::read(path)?);
    }
    let headers = arguments.otlp_headers.take().unwrap_or_default();
    let collector = arguments.otlp_traces_url.take().map(|url| Collector::new(url, &headers)).transpose()?;
    let mut stop = std::pin::pin!(stop_signal()?);
    // With this handled, a write past a limit on file size fails like one to a full disk, and does not end the process.
    let _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let directory = Arc::new(DataDir::open(arguments.data_dir.clone(), arguments.database_url.clone())?);
    let listen = async || {
        let listener = mcplane_mcp::listen(&arguments.listen).await;
        // `init` and `connect` show this too, and have no such option.
        let advice = "set MCPLANE_LISTEN to another address, or give `mcplane serve` one with --listen";
        listener.with_context(|| format!("cannot listen on {}; {advice}", arguments.listen))
    };
    let start = async {
        // A pod can be sent traffic before it is ready, and callers must be refused rather than left in the backlog.
        if arguments.kubernetes.cluster {
            let backend = cluster::start(&arguments.kubernetes, &directory).await?;
            return anyhow::Ok((listen().await?, backend));
        }
        if let Err(error) = running::register(&directory.path) {
            tracing::warn!("`mcplane stop` will not find this instance: {error:#}");
        }
        let listener = listen().await?;
        let backend = laptop::start(&arguments, directory.clone(), listener.local_addr()?.port()).await?;
        Ok((listener, backend))
    };
    // It waits for the database, for Kubernetes and for the operator, however long they take.
    let (listener, backend) = tokio::select! {
        started = start => started?,
        () = &mut stop => return Ok(()),
    };

    if !arguments.kubernetes.cluster {
        LastStart::save(&arguments, &directory)?;
        if let Err(error) = program::update_copy(&directory.path) {
            tracing::warn!("clients still run an earlier release: {error:#}");
        }
    }
    let local_url = local_url(listener.local_addr()?);
    let site = Site { public_url: arguments.public_url, allowed_hosts: arguments.allowed_hosts, local_url };
    let Backend { parts, work, clean_up } = backend;
    let store = parts.store.clone();
    let gateway = Gateway::start(parts, site, collector).await?;
    let options = arguments.listeners;
    listeners::serve_metrics(&options, gateway.clone()).await?;
    let gateway_work = gateway.clone().run();
    let announcement = directory.announce(&gateway.site.local_url)?;
    let mut background = tokio::task::JoinSet::new();
    background.spawn(work(gateway.clone()));
    background.spawn(gateway_work);
    background.spawn(memory::keep_returning());
    if let Some((path, url)) = arguments.database_url_file.zip(arguments.database_url) {
        background.spawn(database_url::follow(path, url, store));
    }

    let leaving = CancellationToken::new();
    let router = mcplane_http::router(&gateway, mcplane_rest::router().merge(mcplane_console::router(&gateway)));
    let router = listeners::with_drain(&options, router, leaving.clone());
    let server = tokio::spawn(mcplane_http::serve(listener, router, options.client_timeout, gateway.stopping.clone()));
    let outcome = tokio::select! {
        () = stop => Ok(()),
        _ = background.join_next() => Err(anyhow::anyhow!("a task that has to keep running has ended")),
    };
    tracing::info!("shutting down");
    // Before the port is given up, so that no local token follows it to its next owner.
    drop(announcement);
    let again = stop_signal()?;
    let drain = async {
        leaving.cancel();
        tokio::time::sleep(options.shutdown_delay).await;
        gateway.stopping.cancel();
        tokio::time::timeout(options.drain_timeout, async { (server.await, gateway.tasks.all_ended().await) }).await
    };
    tokio::select! {
        _ = drain => {}
        () = again => gateway.stopping.cancel(),
    }
    background.shutdown().await;
    gateway.shut_down(clean_up).await;
    outcome
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

fn local_url(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("http://localhost:{}", address.port())
    } else {
        format!("http://{address}")
    }
}
