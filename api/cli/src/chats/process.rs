//! The process of the client that started this command. Its hook and its `connect` know each other by it.

use std::fs;
use std::path::Path;
use std::process::Command;

use mcplane_crds::digest;

/// Clients run a command through one of these.
const SHELLS: [&str; 10] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "fish", "csh", "tcsh", "nu"];

pub struct Process {
    id: u32,
    parent: u32,
    name: String,
    /// A later process may get the same id, but not with the same start.
    start: String,
}

impl Process {
    pub fn of_client() -> Option<Self> {
        let mut process = Self::find(std::os::unix::process::parent_id())?;
        while SHELLS.contains(&process.name.trim_start_matches('-')) {
            process = Self::find(process.parent)?;
        }
        Some(process)
    }

    /// Names this process and no other.
    pub fn key(&self) -> String {
        format!("{}-{}", self.id, &digest(&self.start)[..12])
    }

    pub fn is_running(key: &str) -> bool {
        let id = key.split('-').next().and_then(|id| id.parse().ok());
        id.and_then(Self::find).is_some_and(|process| process.key() == key)
    }

    fn find(id: u32) -> Option<Self> {
        if cfg!(target_os = "linux") { Self::from_proc(id) } else { Self::from_ps(id) }
    }

    /// The format is that of proc_pid_stat(5). The name is in parentheses, and may itself hold any character.
    fn from_proc(id: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{id}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let fields = Vec::from_iter(rest.split_whitespace());
        let ticks_since_boot = fields.get(19)?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Some(Self { id, parent: fields.get(1)?.parse().ok()?, name: name.into(), start: boot + ticks_since_boot })
    }

    fn from_ps(id: u32) -> Option<Self> {
        let mut ps = Command::new("/bin/ps");
        // The start is printed in the caller's language and time zone, which a hook and a server need not share.
        ps.env_clear().env("TZ", "UTC").args(["-o", "ppid=", "-o", "lstart=", "-o", "comm=", "-p", &id.to_string()]);
        let output = ps.output().ok()?.stdout;
        let output = String::from_utf8_lossy(&output);
        let words = Vec::from_iter(output.split_whitespace());
        let (parent_and_start, program) = words.split_at_checked(6)?;
        let name = Path::new(&program.join(" ")).file_name()?.to_string_lossy().into();
        Some(Self { id, parent: parent_and_start[0].parse().ok()?, name, start: parent_and_start[1..].join(" ") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ps_agrees_with_the_system_and_an_ended_process_is_not_running() {
        let mut child = Command::new("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        for found in [Process::find(child.id()), Process::from_ps(child.id())] {
            let found = found.unwrap();
            assert_eq!((found.parent, &*found.name), (std::process::id(), "cat"));
        }
        let key = Process::find(child.id()).unwrap().key();
        assert!(Process::is_running(&key));
        assert!(!Process::is_running(&format!("{}-000000000000", child.id())));
        child.wait().unwrap();
        assert!(!Process::is_running(&key));
    }
}
