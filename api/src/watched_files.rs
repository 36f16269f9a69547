//! Applies the manifests given with `-f` again whenever they change.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use mcplane_cli::local::manifest_files::{Texts, parse, read};
use mcplane_crds::Resource;
use mcplane_gateway::backend::local_resources::LocalResources;
use mcplane_gateway::gateway::Gateway;
use notify::{RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// How long the files have to stay the same before they count. An editor empties a file before it fills it.
const SETTLE: Duration = Duration::from_millis(150);
/// For changes that no event announces, as behind a symbolic link or on a network drive.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

type Reading = Result<Texts, String>;

pub struct Files {
    paths: Vec<PathBuf>,
    /// What was last read, whether or not it was valid.
    seen: Option<Reading>,
}

impl Files {
    pub fn open(paths: Vec<PathBuf>) -> Result<(Self, Vec<Resource>)> {
        let texts = read(&paths)?;
        let resources = parse(&texts)?;
        Ok((Self { paths, seen: Some(Ok(texts)) }, resources))
    }

    /// Runs until it is dropped.
    pub async fn follow(mut self, resources: &LocalResources, gateway: &Gateway) {
        // A pipe can be read only once.
        if self.paths.is_empty() || self.paths.iter().any(|path| !path.is_file() && !path.is_dir()) {
            return std::future::pending().await;
        }
        let touched = Arc::new(Notify::new());
        let _watcher =
            self.watch(touched.clone()).inspect_err(|error| tracing::warn!(%error, "edits will be noticed late"));
        let read = |paths: &[PathBuf]| read(paths).map_err(|error| format!("{error:#}"));
        loop {
            let _ = timeout(POLL_INTERVAL, touched.notified()).await;
            let first = read(&self.paths);
            sleep(SETTLE).await;
            if self.seen.as_ref() == Some(&first) || first != read(&self.paths) {
                continue;
            }
            self.seen = Some(first.clone());
            if let Err(error) = self.reload(first, resources, gateway).await {
                tracing::error!("keeping the last good manifests: {error:#}");
            }
        }
    }

    async fn reload(&mut self, texts: Reading, resources: &LocalResources, gateway: &Gateway) -> Result<()> {
        let texts = texts.map_err(anyhow::Error::msg)?;
        let declared = tokio::task::spawn_blocking(move || parse(&texts)).await??;
        // Forgotten, so that a failure to store is tried again.
        gateway.declare(resources, declared).await.inspect_err(|_| self.seen = None)
    }

    /// Watches directories, because editors replace a file by renaming another onto it.
    fn watch(&self, touched: Arc<Notify>) -> notify::Result<impl Watcher + use<>> {
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                touched.notify_one();
            }
        })?;
        for path in &self.paths {
            let path = std::path::absolute(path)?;
            let directory = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
            watcher.watch(directory, RecursiveMode::NonRecursive)?;
        }
        Ok(watcher)
    }
}
