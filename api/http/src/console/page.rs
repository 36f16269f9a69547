//! What handlers take, and what they answer with.

use askama::Template;
use axum::Extension;
use axum::extract::{FromRequest, Request};
use axum::response::{Html, IntoResponse, Response};
use http::{StatusCode, Uri};
use mcplane_gateway::problem::Code;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::form_urlencoded::{Serializer, parse};

use crate::server::{ApiError, ApiResult, in_time};

/// The main part of a page.
#[derive(Clone, Default)]
pub struct Page {
    pub title: String,
    pub html: String,
}

/// Tells the script which page to show next. An empty location means the same page again.
pub struct Go(pub String);

/// A form's fields.
pub struct Form<T>(pub T);

pub fn render(template: &impl Template) -> Html<String> {
    Html(template.render().expect("a template only writes to a string"))
}

impl Page {
    pub fn new(title: impl Into<String>, template: &impl Template) -> Self {
        Self { title: title.into(), html: render(template).0 }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

impl Go {
    pub fn again() -> Self {
        Self(String::new())
    }
}

impl IntoResponse for Go {
    fn into_response(self) -> Response {
        (StatusCode::NO_CONTENT, [("x-console-go", self.0)]).into_response()
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Form<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> ApiResult<Self> {
        let form = in_time(axum::Form::from_request(request, state)).await?;
        Ok(Self(form.map_err(|error| Code::InvalidRequest.because(error.body_text()))?.0))
    }
}

/// The fields of a form whose shape is not fixed, in their order.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Fields(pub Vec<(String, String)>);

impl Fields {
    /// Trimmed, and empty if it was not sent.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(field, _)| field == name).map_or("", |(_, value)| value.trim())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(field, _)| field == name)
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        self.get(name).lines().map(str::trim).filter(|line| !line.is_empty()).map(Into::into).collect()
    }
}

/// Where a page of a list begins.
#[derive(Deserialize)]
pub struct Position {
    #[serde(default)]
    pub skip: usize,
}

/// Links to the other pages of a list. They keep the rest of the query.
#[derive(Template)]
#[template(path = "pager.html")]
pub struct Pager {
    links: Vec<(&'static str, String)>,
}

impl Pager {
    /// For a list whose parameter `skip` counts items.
    pub fn over(uri: &Uri, skip: usize, size: usize, total: usize) -> Self {
        let link = |words, skip: usize| (words, with(uri, "skip", Some(skip.to_string())));
        let previous = (skip > 0).then(|| link("Previous", skip.saturating_sub(size)));
        let next = (skip.saturating_add(size) < total).then(|| link("Next", skip + size));
        Self { links: previous.into_iter().chain(next).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    /// For a list whose parameter `before` is an id. `last` is set if there are items beyond this page.
    pub fn through_time(uri: &Uri, has_newer: bool, last: Option<i64>) -> Self {
        let newest = has_newer.then(|| ("Newest", with(uri, "before", None)));
        let older = last.map(|last| ("Older", with(uri, "before", Some(last.to_string()))));
        Self { links: newest.into_iter().chain(older).collect() }
    }
}

/// The same URL, with one parameter set or taken out.
pub fn with(uri: &Uri, name: &str, value: Option<String>) -> String {
    let others = parse(uri.query().unwrap_or_default().as_bytes()).filter(|(other, _)| other != name);
    let query =
        Serializer::new(String::new()).extend_pairs(others).extend_pairs(value.map(|value| (name, value))).finish();
    format!("{}?{query}", uri.path())
}

pub fn yaml(resource: &impl Serialize) -> String {
    serde_saphyr::to_string(resource).expect("a resource has only string keys")
}
