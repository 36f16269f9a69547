//! `mcplane serve`: wires the gateway to a [`Backend`], and runs it until it is told to stop.

mod banner;
mod cluster;
pub mod data_dir;
mod database_url;
pub mod files;
mod laptop;
mod listeners;
mod local;
mod modes;
mod past_secrets;
mod pins;
mod recollection;
mod status;
mod upkeep;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use futures::future::BoxFuture;
use mcplane_operator::logs::Logs;
use mcplane_plan::OwnSecrets;
use mcplane_plan::desired::Resources;
use mcplane_plan::keys::Keys;
use mcplane_plan::plan::Planner;
use mcplane_plan::workload::Workloads;
use mcplane_store::Store;
use mcplane_upstream::connection::Connections;
use rustix::process::{Resource, Signal, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use url::Url;

use self::data_dir::DataDir;
use self::past_secrets::PastSecrets;
pub use self::recollection::Recollection;
use crate::accounts::Accounts;
use crate::audit::Audit;
use crate::gateway::Gateway;
use crate::identity::{Identity, Tokens, Verifier};
use crate::metrics::Metrics;
use crate::replicas::Replicas;
use crate::traces::Traces;
use crate::web::{self, Site};

const MAX_THREADS: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// A manifest, or a directory of them. It is watched for changes. Repeat for more.
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    /// The address to listen on.
    #[arg(long, env = "MCPLANE_LISTEN", default_value = "127.0.0.1:7400", value_name = "ADDRESS")]
    listen: String,
    /// Where the database, the tokens and the key are kept. [default: ~/.local/share/mcplane]
    #[arg(long, env = "MCPLANE_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A PostgreSQL database to use in place of SQLite. Several gateways with the same key can share one.
    #[arg(long, env = "MCPLANE_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    database_url: Option<String>,
    /// A file that holds that URL. A new user or password in it is used with no restart.
    #[arg(long, env = "MCPLANE_DATABASE_URL_FILE", value_name = "FILE", conflicts_with = "database_url")]
    database_url_file: Option<PathBuf>,
    /// The URL under which people reach this instance, if it is behind a proxy. Links use it.
    #[arg(long, env = "MCPLANE_PUBLIC_URL", value_name = "URL", value_parser = public_url)]
    public_url: Option<Url>,
    /// A further host name to answer to. Repeat for more.
    #[arg(long = "allowed-host", env = "MCPLANE_ALLOWED_HOSTS", value_delimiter = ',', value_name = "NAME")]
    allowed_hosts: Vec<String>,
    /// How many threads serve requests. [default: half the cores, at most 8]
    #[arg(long, env = "MCPLANE_THREADS", value_name = "COUNT")]
    threads: Option<NonZeroUsize>,
    /// Where an OpenTelemetry collector takes traces over HTTP, such as http://localhost:4318/v1/traces.
    #[arg(long, env = "MCPLANE_OTLP_TRACES_URL", hide_env_values = true, value_name = "URL")]
    otlp_traces_url: Option<Url>,
    #[command(flatten)]
    listeners: listeners::Arguments,
    #[command(flatten)]
    logs: Logs,
    #[command(flatten)]
    kubernetes: cluster::Arguments,
}

fn public_url(text: &str) -> Result<Url, &'static str> {
    let is_origin = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.as_str() == url.origin().ascii_serialization() + "/"
    };
    Url::parse(text).ok().filter(is_origin).ok_or("must be an http or https URL with no path")
}

