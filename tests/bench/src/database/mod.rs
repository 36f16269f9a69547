//! Decisions and cached calls when PostgreSQL is some way off, and what other users can do to them.

mod postgres;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::select_all;
use serde_json::json;

use self::postgres::DistantPostgres;
use crate::client::{Call, Client, Dialect, Endpoint};
use crate::driver::start_upstream;
use crate::gateway::mcplane::{self, Setup, Variant, request};
use crate::gateway::{Programs, Servers};
use crate::load::{call_for, median};
use crate::workload::Workload;

const DELAY: Duration = Duration::from_millis(2);
const CLIENTS: usize = 32;
const CONVERSATIONS_PER_CLIENT: usize = 16;
const LATENCY_ROUNDS: usize = 21;
const SEARCHES: usize = 30;
/// None is the guest's, so each of the guest's searches has nothing to stop at. The lock keeps the gateway from taking
/// the same ids meanwhile.
const MILLION_ENTRIES: &str = "\
    LOCK TABLE audit; \
    INSERT INTO audit (at, event, subject, conversation, server, tool, decision, details) \
    SELECT extract(epoch FROM now()) * 1000, 'call', 'user-' || number % 100, 'chat-' || number / 50, 'web', 'echo', \
        'allow', '{\"reason\":\"consent\",\"outcome\":\"ok\"}' FROM generate_series(1, 1000000) AS number; \
    ANALYZE audit";

#[derive(clap::Args)]
pub struct Options {
    /// How long each rate is measured for.
    #[arg(long, default_value_t = 5)]
    seconds: u64,
    #[command(flatten)]
    programs: Programs,
}

