//! A server that runs as our child.

mod child;
mod environment;
mod log;
mod watchdog;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use self::child::Child;
pub use self::environment::inherited;
pub use self::log::Log;
pub use self::watchdog::Watchdog;
use crate::Failure;
use crate::client::{Client, Greeting};
use crate::supervisor::Source;

/// What to run. The arguments and the environment may hold secrets, so this does not print.
#[derive(Clone, Default, PartialEq)]
pub struct Launch {
    /// The program, then its arguments.
    pub argv: Vec<String>,
    /// The whole environment.
    pub environment: BTreeMap<String, String>,
    pub directory: Option<String>,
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
    async fn connect(&mut self, greeting: Greeting) -> Result<Client, Failure> {
        let (child, transport, frames) = Child::spawn(&self.launch, &self.log, self.watchdog.clone())?;
        let child = self.child.insert(child);
        tokio::select! {
            client = Client::connect(Box::new(transport), Some(frames), greeting) => client,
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
        // A broken pipe is only the symptom.
        exit.filter(|_| matches!(failure, Failure::Interrupted | Failure::NotConnected)).unwrap_or(failure)
    }
}
