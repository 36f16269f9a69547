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
struct Document<'a> {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    code: Code,
    detail: &'a str,
    /// What a person has to approve, or has refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<ApprovalKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a ApprovalLink>,
    #[serde(skip_serializing_if = "Option::is_none")]
    login: Option<&'a LoginLink>,
    #[serde(skip_serializing_if = "Option::is_none")]
    faults: Option<&'a [Fault]>,
    /// The rule that denies the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<&'a str>,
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
        let status = status_of(problem.code);
        let extra = problem.extra.as_deref();
        let header = match extra {
            Some(Extra::Challenge(challenge)) => Some((WWW_AUTHENTICATE, challenge.clone())),
            Some(Extra::RetryAfter(seconds)) => Some((RETRY_AFTER, seconds.to_string())),
            _ => None,
        };
        let document = Document {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code: problem.code,
            detail: &problem.detail,
            kind: problem.approval().map(|approval| approval.kind),
            approval: problem.approval(),
            login: problem.login(),
            faults: if let Some(Extra::Faults(faults)) = extra { Some(faults) } else { None },
            rule: problem.rule(),
            retry_after: problem.retry_after(),
        };
        (status, [(CONTENT_TYPE, MEDIA_TYPE)], AppendHeaders(header), Json(document)).into_response()
    }
}

/// The responses of an operation in the OpenAPI document. One without a status is the default.
pub type Responses = Vec<(Option<openapi::StatusCode>, openapi::Response)>;

impl OperationOutput for ApiError {
    type Inner = ();

    fn inferred_responses(context: &mut GenContext, operation: &mut Operation) -> Responses {
        let mut response = Json::<Document>::operation_response(context, operation).unwrap_or_default();
        response.description = "A refusal or a failure.".into();
        response.content = response.content.into_values().map(|media| (MEDIA_TYPE.into(), media)).collect();
        vec![(None, response)]
    }
}
