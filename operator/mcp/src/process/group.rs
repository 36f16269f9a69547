//! The process group of a child, which holds all that it starts.

use std::io;
use std::process::Stdio;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};

use super::Watchdog;

pub struct Group {
    /// The group that the child is put in, and the one that it would have if it made its own.
    ids: Vec<Pid>,
    watchdog: Option<Arc<Watchdog>>,
}

impl Group {
    /// The watchdog learns of the group before the child is in it, so there is no moment at which a kill of this
    /// process would leave the child behind.
    pub fn spawn(command: &mut Command, watchdog: Option<Arc<Watchdog>>) -> io::Result<(Self, Child)> {
        let placeholder = if watchdog.is_some() { spawn_placeholder().ok() } else { None };
        let mut group = Self { ids: Vec::new(), watchdog };
        let id = placeholder.as_ref().and_then(|placeholder| group.add(placeholder));
        let child = command.process_group(Pid::as_raw(id)).spawn()?;
        group.add(&child);
        Ok((group, child))
    }

    fn add(&mut self, leader: &Child) -> Option<Pid> {
        let id = Pid::from_raw(leader.id()?.try_into().ok()?)?;
        self.ids.push(id);
        if let Some(watchdog) = &self.watchdog {
            watchdog.watch(id, true);
        }
        Some(id)
    }

    /// Returns whether any process got it.
    pub fn signal(&self, signal: Signal) -> bool {
        self.ids.iter().filter(|id| kill_process_group(**id, signal).is_ok()).count() > 0
    }

    pub fn is_empty(&self) -> bool {
        self.ids.iter().all(|id| test_kill_process_group(*id).is_err())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(watchdog) = &self.watchdog {
            self.ids.iter().for_each(|id| watchdog.watch(*id, false));
        }
    }
}

/// A group exists only while it has a process. This one ends when it is dropped, or when we end.
fn spawn_placeholder() -> io::Result<Child> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "read -r line"]).env_clear().process_group(0).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}
