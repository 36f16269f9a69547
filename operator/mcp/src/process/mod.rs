//! A server that runs as our child.

mod child;
pub mod container;
mod environment;
mod group;
mod id;
mod listener;
mod log;
mod log_page;
mod stdio;
mod watchdog;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;

pub use self::child::{Child, spawn_failure};
pub use self::environment::{SESSION_VARIABLES, inherited, own_environment};
pub use self::id::ProcessId;
pub use self::listener::Listener;
pub use self::log::Log;
pub use self::log_page::{LogPage, LogPosition};
pub use self::stdio::{id_of_reply, without_leading_colour};
pub use self::watchdog::Watchdog;
use crate::Failure;
use crate::client::{Client, HandshakeOptions};
use crate::supervisor::Source;

/// What to run. The arguments and the environment may hold secrets, so this does not print.
#[derive(Clone, Default, PartialEq)]
pub struct Launch {
    /// The program, then its arguments.
    pub argv: Vec<String>,
    /// The whole environment.
    pub environment: BTreeMap<String, String>,
    pub directory: Option<String>,
    /// Where the program listens, if it serves HTTP.
    pub listener: Option<Listener>,
}

impl Launch {
    /// The value of a variable, unless it is empty.
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Where the program is: at the path that it gives, or in the first folder on its `PATH` that has it.
    pub fn find_program(&self, program: &str) -> Option<PathBuf> {
        if program.contains('/') {
            return Some(PathBuf::from(self.directory.as_deref().unwrap_or_default()).join(program));
        }
        std::env::split_paths(self.variable("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
    }
}

/// Starts a server's program, after whatever has to be done first.
#[async_trait]
pub trait Starter: Send + Sync {
    async fn start(&self, launch: &Launch, log: &Arc<Log>) -> Result<Child, Failure>;
}

pub struct Process {
    launch: Launch,
    log: Arc<Log>,
    starter: Arc<dyn Starter>,
    child: Option<Child>,
}

impl Process {
    pub fn new(launch: Launch, log: Arc<Log>, starter: Arc<dyn Starter>) -> Self {
        Self { launch, log, starter, child: None }
    }
}

#[async_trait]
impl Source for Process {
    async fn connect(&mut self, handshake: HandshakeOptions) -> Result<Client, Failure> {
        // Calls would otherwise go to whatever has the port, and its answers count as this server's.
        if let Some(listener) = &self.launch.listener
            && listener.is_open().await
        {
            return Err(Failure::PortTaken);
        }
        let child = self.child.insert(self.starter.start(&self.launch, &self.log).await?);
        let (transport, frames) = child.take_pipes()?;
        let connect = async {
            let Some(listener) = &self.launch.listener else {
                return Client::connect(Box::new(transport), Some(frames), handshake).await;
            };
            // Reading its output is what puts that in the log. Its input stays open, since some servers exit when it closes.
            tokio::spawn(async move {
                frames.count().await;
                drop(transport);
            });
            listener.connect(handshake).await
        };
        tokio::select! {
            client = connect => client,
            () = child.exited() => Err(Failure::Interrupted),
        }
    }

    async fn ended(&mut self) {
        if let Some(child) = &mut self.child {
            child.exited().await;
        }
    }

    async fn close(&mut self, failure: Failure) -> Failure {
        let Some(child) = &mut self.child else { return failure };
        let exit = child.stop().await;
        self.child = None;
        // The exit status says more than a broken pipe does.
        if matches!(failure, Failure::Interrupted | Failure::NotConnected) { exit.unwrap_or(failure) } else { failure }
    }
}
