//! Ends our children if we are killed before we can.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use rustix::process::Pid;

/// Each line lists the process groups that are alive. The input ends when we do, however that happens. The kernel's
/// parent-death signal would reach only the child itself, not the server that `npx` starts under it.
const SCRIPT: &str = r#"
trap '' HUP INT TERM
while read -r line; do groups=$line; done
[ -n "$groups" ] || exit 0
for group in $groups; do kill -s TERM -- "-$group"; done
sleep 1
for group in $groups; do kill -s KILL -- "-$group"; done
"#;

/// Its one process starts with the first child.
#[derive(Default)]
pub struct Watchdog(Mutex<(BTreeSet<i32>, Option<Child>)>);

impl Watchdog {
    pub(super) fn watch(&self, group: Pid, alive: bool) {
        let (groups, shell) = &mut *self.0.lock();
        let group = group.as_raw_nonzero().get();
        if alive {
            groups.insert(group);
        } else {
            groups.remove(&group);
        }
        if shell.as_mut().is_none_or(|shell| !matches!(shell.try_wait(), Ok(None))) {
            *shell = start().inspect_err(|error| tracing::warn!(%error, "cannot start the watchdog")).ok();
        }
        let line = groups.iter().map(|group| format!("{group} ")).collect::<String>() + "\n";
        if let Some(input) = shell.as_mut().and_then(|shell| shell.stdin.as_mut()) {
            let _ = input.write_all(line.as_bytes());
        }
    }
}

fn start() -> std::io::Result<Child> {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", SCRIPT, "mcplane-watchdog"]);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}
