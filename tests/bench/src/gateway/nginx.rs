//! nginx as a plain keep-alive proxy, with one process and no log.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{Gateway, free_port, unchanged};
use crate::process::Process;

pub async fn start(program: &Path, upstream: u16) -> Result<Gateway> {
    start_in(tempfile::tempdir()?, program, upstream, "").await
}

/// Puts TLS before the upstream, with a certificate from the authority in its file `ca.pem`.
pub async fn start_tls(program: &Path, upstream: u16) -> Result<Gateway> {
    let dir = tempfile::tempdir()?;
    let leaf = "-keyout key.pem -out cert.pem -subj /CN=upstream -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for which in ["-keyout ca.key -out ca.pem -subj /CN=bench", leaf] {
        let args = format!("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 {which}");
        let made = Command::new("openssl").args(args.split(' ')).current_dir(&dir).output().context("openssl")?;
        ensure!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    }
    start_in(dir, program, upstream, " ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem").await
}

async fn start_in(dir: TempDir, program: &Path, upstream: u16, tls: &str) -> Result<Gateway> {
    let port = free_port()?;
    std::fs::write(dir.path().join("nginx.conf"), config(port, upstream, tls))?;
    let prefix = dir.path().to_str().context("the temporary directory's path is not UTF-8")?.to_owned();
    let process = Process::spawn(dir, program, &["-p", &prefix, "-c", "nginx.conf", "-e", "stderr"])?;
    Gateway::once_listening(process, unchanged(port)).await
}

fn config(port: u16, upstream: u16, tls: &str) -> String {
    format!(
        r#"
daemon off;
# It is looked up although one process never changes its user, and the built-in one may not exist.
user daemon;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_buffer_size 1m;
    keepalive_requests 1000000000;
    keepalive_timeout 1h;
    # The built-in paths need root.
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    upstream mcp {{
        server 127.0.0.1:{upstream};
        keepalive 64;
        keepalive_requests 1000000000;
    }}
    server {{
        listen 127.0.0.1:{port}{tls};
        location / {{
            proxy_pass http://mcp;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            # Room for a large result, which would otherwise go through a file.
            proxy_buffer_size 64k;
            proxy_buffers 8 64k;
        }}
    }}
}}
"#
    )
}
