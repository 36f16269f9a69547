//! A [`Problem`] as an RFC 9457 document.

use aide::generate::GenContext;
use aide::openapi::Operation;
use aide::{OperationOutput, openapi};
use axum::Json;
use axum::response::{AppendHeaders, IntoResponse, Response};
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use mcplane_crds::manifest::Fault;
use mcplane_decision::ApprovalKind;
use mcplane_gateway::problem::{ApprovalLink, Code, Extra, LoginLink, Problem};
use schemars::JsonSchema;
use serde::Serialize;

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

/// A [`Problem`] that can be sent as a response.
pub struct ApiError(pub Problem);

pub type ApiResult<T> = Result<T, ApiError>;

impl<E: Into<Problem>> From<E> for ApiError {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

pub fn status_of(code: Code) -> StatusCode {
    use Code::*;
    match code {
        InvalidRequest | InvalidManifest | HeaderMismatch => StatusCode::BAD_REQUEST,
        TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Unauthenticated => StatusCode::UNAUTHORIZED,
        Forbidden | HostForbidden | StdioForbidden | SecretForbidden | Disabled => StatusCode::FORBIDDEN,
        PermissionRequest | PermissionDenied | PolicyDenied | LoginRequired => StatusCode::FORBIDDEN,
        NotFound | ToolNotFound => StatusCode::NOT_FOUND,
        MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Conflict => StatusCode::CONFLICT,
        TooManyRequests | RateLimited => StatusCode::TOO_MANY_REQUESTS,
        ServerUnavailable | Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        UpstreamFailed => StatusCode::BAD_GATEWAY,
        UpstreamTimeout => StatusCode::GATEWAY_TIMEOUT,
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self(problem) = self;
        let (status, approval, login) =
            (status_of(problem.code), problem.approval().cloned(), problem.login().cloned());
        let (rule, retry_after) = (problem.rule().map(Into::into), problem.retry_after());
        let (faults, header) = match problem.extra.map(|extra| *extra) {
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
            code: problem.code,
            detail: problem.detail,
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

impl OperationOutput for ApiError {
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
