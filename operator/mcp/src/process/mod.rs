//! A server that runs as our child.

mod child;
mod environment;
mod group;
mod id;
mod listener;
mod log;
mod stdio;
mod watchdog;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;

use self::child::Child;
pub use self::environment::{SESSION_VARIABLES, inherited, own_environment};
pub use self::id::ProcessId;
pub use self::listener::Listener;
pub use self::log::Log;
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

pub struct Process {
    launch: Launch,
    log: Arc<Log>,
    watchdog: Option<Arc<Watchdog>>,
    child: Option<Child>,
}

impl Process {
    /// A container needs no watchdog: its processes end with it.
    pub fn new(launch: Launch, log: Arc<Log>, watchdog: Option<Arc<Watchdog>>) -> Self {
        Self { launch, log, watchdog, child: None }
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
        let (child, transport, frames) = Child::spawn(&self.launch, &self.log, self.watchdog.clone())?;
        let child = self.child.insert(child);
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
