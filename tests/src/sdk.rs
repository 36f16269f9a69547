//! The official MCP clients. `fixtures/clients/README.md` describes their jobs and reports.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::{DEADLINE, repository};

#[derive(Clone, Copy, Debug)]
pub enum Sdk {
    Python,
    /// It speaks only the legacy era.
    TypeScriptV1,
    TypeScriptV2,
}

impl Sdk {
    /// The report of a client that could connect.
    pub async fn run(self, job: Value) -> Value {
        let (runtime, driver) = match self {
            Self::Python => ("python3", "python.py"),
            Self::TypeScriptV1 => ("node", "typescript-v1.mjs"),
            Self::TypeScriptV2 => ("node", "typescript-v2.mjs"),
        };
        let mut command = Command::new(runtime);
        command.arg(repository("tests/fixtures/clients").join(driver)).kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(job.to_string().as_bytes()).await.unwrap();
        let output = tokio::time::timeout(DEADLINE, child.wait_with_output()).await.unwrap().unwrap();
        assert!(output.status.success(), "{driver}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }
}
