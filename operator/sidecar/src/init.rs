//! Process 1 of the container, which inherits every orphan and has to reap it.
//!
//! The sidecar proper is a second process, because waiting for any child here would steal the exit status of the
//! server from its supervisor.

use std::process::Command;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

/// Runs this program again with the same arguments, and returns its exit code.
pub async fn run(arguments: &[String]) -> anyhow::Result<i32> {
    let mut exits = signal(SignalKind::child())?;
    let mut terminated = signal(SignalKind::terminate())?;
    let sidecar = Pid::from_child(&Command::new(std::env::current_exe()?).args(arguments).spawn()?);
    loop {
        tokio::select! {
            _ = terminated.recv() => kill_process(sidecar, Signal::TERM)?,
            _ = exits.recv() => {}
        }
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == sidecar {
                let signalled = status.terminating_signal().map(|signal| 128 + signal);
                return Ok(status.exit_status().or(signalled).unwrap_or(1));
            }
        }
    }
}
