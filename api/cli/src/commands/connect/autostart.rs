//! Starts the local instance. It outlives the run that started it, since other clients share it.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcplane_plan::keys::AGENT_TOKEN;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

use crate::client::InstanceOptions;
use crate::local::{LastStart, data_dir, program, running};
use crate::{files, output};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// A client whose token is gone starts nothing, since it may still be open after `init --undo` has stopped the instance.
pub async fn ensure_running_for_client(instance: &InstanceOptions, token_file: Option<&Path>) -> Result<()> {
    if let Some(file) = token_file
        && matches!(file.try_exists(), Ok(false))
    {
        let was_issued_here = file.starts_with(instance.directory()?.join(data_dir::CLIENTS_DIR));
        ensure!(!was_issued_here, "this client was removed from mcplane. Restart it, or set it up again");
        // The agent's own token is made when the instance first starts.
        ensure!(file.ends_with(AGENT_TOKEN), "cannot read {}: there is no such file", file.display());
    }
    ensure_running(instance).await
}

/// Does nothing if the instance is running, or is named by its URL.
pub async fn ensure_running(instance: &InstanceOptions) -> Result<()> {
    let directory = instance.directory()?;
    let deadline = Instant::now() + START_TIMEOUT;
    let is_running = || data_dir::announced(&directory).map(|url| url.is_some());
    if instance.url()?.is_some() || is_running()? {
        return Ok(());
    }
    files::create_private_directory(&directory)?;
    let mut start_lock = data_dir::touch(&directory.join(data_dir::STARTING_FILE))?;
    let log = directory.join(data_dir::LOG_FILE);
    let is_locked_elsewhere = |file: &File| matches!(file.try_lock(), Err(TryLockError::WouldBlock));
    let mut child = None;
    while !is_running()? {
        ensure!(Instant::now() < deadline, "the local instance did not start in time; see {}", log.display());
        match &mut child {
            // Several clients start at once after a reboot, and an instance may be on its way up or down.
            None if is_locked_elsewhere(&start_lock)
                || is_locked_elsewhere(&data_dir::touch(&directory.join(data_dir::LOCK_FILE))?) => {}
            None => {
                let started = child.insert(spawn(&directory, data_dir::touch(&log)?).await?);
                start_lock.set_len(0)?;
                write!(start_lock, "{}", started.id().unwrap_or_default())?;
                output::note(&format!("Starting the local instance. Its log is {}.", log.display()));
            }
            Some(child) => {
                let output = || fs::read_to_string(&log).unwrap_or_default();
                ensure!(child.try_wait()?.is_none(), "the local instance did not start:\n{}", output());
            }
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Whether the running instance was started here, and not by a person or a service manager.
pub fn has_started_instance(data: &Path) -> bool {
    let started = fs::read_to_string(data.join(data_dir::STARTING_FILE)).unwrap_or_default();
    running::process(data).is_ok_and(|process| process.is_some_and(|id| id.to_string() == started))
}

async fn spawn(data: &Path, log: File) -> Result<Child> {
    let mut last = LastStart::read(data)?;
    // The address of the last start may have been taken since.
    if std::env::var_os("MCPLANE_LISTEN").is_some_and(|address| !address.is_empty()) {
        last.arguments.retain(|argument| !argument.starts_with("--listen="));
    }
    ensure!(
        !last.uses_postgres || std::env::var_os("MCPLANE_DATABASE_URL").is_some_and(|url| !url.is_empty()),
        "the local instance is not running, and uses PostgreSQL: start it, or set MCPLANE_DATABASE_URL"
    );
    last.add_login_environment().await;
    log.set_len(0)?;
    let mut command = Command::new(program::lasting_path(data)?);
    command.arg("serve").arg("--data-dir").arg(data).args(last.arguments).env_remove("MCPLANE_TOKEN");
    command.envs(last.environment);
    // A server that is given `.` must not find the tokens there.
    let empty = data.join(data_dir::WORKING_DIR);
    files::create_private_directory(&empty)?;
    command.current_dir(last.directory.unwrap_or(empty));
    // It gets its own process group, since clients end a server by signalling its group.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).process_group(0);
    command.spawn().context("cannot start mcplane serve")
}
