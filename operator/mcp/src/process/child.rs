//! One run of a program, with everything that it starts.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio as Pipe;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::process::Command;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::group::Group;
use super::{Launch, Log, Watchdog, stdio};
use crate::Failure;
use crate::transport::Frames;

/// How long a server gets to exit after its input closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);

pub struct Child {
    leader: tokio::process::Child,
    group: Group,
    input: Option<stdio::Input>,
    errors: AbortOnDropHandle<()>,
}

impl Child {
    pub fn spawn(
        launch: &Launch,
        log: &Arc<Log>,
        watchdog: Option<Arc<Watchdog>>,
    ) -> Result<(Self, stdio::Stdio, Frames), Failure> {
        let (program, arguments) = launch.argv.split_first().ok_or(Failure::ProgramMissing)?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&launch.environment);
        command.stdin(Pipe::piped()).stdout(Pipe::piped()).stderr(Pipe::piped());
        if let Some(directory) = &launch.directory {
            if !Path::new(directory).is_dir() {
                return Err(Failure::DirectoryMissing);
            }
            command.current_dir(directory);
        }
        let (group, mut leader) = Group::spawn(&mut command, watchdog).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Failure::ProgramMissing,
            ErrorKind::PermissionDenied => Failure::NotExecutable,
            _ => Failure::SpawnFailed,
        })?;
        let input = leader.stdin.take().ok_or(Failure::SpawnFailed)?;
        let output = leader.stdout.take().ok_or(Failure::SpawnFailed)?;
        let errors = leader.stderr.take().ok_or(Failure::SpawnFailed)?;
        let errors = AbortOnDropHandle::new(tokio::spawn(log.clone().follow(errors)));
        let (transport, frames, input) = stdio::open(input, output, log.clone());
        Ok((Self { leader, group, input: Some(input), errors }, transport, frames))
    }

    pub async fn exited(&mut self) {
        let _ = self.leader.wait().await;
    }

    /// Ends the whole process group. Returns how the leader ended, unless that took a signal.
    pub async fn stop(&mut self) -> Option<Failure> {
        let input = self.input.take().inspect(stdio::Input::close);
        let status = timeout(GRACE, self.leader.wait()).await.ok().and_then(Result::ok);
        drop(input);
        for signal in [Signal::TERM, Signal::KILL] {
            if self.group.signal(signal) {
                let _ = timeout(GRACE, self.group_gone()).await;
            }
        }
        // The last lines on standard error usually say what went wrong.
        if !self.errors.is_finished() {
            let _ = timeout(POLL * 5, &mut self.errors).await;
        }
        status.and_then(|status| status.code().map(Failure::Exited).or(status.signal().map(Failure::Killed)))
    }

    async fn group_gone(&mut self) {
        self.exited().await;
        while !self.group.is_empty() {
            sleep(POLL).await;
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.input.is_some() || self.leader.id().is_some() {
            self.group.signal(Signal::KILL);
        }
    }
}