/// All that differs between a laptop and a cluster.
pub struct Backend {
    pub store: Arc<Store>,
    /// They are in force by the time that the backend is returned.
    pub resources: Arc<dyn Resources>,
    pub planner: Arc<Planner>,
    pub workloads: Arc<dyn Workloads>,
    /// Follows the replacement of a token.
    pub keys: watch::Receiver<Keys>,
    pub verifiers: Vec<Arc<dyn Verifier>>,
    pub trusts_own_forms: bool,
    /// What the backend does beside the gateway. It is dropped at shutdown, and then `clean_up` runs.
    pub work: Box<dyn FnOnce(Arc<Gateway>) -> BoxFuture<'static, ()>>,
    pub clean_up: BoxFuture<'static, ()>,
}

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
    let mut stop = std::pin::pin!(stop_signal()?);
    // With this handled, a write past a limit on file size fails like one to a full disk, and does not end the process.
    let _ = signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?;
    let directory = Arc::new(DataDir::open(arguments.data_dir.clone(), arguments.database_url.clone())?);
    let listen = async || {
        let listener = TcpListener::bind(&arguments.listen).await;
        listener.with_context(|| format!("cannot listen on {}; choose another with --listen", arguments.listen))
    };
    let own_secrets = OwnSecrets::default();
    let start = async {
        // A pod can be sent traffic before it is ready, and callers must be refused rather than left in the backlog.
        if arguments.kubernetes.cluster {
            let backend = cluster::start(&arguments.kubernetes, &directory).await?;
            return anyhow::Ok((listen().await?, backend));
        }
        Ok((listen().await?, laptop::start(&arguments, directory.clone(), own_secrets.clone()).await?))
    };
    // It waits for the database, for Kubernetes and for the operator, however long they take.
    let (listener, backend) = tokio::select! {
        started = start => started?,
        () = &mut stop => return Ok(()),
    };

    if !arguments.kubernetes.cluster {
        Recollection::keep(&arguments, &directory)?;
    }
    let local_url = local_url(listener.local_addr()?);
    let site = Site { public_url: arguments.public_url, allowed_hosts: arguments.allowed_hosts, local_url };
    let Backend { store, resources, planner, workloads, keys, verifiers, trusts_own_forms, work, clean_up } = backend;
    upkeep::redact_keys(&own_secrets, &keys.borrow());
    let past_secrets = Arc::new(PastSecrets::recall(store.clone(), planner.clone()).await?);
    let key = keys.borrow().key.clone();
    let pins = Arc::new(pins::StoredPins { store: store.clone(), key: key.clone() });
    let accounts = Accounts::load(store.clone()).await?;
    let connections = Arc::new(Connections::new(planner, workloads, pins, accounts.clone(), own_secrets.clone()));
    let gateway = Arc::new(Gateway {
        identity: Identity::new(Tokens::load(store.clone(), keys.clone(), trusts_own_forms).await?, verifiers),
        audit: Audit::start(store.clone(), Arc::new(Metrics::new(connections.clone()))),
        traces: arguments.otlp_traces_url.map(Traces::start).transpose()?,
        connections,
        accounts,
        replicas: Replicas::new(store.is_shared),
        store,
        resources,
        site,
        key,
        precedents: Default::default(),
        turns: Default::default(),
        quotas: Default::default(),
        rulebooks: Default::default(),
        registries: Default::default(),
        decided: Default::default(),
        editing: Default::default(),
        stopping: Default::default(),
    });
    let listeners = arguments.listeners;
    listeners.serve_metrics(gateway.clone()).await?;
    let changes = gateway.connections.changes();
    gateway.connections.reconcile();
    let announcement = directory.announce(&gateway.site.local_url)?;
    let mut background = tokio::task::JoinSet::new();
    background.spawn(work(gateway.clone()));
    background.spawn(upkeep::run(gateway.clone(), keys, own_secrets, changes));
    if let Some((path, url)) = arguments.database_url_file.zip(arguments.database_url) {
        background.spawn(database_url::follow(path, url, gateway.store.clone()));
    }
    background.spawn(past_secrets.clone().follow());

    let leaving = CancellationToken::new();
    let router = listeners.with_farewell(web::router(&gateway), leaving.clone());
    let server = tokio::spawn(web::serve(listener, router, listeners.client_timeout, gateway.stopping.clone()));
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
        tokio::time::sleep(listeners.shutdown_delay).await;
        gateway.stopping.cancel();
        tokio::time::timeout(listeners.drain_timeout, server).await
    };
    tokio::select! {
        _ = drain => {}
        () = again => gateway.stopping.cancel(),
    }
    background.shutdown().await;
    gateway.connections.shut_down();
    clean_up.await;
    past_secrets.save().await;
    gateway.audit.flush().await;
    gateway.store.close().await;
    outcome
}

fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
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
