//! Metrics of the requests to Kubernetes. The operator serves them to Prometheus.

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

pub const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Copies share their values.
#[derive(Clone, Default)]
pub struct Metrics {
    pub(crate) leader: Gauge,
    pub(crate) stale_crds: Gauge,
    pub(crate) watch_failures: Counter,
    pub writes: Counter,
    pub write_failures: Counter,
}

impl Metrics {
    pub fn encode(&self) -> String {
        let Self { leader, stale_crds, watch_failures, writes, write_failures } = self.clone();
        let mut registry = Registry::with_prefix("mcplane_operator");
        let mut body = String::new();
        registry.register("leader", "1 while this operator holds the lease", leader);
        registry.register("stale_crds", "1 while the installed CRDs lack fields of this version", stale_crds);
        registry.register("watch_failures", "Failed attempts to list or watch", watch_failures);
        registry.register("writes", "Attempts to write or delete an object of a server", writes);
        registry.register("write_failures", "Those that failed, and statuses that were not written", write_failures);
        text::encode(&mut body, &registry).expect("a string takes any text");
        body
    }
}
