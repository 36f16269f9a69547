//! What is measured, and on which gateways.

use crate::client::{Call, Dialect};
use crate::destinations::Destinations;
use crate::gateway::Kind;
use crate::gateway::mcplane::Setup;
use crate::upstream::{BLOB_BYTES, Manner, Payload};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Workload {
    /// A small call to a remote server; also gives resident memory. It is the baseline of those down to `write`.
    Remote,
    /// The same through REST.
    Rest,
    /// The same from a 2026-07-28 client.
    Bridged,
    /// The same to a 2026-07-28 server.
    BridgedBack,
    /// The same with 2026-07-28 on both sides.
    Modern,
    /// The same to a server that answers with event streams.
    Events,
    /// The same with a JWT.
    Jwt,
    /// The same on PostgreSQL. Needs --database-url.
    Postgres,
    /// The same from 320 clients.
    Crowd,
    /// The same to a server behind TLS. Needs nginx and openssl.
    Tls,
    /// The same on two threads, which is the default from four cores up.
    Threads,
    /// The same with a new conversation for each call, under a standing grant.
    Conversations,
    /// A write in a tainted conversation, to one of many allowed addresses.
    Write,
    /// A small call to a stdio server. It is the baseline of the next two.
    Stdio,
    /// A write in a tainted conversation, to one of many files in an allowed folder.
    FileWrite,
    /// The small call through a sidecar, as in a cluster. The time is that of both processes.
    Sidecar,
    /// A 256 KiB text result. It is the baseline of the next two.
    Large,
    /// The same through REST.
    LargeRest,
    /// The same with ten times the text.
    Huge,
    /// A 256 KiB text result that is itself JSON.
    Quoted,
    /// The 256 KiB text with every character beyond ASCII escaped, as Python writes it.
    Escaped,
    /// The 256 KiB text with the server's secret in it.
    Leaky,
    /// 256 KiB of escaped markup, from a server that holds four secrets.
    Markup,
    /// 256 KiB of structured content.
    Rows,
    /// 256 KiB of arguments. It is the baseline of the next.
    Upload,
    /// The same with ten times as much.
    HugeUpload,
    /// tools/list of 20 servers with 50 tools each. It is the baseline of the next.
    List,
    /// tools/list of 200 such servers.
    LongList,
    /// The latency added to one client's calls.
    Latency,
    /// From start to /readyz with 100 declared servers.
    Startup,
}

use Workload::*;

impl Workload {
    /// Workloads whose figures are compared with the first's, and which therefore take turns.
    pub const GROUPS: &[&[Self]] = &[
        &[Remote, Rest, Bridged, BridgedBack, Modern, Events, Jwt, Postgres, Crowd, Tls, Threads, Conversations, Write],
        &[Stdio, FileWrite, Sidecar],
        &[Large, LargeRest, Huge],
        &[Quoted],
        &[Escaped],
        &[Leaky],
        &[Markup],
        &[Rows],
        &[Upload, HugeUpload],
        &[List, LongList],
        &[Latency],
    ];

    pub fn baseline(self) -> Self {
        Self::GROUPS.iter().find(|group| group.contains(&self)).map_or(self, |group| group[0])
    }

    pub fn gateways(self) -> &'static [Kind] {
        match self {
            Remote | Large | Quoted | Escaped | Leaky | Markup | Rows | Upload => {
                &[Kind::Nginx, Kind::Peer, Kind::Mcplane]
            }
            Stdio | List | Events | Tls => &[Kind::Peer, Kind::Mcplane],
            Latency => &[Kind::Direct, Kind::Nginx, Kind::Peer, Kind::Mcplane],
            _ => &[Kind::Mcplane],
        }
    }

    pub fn clients(self) -> usize {
        match self.baseline() {
            _ if self == Crowd => 320,
            Remote | Stdio => 32,
            Latency | Startup => 1,
            _ => 4,
        }
    }

    pub fn servers(self) -> usize {
        match self {
            List => 20,
            Startup => 100,
            LongList => 200,
            _ => 1,
        }
    }

    pub fn tools_per_server(self) -> usize {
        match self {
            List | LongList => 50,
            Write | FileWrite => 3,
            _ => 2,
        }
    }

    pub fn call(self) -> Call {
        match self {
            Large | LargeRest | Huge | Quoted | Escaped | Leaky | Markup | Rows => Call::Blob,
            Upload => Call::Upload(BLOB_BYTES),
            HugeUpload => Call::Upload(10 * BLOB_BYTES),
            Conversations => Call::FirstEcho,
            Write => Call::Send(Destinations::Addresses),
            FileWrite => Call::Send(Destinations::Files),
            List | LongList => Call::List { at_least: self.servers() * self.tools_per_server() },
            _ => Call::Echo,
        }
    }

    pub fn dialect(self) -> Dialect {
        match self {
            Rest | LargeRest => Dialect::Rest,
            Bridged | Modern => Dialect::Modern,
            _ => Dialect::Legacy,
        }
    }

    pub fn manner(self) -> Manner {
        match self {
            BridgedBack | Modern => Manner::Modern,
            Events => Manner::Events,
            _ => Manner::Json,
        }
    }

    pub fn payload(self) -> Payload {
        match self {
            Huge => Payload::LongCode,
            Quoted => Payload::Quoted,
            Escaped => Payload::Escaped,
            Leaky => Payload::Leaky,
            Markup => Payload::Markup,
            Rows => Payload::Rows,
            _ => Payload::Code,
        }
    }

    pub fn setup(self) -> Setup {
        match self {
            Jwt => Setup::Jwt,
            Postgres => Setup::Postgres,
            Markup => Setup::MoreSecrets,
            Threads => Setup::TwoThreads,
            Conversations => Setup::StandingGrant,
            Write => Setup::Allowed(Destinations::Addresses),
            FileWrite => Setup::Allowed(Destinations::Files),
            _ => Setup::Plain,
        }
    }
}
