//! The peer, mcp-proxy, with nothing turned on.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use super::{Gateway, Servers, Transport, free_port};
use crate::client::Endpoint;
use crate::process::Process;

pub async fn start(program: &Path, servers: &Servers) -> Result<Gateway> {
    let (dir, port) = (tempfile::tempdir()?, free_port()?);
    std::fs::write(dir.path().join("proxy.toml"), config(port, servers)?)?;
    let process = Process::spawn_with(dir, program, &["--config", "proxy.toml"], &servers.environment())?;
    let endpoint = Endpoint { port, path: "/", tool_prefix: format!("{}/", Servers::FIRST), headers: String::new() };
    Gateway::once_listening(process, endpoint).await
}

fn config(port: u16, servers: &Servers) -> Result<String> {
    let transport = match &servers.transport {
        // JSON's strings and arrays are also TOML's.
        Transport::Stdio { program, args } => {
            format!("transport = 'stdio'\ncommand = {}\nargs = {}", serde_json::to_string(program)?, json!(args))
        }
        remote => format!("transport = 'http'\nurl = '{}'", remote.url()),
    };
    let backends: String =
        servers.names().map(|name| format!("[[backends]]\nname = '{name}'\n{transport}\n")).collect();
    Ok(format!(
        "
[proxy]
name = 'peer'
[proxy.listen]
host = '127.0.0.1'
port = {port}
[observability]
log_level = 'error'
{backends}"
    ))
}
