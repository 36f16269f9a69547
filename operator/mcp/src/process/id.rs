//! A process of this machine that is not our child.

use rustix::process::{Pid, test_kill_process};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId(Pid);

impl ProcessId {
    /// It gives nothing for a number that names no running process, as one from inside a container may not.
    pub fn of_running(number: u32) -> Option<Self> {
        let id = Self(Pid::from_raw(number.try_into().ok()?)?);
        id.is_running().then_some(id)
    }

    pub fn is_running(self) -> bool {
        test_kill_process(self.0).is_ok()
    }
}
