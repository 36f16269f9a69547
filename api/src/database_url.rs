//! A database URL in a file, as a mounted Secret is, so that a new password needs no restart.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcplane_store::Store;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);

pub fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    // With no URL the gateway would begin afresh on SQLite.
    ensure!(!text.trim().is_empty(), "{} is empty", path.display());
    Ok(text.trim().to_owned())
}

/// Runs until it is dropped.
pub async fn follow(path: PathBuf, mut known: String, store: Arc<Store>) {
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if let Some(url) = read(&path).ok().filter(|url| *url != known) {
            match store.change_login(&url) {
                Ok(()) => tracing::info!("new connections to the database use the changed login"),
                Err(error) => tracing::warn!("the database URL stays as it was: {error}"),
            }
            known = url;
        }
    }
}
