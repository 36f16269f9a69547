//! A PostgreSQL server in a directory of its own, reached through a socket there.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::eventually;

pub struct Postgres {
    pub url: String,
    directory: TempDir,
    process: Option<Child>,
}

/// PostgreSQL refuses to run as root, so there it gets a user namespace in which root has another name.
fn program(name: &str) -> Command {
    let cache = std::env::var_os("MCPLANE_TEST_CACHE").expect("run this through tests/run.sh");
    let path = PathBuf::from(cache).join("postgres/bin").join(name);
    let mut command = Command::new(if geteuid().is_root() { "unshare".into() } else { path.clone() });
    if geteuid().is_root() {
        command.args(["--user", "--map-user=nobody"]).arg(path);
    }
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

impl Postgres {
    pub async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let mut create = program("initdb");
        create.args(["--no-sync", "--auth=trust", "--username=mcplane", "--encoding=UTF8", "--no-locale"]);
        assert!(create.arg(directory.path().join("data")).status().unwrap().success(), "initdb failed");
        let url = format!("postgres:///postgres?user=mcplane&host={}", directory.path().display());
        let mut postgres = Self { url, directory, process: None };
        postgres.resume().await;
        postgres
    }

    pub async fn resume(&mut self) {
        let path = self.directory.path();
        let mut server = program("postgres");
        server.args(["-F", "-c", "listen_addresses=", "-k"]).arg(path).arg("-D").arg(path.join("data"));
        self.process = Some(server.spawn().unwrap());
        let is_ready = || program("pg_isready").arg("--host").arg(path).status().unwrap().success();
        eventually(async || is_ready().then_some(()).ok_or("PostgreSQL is not ready")).await;
    }

    /// Runs statements beside the gateways.
    pub fn execute(&self, sql: &str) {
        assert!(program("psql").args([&self.url, "--command", sql]).status().unwrap().success(), "{sql}");
    }

    /// The schema and every row, as statements that [`execute`](Self::execute) can run.
    pub fn dump(&self) -> String {
        let output =
            program("pg_dump").args(["--inserts", "--no-owner", &self.url]).stdout(Stdio::piped()).output().unwrap();
        assert!(output.status.success(), "pg_dump failed");
        // Commands for psql hold a random word.
        String::from_utf8(output.stdout).unwrap().split_inclusive('\n').filter(|line| !line.starts_with('\\')).collect()
    }

    /// As in a crash: no connection is closed in good order.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = (kill_process(Pid::from_child(&process), Signal::QUIT), process.wait());
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
