//! The gateway: authenticate, route, decide, record, call, redact, label, audit.
//!
//! [`mcp`], [`rest`] and [`cli`] are thin fronts. What they may do is decided in [`pipeline`], [`approvals`] and
//! [`admin`], and [`serve`] wires it all to a laptop or a cluster.

mod accounts;
mod admin;
mod approvals;
mod audit;
mod card;
pub mod cli;
mod console;
mod files;
mod gateway;
mod identity;
mod legible;
mod mcp;
mod metrics;
mod pipeline;
mod policy;
mod problem;
mod quota;
mod registry;
mod replicas;
mod rest;
mod rulebook;
mod schema;
mod serve;
mod servers;
mod setup;
mod signer;
mod toolset;
mod traces;
mod web;
