//! The reconciler: observe ([`desired`]), [`plan`], apply and report.
//!
//! Two loops apply a plan. [`workload`] makes a server's process exist. [`connection`] speaks MCP to it and keeps its
//! [`catalog`]. A laptop runs both in one process; a cluster runs the first in the operator and the second in each
//! gateway.

pub mod catalog;
pub mod cluster;
pub mod connection;
pub mod desired;
pub mod keys;
pub mod logs;
pub mod plan;
mod verdict;
pub mod workload;

use std::sync::Arc;

use arc_swap::ArcSwap;
use mcplane_mcp::Redactor;

pub use self::verdict::Verdict;

/// Redacts mcplane's own tokens and keys, which can be replaced while it runs.
pub type OwnSecrets = Arc<ArcSwap<Redactor>>;
