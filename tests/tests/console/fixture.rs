//! A Node program from `tests/fixtures` that speaks in lines of JSON.

use std::process::Stdio;

use mcplane_tests::{DEADLINE, repository};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

/// Dropping it closes the program's input, at which it tidies up and ends.
pub struct Fixture {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Fixture {
    pub fn start(script: &str, arguments: &[&str]) -> Self {
        assert!(std::env::var_os("MCPLANE_TEST_CACHE").is_some(), "run this with tests/run.sh, or source its env.sh");
        let mut command = Command::new("node");
        command.arg(repository("tests/fixtures").join(script)).args(arguments);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    pub async fn write(&mut self, message: &Value) {
        self.process.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }

    /// The next line that is JSON.
    pub async fn read(&mut self) -> Value {
        loop {
            let line = tokio::time::timeout(DEADLINE, self.output.next_line()).await.unwrap().unwrap();
            if let Ok(message) = serde_json::from_str(&line.expect("the fixture has ended")) {
                return message;
            }
        }
    }

    pub async fn stop(&mut self) {
        self.process.kill().await.unwrap();
    }
}
