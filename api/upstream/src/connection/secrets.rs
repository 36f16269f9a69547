//! All that is taken out of what comes back over one connection.

use std::sync::{Arc, OnceLock};

use mcplane_mcp::Redactor;

use super::bearer::Bearer;
use mcplane_plan::OwnSecrets;
use mcplane_plan::plan::Planned;

pub(super) struct Secrets {
    planned: Arc<Planned>,
    given: OnceLock<Redactor>,
    own: OwnSecrets,
    bearer: Option<Arc<Bearer>>,
}

impl Secrets {
    pub fn new(planned: Arc<Planned>, own: OwnSecrets, bearer: Option<Arc<Bearer>>) -> Self {
        Self { planned, given: OnceLock::new(), own, bearer }
    }

    pub fn redactor(&self) -> Redactor {
        let fixed = self.given.get_or_init(|| Redactor::new(&self.planned.secrets)).and(&self.own.load());
        self.bearer.iter().fold(fixed, |fixed, bearer| fixed.and(&bearer.redactor()))
    }
}
