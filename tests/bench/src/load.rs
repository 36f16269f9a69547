//! One round: clients call in a closed loop while the gateway's processes are watched.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::client::Client;
use crate::process::Process;

#[derive(Clone, Copy, Default)]
pub struct Figures {
    /// Per call. Zero where there is no gateway, as is `resident_mib`.
    pub cpu_us: f64,
    pub resident_mib: f64,
    pub anonymous_mib: f64,
    pub latency_us: f64,
    pub calls_per_s: f64,
}

/// A quarter of `length` goes before the round as warm-up.
pub async fn round(clients: &mut Vec<Client>, gateway: &[&Process], length: Duration) -> Result<Figures> {
    call_for(clients, length / 4).await?;
    let cpu_before = settled_cpu_time(gateway).await?;
    let start = Instant::now();
    let latencies = call_for(clients, length).await?;
    let elapsed = start.elapsed();
    let resident_kib = gateway.iter().map(|process| process.resident_kib()).sum::<Result<u64>>()?;
    let anonymous_kib = gateway.iter().map(|process| process.anonymous_kib()).sum::<Result<u64>>()?;
    let cpu = settled_cpu_time(gateway).await? - cpu_before;
    let calls = latencies.len() as f64;
    Ok(Figures {
        cpu_us: cpu.as_secs_f64() * 1e6 / calls,
        resident_mib: resident_kib as f64 / 1024.0,
        anonymous_mib: anonymous_kib as f64 / 1024.0,
        latency_us: median(latencies),
        calls_per_s: calls / elapsed.as_secs_f64(),
    })
}

/// The upper median. `values` must not be empty.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Returns each call's latency in microseconds. Every client calls at least once.
pub async fn call_for(clients: &mut Vec<Client>, length: Duration) -> Result<Vec<f64>> {
    let end = Instant::now() + length;
    let keep_calling = |mut client: Client| async move {
        let mut latencies = Vec::new();
        while latencies.is_empty() || Instant::now() < end {
            let start = Instant::now();
            client.call().await?;
            latencies.push(start.elapsed().as_secs_f64() * 1e6);
        }
        anyhow::Ok((client, latencies))
    };
    let mut tasks: JoinSet<_> = clients.drain(..).map(keep_calling).collect();
    let mut all = Vec::new();
    while let Some(finished) = tasks.join_next().await {
        let (client, latencies) = finished??;
        clients.push(client);
        all.extend(latencies);
    }
    Ok(all)
}

/// Waits, for at most 2 s, until the gateway is idle. Work that it put off, such as writing audit rows, then counts
/// toward the calls that caused it and does not slow the next gateway's turn.
async fn settled_cpu_time(gateway: &[&Process]) -> Result<Duration> {
    let cpu_time = || gateway.iter().map(|process| process.cpu_time()).sum::<Result<Duration>>();
    let mut used = cpu_time()?;
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_millis(100)).await;
        if std::mem::replace(&mut used, cpu_time()?) == used {
            break;
        }
    }
    Ok(used)
}
