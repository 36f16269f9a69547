//! Extractors whose refusals are problem documents.

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use axum::extract::{FromRequest, FromRequestParts, Request};
use http::request::Parts;
use mcplane_gateway::Code;
use mcplane_gateway::calls::check_json;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{ApiError, ApiResult, Usage, read_text};

#[derive(Deserialize, JsonSchema)]
pub struct Name {
    pub name: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct Id {
    pub id: String,
}

macro_rules! from_parts {
    ($name:ident) => {
        pub struct $name<T>(pub T);

        impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for $name<T> {
            type Rejection = ApiError;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> ApiResult<Self> {
                let extracted = axum::extract::$name::from_request_parts(parts, state).await;
                Ok(Self(extracted.map_err(|error| Code::InvalidRequest.because(error.body_text()))?.0))
            }
        }

        impl<T: JsonSchema> OperationInput for $name<T> {
            fn operation_input(context: &mut GenContext, operation: &mut Operation) {
                axum::extract::$name::<T>::operation_input(context, operation);
            }
        }
    };
}

from_parts!(Path);
from_parts!(Query);

async fn read_body(request: Request) -> ApiResult<String> {
    let (parts, body) = request.into_parts();
    Ok(read_text(Usage::of(&parts.extensions), body).await?)
}

/// A JSON object. No body counts as an empty one.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        let text = read_body(request).await?;
        let json = if text.trim().is_empty() { "{}" } else { text.trim() };
        if !json.starts_with('{') {
            return Err(Code::InvalidRequest.because("The body must be a JSON object.").into());
        }
        check_json(json)?;
        let body = serde_json::from_str(json);
        Ok(Self(body.map_err(|error| Code::InvalidRequest.because(format!("The body is not valid: {error}.")))?))
    }
}

impl<T: DeserializeOwned + JsonSchema> OperationInput for Body<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        axum::Json::<T>::operation_input(context, operation);
        if let Some(body) = operation.request_body.as_mut().and_then(|body| body.as_item_mut()) {
            body.required = serde_json::from_str::<T>("{}").is_err();
        }
    }
}

/// A body of any text.
pub struct Text(pub String);

impl<S: Send + Sync> FromRequest<S> for Text {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> ApiResult<Self> {
        Ok(Self(read_body(request).await?))
    }
}

impl OperationInput for Text {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        String::operation_input(context, operation);
    }
}

pub type Shared = axum::extract::State<std::sync::Arc<mcplane_gateway::gateway::Gateway>>;
