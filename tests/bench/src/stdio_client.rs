//! A client of a stdio server, or of `mcplane connect`. It makes one request at a time.

use std::process::Stdio;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

pub struct StdioClient {
    child: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl StdioClient {
    /// Returns after the handshake.
    pub async fn start(mut command: Command) -> Result<Self> {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let (input, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let mut client = Self { child, input, output: BufReader::new(output).lines() };
        let identity = json!({"name": "bench", "version": "1"});
        let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": identity});
        client.request("initialize", &hello).await?;
        client.input.write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n").await?;
        Ok(client)
    }

    /// Returns the text of the response, and skips notifications.
    pub async fn request(&mut self, method: &str, params: &Value) -> Result<String> {
        let request = format!("{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"{method}\",\"params\":{params}}}\n");
        self.input.write_all(request.as_bytes()).await?;
        loop {
            let line = self.output.next_line().await?.context("the process has ended")?;
            if line.contains("\"id\":1") {
                return Ok(line);
            }
        }
    }

    pub fn process_id(&self) -> u32 {
        self.child.id().expect("only `close` waits for the process")
    }

    /// Ends the input, and waits for the process.
    pub async fn close(self) -> Result<()> {
        let Self { mut child, input, .. } = self;
        drop(input);
        child.wait().await?;
        Ok(())
    }
}
