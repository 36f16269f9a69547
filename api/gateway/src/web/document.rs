//! A [`Problem`] as an RFC 9457 document.

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, Operation};
use axum::Json;
use axum::response::{AppendHeaders, IntoResponse, Response};
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use mcplane_crds::manifest::Fault;
use mcplane_store::ApprovalKind;
use schemars::JsonSchema;
use serde::Serialize;

use crate::problem::{ApprovalLink, Code, Extra, LoginLink, Problem};

const MEDIA_TYPE: &str = "application/problem+json";

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Problem")]
struct Document {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    code: Code,
    detail: String,
    /// What a person has to approve, or has refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<ApprovalKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<ApprovalLink>,
    #[serde(skip_serializing_if = "Option::is_none")]
    login: Option<LoginLink>,
    #[serde(skip_serializing_if = "Option::is_none")]
    faults: Option<Vec<Fault>>,
    /// The rule that denies the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<String>,
    /// The seconds until a rate limit has room.
    #[serde(skip_serializing_if = "Option::is_none")]
    retry_after: Option<u64>,
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, approval, login) = (self.code.status(), self.approval().cloned(), self.login().cloned());
        let (rule, retry_after) = (self.rule().map(Into::into), self.retry_after());
        let (faults, header) = match self.extra.map(|extra| *extra) {
            Some(Extra::Faults(faults)) => (Some(faults), None),
            Some(Extra::Challenge(challenge)) => (None, Some((WWW_AUTHENTICATE, challenge))),
            Some(Extra::RetryAfter(seconds)) => (None, Some((RETRY_AFTER, seconds.to_string()))),
            Some(
                Extra::Approval(_) | Extra::Login(_) | Extra::AlreadyDone | Extra::ServerError(_) | Extra::Rule(_),
            )
            | None => (None, None),
        };
        let document = Document {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code: self.code,
            detail: self.detail,
            kind: approval.as_ref().map(|approval| approval.kind),
            approval,
            login,
            faults,
            rule,
            retry_after,
        };
        (status, [(CONTENT_TYPE, MEDIA_TYPE)], AppendHeaders(header), Json(document)).into_response()
    }
}

impl OperationOutput for Problem {
    type Inner = ();

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Vec<(Option<openapi::StatusCode>, openapi::Response)> {
        let mut response = Json::<Document>::operation_response(context, operation).unwrap_or_default();
        response.description = "A refusal or a failure.".into();
        response.content = response.content.into_values().map(|media| (MEDIA_TYPE.into(), media)).collect();
        vec![(None, response)]
    }
}
