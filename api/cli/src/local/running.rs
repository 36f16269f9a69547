//! The process of the instance that runs in a data directory.
//!
//! It holds a record lock on a file there, and the kernel says who holds such a lock. An id that was written down could
//! by now be another process's, or be one from inside a container.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{FlockType, Pid, Signal, fcntl_getlk, kill_process};
use tokio::time::{Instant, sleep};

use super::data_dir::{self, PROCESS_FILE};

const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Marks this process as the directory's instance, until it exits.
pub fn register(directory: &Path) -> Result<()> {
    let file = data_dir::touch(&directory.join(PROCESS_FILE))?;
    fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
    // Closing it would release the lock.
    std::mem::forget(file);
    Ok(())
}

pub fn process(directory: &Path) -> Result<Option<Pid>> {
    let path = directory.join(PROCESS_FILE);
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let Some(lock) = fcntl_getlk(&file, &FlockType::WriteLock.into())? else { return Ok(None) };
    lock.pid.map(Some).context("the instance runs outside this container, so stop it there")
}

/// Returns whether an instance was running, once it has ended.
pub async fn stop(directory: &Path) -> Result<bool> {
    let Some(id) = process(directory)? else {
        match data_dir::announced(directory)? {
            Some(url) => bail!("the instance at {url} is of an earlier release: end its process, `mcplane serve`"),
            None => return Ok(false),
        }
    };
    kill_process(id, Signal::TERM).with_context(|| format!("cannot stop the process {id}"))?;
    let deadline = Instant::now() + STOP_TIMEOUT;
    while process(directory)? == Some(id) {
        ensure!(Instant::now() < deadline, "the process {id} was told to stop, and still runs");
        sleep(POLL_INTERVAL).await;
    }
    Ok(true)
}
