//! An instance that `connect` or `init` has started, and that outlives that command.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

/// Ends the instance that a command has started in this directory.
pub struct Started<'a>(pub &'a Path);

impl Started<'_> {
    pub fn pids(&self) -> Vec<Pid> {
        let wanted = format!("serve\0--data-dir\0{}\0", self.0.display());
        let is_it = |entry: &fs::DirEntry| {
            fs::read_to_string(entry.path().join("cmdline")).is_ok_and(|line| line.contains(&wanted))
        };
        let entries = fs::read_dir("/proc").unwrap().flatten().filter(is_it);
        entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
    }
}

impl Drop for Started<'_> {
    fn drop(&mut self) {
        self.pids().into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    }
}
