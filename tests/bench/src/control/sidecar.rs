//! The sidecar and the gateway take turns before the same stdio server.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::row;
use crate::client::Client;
use crate::driver::start_upstream;
use crate::gateway::{mcplane, sidecar};
use crate::load::{self, Figures, median};
use crate::workload::Workload;

const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_secs(2);

pub async fn rows(sidecar: &Path, program: &Path) -> Result<String> {
    let workload = Workload::Stdio;
    let (servers, _) = start_upstream(workload).await?;
    let mut cases = Vec::new();
    for gateway in [sidecar::start(sidecar, &servers).await?, mcplane::start(program, &servers).await?] {
        let clients = Client::all(&gateway.endpoint, workload).await?;
        cases.push((gateway, clients, Vec::new()));
    }
    for _ in 0..ROUNDS {
        for (gateway, clients, rounds) in &mut cases {
            rounds.push(load::round(clients, &Vec::from_iter(&gateway.process), TURN).await?);
        }
    }
    let of = |case: usize, figure: fn(&Figures) -> f64| median(cases[case].2.iter().map(figure).collect());
    let (cpu, gateways, resident) = (of(0, |it| it.cpu_us), of(1, |it| it.cpu_us), of(0, |it| it.resident_mib));
    let costs = format!("{cpu:.1} µs, and the gateway {gateways:.1} µs");
    Ok(row(&["Sidecar, 32 clients: CPU per call", &costs, "no more than the gateway"], cpu <= gateways)
        + &row(&["Sidecar, 32 clients: resident memory", &format!("{resident:.1} MiB"), "under 5 MiB"], resident < 5.0))
}
