//! Puts a call to the policies' rules and rate limits.

use std::sync::Arc;

use mcplane_upstream::catalog::Tool;

use super::judge::{Basis, Case};
use super::{Call, Calls};
use crate::policy::{Admission, Facts, Finding, Findings, Provisions};
use crate::problem::Result;

impl<'a> Case<'a> {
    pub(super) fn facts(&self, definition: Option<&'a Tool>) -> Facts<'a> {
        let Call { auth, server, method, arguments, .. } = *self.call;
        Facts {
            caller: &auth.caller.subject,
            groups: Some(&auth.caller.groups),
            server,
            method,
            tool: self.tool().unwrap_or_default(),
            definition: Some(definition),
            arguments: Some(arguments),
        }
    }
}

/// Refuses what can be refused without the store. Unless the call `counts`, it takes no place under a limit.
pub(super) fn screen(provisions: &Provisions, facts: &Facts, counts: bool) -> Result<(Findings, Admission)> {
    let findings = provisions.findings(facts);
    if let Findings { clean: Finding::Deny(rule, failure), tainted: Finding::Deny(..) } = &findings {
        return Err(rule.denial(failure.as_ref()));
    }
    Ok((findings, provisions.admit(facts, counts)?))
}

impl Calls {
    pub(super) fn provisions(&self, case: &Case) -> Arc<Provisions> {
        self.rulebooks.current().policies.reaching(case.link.map(|link| link.server()), case.call.server)
    }

    /// Decides by the policies, and then by consent and taint.
    pub(super) async fn decide_by_policy<'a>(&self, mut case: Case<'a>, tool: Option<&'a Tool>) -> Result<Arc<Basis>> {
        let (provisions, mut admission) = (self.provisions(&case), Admission::default());
        if !provisions.is_empty() {
            (case.findings, admission) = screen(&provisions, &case.facts(tool), true)?;
        }
        self.decide(&case).await.inspect(|_| admission.keep())
    }
}
