//! Imports a REST API from the URL of its OpenAPI document.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use mcplane_crds::server::OpenApi;
use mcplane_mcp::Failure;
use mcplane_mcp::transport::Endpoint;
use mcplane_registry::credentials::has_key_in_query;
use mcplane_registry::import::{self, ImportContext, Outcome};
use mcplane_upstream::openapi::{Document, DocumentError, fetch_document};
use serde_json::{Map, json};
use tokio::time::timeout;
use url::Url;

const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args, Default, PartialEq)]
pub struct RestApiOptions {
    /// For an OpenAPI document: the API's base URL. By default its first server, if that has the document's origin.
    #[arg(long, value_name = "URL")]
    api_url: Option<String>,
    /// For an OpenAPI document: the server's name. By default it is made from the API's host.
    #[arg(long)]
    name: Option<String>,
    /// For an OpenAPI document: a header of each request, such as 'Authorization: Bearer ${TOKEN}'.
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// For an OpenAPI document: only the operations that match, such as listPets, 'GET /pets/*' or tag:store.
    #[arg(long, value_name = "PATTERN")]
    include: Vec<String>,
    /// For an OpenAPI document: not the operations that match.
    #[arg(long, value_name = "PATTERN")]
    exclude: Vec<String>,
}

pub fn document_url(argument: &Path) -> Option<&str> {
    argument.to_str().filter(|text| text.starts_with("http://") || text.starts_with("https://"))
}

/// A document has `servers` too, which would pass for those of a client.
pub fn is_api_document(text: &str) -> bool {
    (text.contains("openapi") || text.contains("swagger"))
        && matches!(Document::parse(text.as_bytes()), Ok(_) | Err(DocumentError::Swagger))
}

impl RestApiOptions {
    pub fn check(&self, arguments: &[PathBuf]) -> Result<()> {
        let is_one_document = matches!(arguments, [only] if document_url(only).is_some());
        ensure!(
            is_one_document || *self == Self::default(),
            "--api-url, --name, --header, --include and --exclude are for the URL of one OpenAPI document"
        );
        Ok(())
    }

    /// It is read as a client's entry would be, so that its credentials go into a Secret.
    pub async fn read(
        &self,
        document_url: &str,
        context: &dyn ImportContext,
        taken: &mut BTreeSet<String>,
    ) -> Result<Vec<Outcome>> {
        let mut document: Url = document_url.parse().context("the document's URL is not valid")?;
        let has_login = !document.username().is_empty() || document.password().is_some();
        ensure!(!has_login, "the document's URL cannot hold a login. Give one with --header");
        document.set_fragment(None);
        // It is stored and shown as it is.
        ensure!(
            !has_key_in_query(document.as_str()),
            "the document's URL seems to hold a key. Give that with --header"
        );
        let url = match &self.api_url {
            Some(url) => url.clone(),
            None => base_url(&document).await?.into(),
        };
        let host = Url::parse(&url).ok().and_then(|url| url.host_str().map(String::from));
        let name = self.name.clone().or(host).unwrap_or_default();
        let mut headers = Map::new();
        for header in &self.header {
            let (name, value) = header.split_once(':').context("--header takes NAME: VALUE")?;
            headers.insert(name.trim().into(), value.trim().into());
        }
        let file = json!({"mcpServers": {name: {"type": "http", "url": url, "headers": headers}}});
        let mut outcomes = import::read(Path::new("-"), &file.to_string(), context, taken)?;
        let openapi =
            OpenApi { document_url: document.into(), include: self.include.clone(), exclude: self.exclude.clone() };
        let imported = outcomes.iter_mut().filter_map(|outcome| outcome.result.as_mut().ok());
        for spec in imported.map(|entry| &mut entry.server.spec) {
            // An entry gets its client's long timeouts, and this one had no client.
            spec.timeouts = Default::default();
            if let Some(remote) = &mut spec.remote {
                remote.openapi = Some(openapi.clone());
            }
        }
        Ok(outcomes)
    }
}

/// A document may not choose another origin than its own for the credentials.
async fn base_url(url: &Url) -> Result<Url> {
    let fetched = timeout(FETCH_TIMEOUT, fetch_document(&Endpoint::new(url.clone()), &Default::default())).await;
    let bytes = fetched.unwrap_or(Err(Failure::Timeout)).map_err(|failure| {
        anyhow!(
            "cannot fetch the document, with no credentials: {failure}. With --api-url, only the instance fetches it"
        )
    })?;
    let document = Document::parse(&bytes).map_err(|error| anyhow!("the document {error}"))?;
    match url.join(document.first_server().as_deref().unwrap_or("/")) {
        Ok(base) if base.origin() == url.origin() => Ok(base),
        Ok(base) => bail!("the document says that the API is at another origin, {base}. Name it with --api-url"),
        Err(_) => bail!("the document's first server is not a URL. Name the API's with --api-url"),
    }
}
