//! The secrets that are redacted from what one connection returns.

use std::sync::{Arc, OnceLock};

use mcplane_mcp::Redactor;
use mcplane_plan::OwnSecrets;
use mcplane_plan::plan::Planned;

use super::bearer::Bearer;

pub(super) struct Secrets {
    planned: Arc<Planned>,
    from_spec: OnceLock<Redactor>,
    own: OwnSecrets,
    bearer: Option<Arc<Bearer>>,
}

impl Secrets {
    pub fn new(planned: Arc<Planned>, own: OwnSecrets, bearer: Option<Arc<Bearer>>) -> Self {
        Self { planned, from_spec: OnceLock::new(), own, bearer }
    }

    /// The result is outdated once the token is renewed, so take a new one for each response.
    pub fn redactor(&self) -> Redactor {
        let fixed = self.from_spec.get_or_init(|| Redactor::new(&self.planned.secrets)).and(&self.own.load());
        if let Some(bearer) = &self.bearer { fixed.and(&bearer.redactor()) } else { fixed }
    }
}
