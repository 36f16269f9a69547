//! What is measured, and on which gateways.

use crate::client::{Call, Dialect};
use crate::gateway::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Workload {
    /// A small call to a remote server; also gives resident memory.
    Remote,
    /// The same through REST. Includes `remote`, its baseline.
    Rest,
    /// The same from a 2026-07-28 client. Includes `remote`, its baseline.
    Bridged,
    /// A small call to a stdio server.
    Stdio,
    /// A 256 KiB text result.
    Large,
    /// tools/list of 20 servers with 50 tools each.
    List,
    /// The latency added to one client's calls.
    Latency,
    /// From start to /readyz with 100 declared servers.
    Startup,
}

impl Workload {
    /// Workloads whose figures are compared with each other, and which therefore take turns.
    pub const GROUPS: &[&[Self]] =
        &[&[Self::Remote, Self::Rest, Self::Bridged], &[Self::Stdio], &[Self::Large], &[Self::List], &[Self::Latency]];

    pub fn gateways(self) -> &'static [Kind] {
        match self {
            Self::Remote | Self::Large => &[Kind::Nginx, Kind::Peer, Kind::Mcplane],
            Self::Stdio | Self::List => &[Kind::Peer, Kind::Mcplane],
            Self::Latency => &[Kind::Direct, Kind::Nginx, Kind::Peer, Kind::Mcplane],
            Self::Rest | Self::Bridged | Self::Startup => &[Kind::Mcplane],
        }
    }

    pub fn clients(self) -> usize {
        match self {
            Self::Remote | Self::Rest | Self::Bridged | Self::Stdio => 32,
            Self::Large | Self::List => 4,
            Self::Latency | Self::Startup => 1,
        }
    }

    pub fn servers(self) -> usize {
        match self {
            Self::List => 20,
            Self::Startup => 100,
            _ => 1,
        }
    }

    pub fn tools_per_server(self) -> usize {
        if self == Self::List { 50 } else { 2 }
    }

    pub fn call(self) -> Call {
        match self {
            Self::Large => Call::Blob,
            Self::List => Call::List { at_least: self.servers() * self.tools_per_server() },
            _ => Call::Echo,
        }
    }

    pub fn dialect(self) -> Dialect {
        match self {
            Self::Rest => Dialect::Rest,
            Self::Bridged => Dialect::Modern,
            _ => Dialect::Legacy,
        }
    }
}