/// Ann has standing grants for the untrusted server `web`, and for the trusted `notes`, whose `echo` is a write.
fn resources(servers: &Servers) -> String {
    let remote = json!({"url": servers.transport.url()});
    let as_write = json!([{"name": "echo", "readOnly": false}]);
    let resources = [
        ("McpInstance", "default", json!({"ownerSubject": "owner"})),
        ("McpServer", "web", json!({"remote": remote})),
        ("McpServer", "notes", json!({"remote": remote, "trust": "Trusted", "toolOverrides": as_write})),
        ("McpPolicy", "default", json!({"standingGrants": [{"subjects": ["ann"], "servers": ["web", "notes"]}]})),
    ];
    let document = |(kind, name, spec)| {
        let metadata = json!({"name": name});
        format!(
            "---\n{}\n",
            json!({"apiVersion": "mcplane.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec})
        )
    };
    resources.map(document).concat()
}

struct Bench {
    port: u16,
    admin: String,
    length: Duration,
    /// Each client has its own number, and so its own conversations.
    clients_opened: usize,
}

impl Bench {
    /// The server's tools, with a new token.
    async fn endpoint(&self, subject: &str, role: &str, server: &str) -> Result<Endpoint> {
        mcplane::endpoint_for(self.port, &self.admin, subject, role, server).await
    }

    /// Clients of Ann's that share a new token. Each has made one call.
    async fn clients(&mut self, count: usize, server: &str, call: Call) -> Result<Vec<Client>> {
        let endpoint = self.endpoint("ann", "writer", server).await?;
        let mut clients = Vec::new();
        for _ in 0..count {
            self.clients_opened += 1;
            clients.push(Client::open(&endpoint, call, Dialect::Modern, self.clients_opened).await?);
        }
        call_for(&mut clients, Duration::ZERO).await?;
        Ok(clients)
    }

    /// The median time, in milliseconds, until so many conversations that begin together all have their reply.
    async fn first_calls_ms(&mut self, count: usize) -> Result<f64> {
        let mut clients = self.clients(count, "web", Call::FirstEcho).await?;
        let mut times = Vec::new();
        for _ in 0..LATENCY_ROUNDS {
            let start = Instant::now();
            call_for(&mut clients, Duration::ZERO).await?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
        Ok(median(times))
    }

    async fn rate(&self, clients: &mut Vec<Client>) -> Result<String> {
        let start = Instant::now();
        let latencies = call_for(clients, self.length).await?;
        let rate = latencies.len() as f64 / start.elapsed().as_secs_f64();
        let worst_ms = latencies.into_iter().fold(0.0, f64::max) / 1e3;
        Ok(format!("{rate:.0} a second; the slowest took {worst_ms:.0} ms"))
    }

    /// The same while another user is at work. A call that fails is then a result, and no fault of the benchmark's.
    async fn rate_beside(&mut self, other: impl Future<Output = Result<Infallible>>) -> Result<String> {
        let mut clients = self.clients_with_cached_decisions().await?;
        tokio::select! {
            rate = self.rate(&mut clients) => Ok(rate.unwrap_or_else(|error| format!("a call failed: {error}"))),
            Err(error) = other => Err(error),
        }
    }

    async fn clients_with_cached_decisions(&mut self) -> Result<Vec<Client>> {
        let mut clients = self.clients(CLIENTS, "web", Call::EchoAmong(CONVERSATIONS_PER_CLIENT)).await?;
        for _ in 0..2 * CONVERSATIONS_PER_CLIENT {
            call_for(&mut clients, Duration::ZERO).await?;
        }
        Ok(clients)
    }
}

/// Gets consent in a conversation and revokes it, once a second.
async fn keep_revoking(mut user: Endpoint, admin: String) -> Result<Infallible> {
    user.headers += "X-Conversation-Id: revoked\r\n";
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    loop {
        seconds.tick().await;
        mcplane::consent(&user, &admin).await?;
        let reply = request("DELETE", user.port, "/v1/conversations/revoked", &user.headers, "").await?;
        ensure!(reply.is_success(), "cannot revoke: {}", reply.excerpt());
    }
}

/// A search that the gateway has no room for is made again.
async fn keep_searching(guest: &Endpoint) -> Result<Infallible> {
    loop {
        let reply = request("GET", guest.port, "/v1/audit", &guest.headers, "").await?;
        let is_busy = reply.first_line.contains(" 503 ") || reply.first_line.contains(" 429 ");
        ensure!(reply.is_success() || is_busy, "cannot search: {}", reply.excerpt());
    }
}

/// A Markdown table.
pub async fn run(options: &Options) -> Result<String> {
    let url = options.programs.database_url.as_deref().context("give an empty database in --database-url")?;
    let postgres = DistantPostgres::start(url, DELAY)?;
    let mut table = String::from("| Workload | mcplane |\n|---|---|\n");
    let mut row = |what: &str, figure: String| {
        eprintln!("{what}: {figure}");
        table += &format!("| {what} | {figure} |\n");
    };
    row("A round trip to PostgreSQL", format!("{:.2} ms", postgres.round_trip_ms()?));

    let (servers, _upstream) = start_upstream(Workload::Remote).await?;
    let variant = Variant {
        setup: Setup::Postgres,
        database_url: Some(&postgres.url()),
        resources: &resources(&servers),
        ..Variant::default()
    };
    let gateway = mcplane::start_with(&options.programs.mcplane()?, &servers, variant).await?;
    let admin = mcplane::authorization(gateway.process.as_ref().context("no process")?, "data/admin.token")?;
    let length = Duration::from_secs(options.seconds);
    let mut bench = Bench { port: gateway.endpoint.port, admin, length, clients_opened: 0 };

    let alone = bench.first_calls_ms(1).await?;
    let together = bench.first_calls_ms(CLIENTS).await?;
    row("The first call of one conversation", format!("{alone:.1} ms"));
    row("The first calls of 32 conversations at once", format!("{together:.1} ms"));
    row("Their ratio (target: under 3)", format!("{:.1}", together / alone));

    let mut clients = bench.clients(CLIENTS, "web", Call::FirstEcho).await?;
    row("First calls of one subject, 32 clients (target: 2,000 a second)", bench.rate(&mut clients).await?);
    let mut clients = bench.clients(CLIENTS, "notes", Call::EchoAmong(1)).await?;
    row("Untainted writes of one subject, 32 clients (target: 2,000 a second)", bench.rate(&mut clients).await?);

    let mut clients = bench.clients_with_cached_decisions().await?;
    row("Cached calls of one user, 32 clients in 512 conversations", bench.rate(&mut clients).await?);
    let revoking = keep_revoking(bench.endpoint("bob", "writer", Servers::FIRST).await?, bench.admin.clone());
    row("The same while another user revokes a conversation each second", bench.rate_beside(revoking).await?);

    postgres.execute(MILLION_ENTRIES)?;
    let guest = bench.endpoint("visitor", "guest", Servers::FIRST).await?;
    let searching = async { select_all((0..SEARCHES).map(|_| Box::pin(keep_searching(&guest)))).await.0 };
    row("The same while a guest keeps 30 searches of a million entries running", bench.rate_beside(searching).await?);
    Ok(table)
}
