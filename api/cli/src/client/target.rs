//! Which instance a command talks to, and with whose token.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use mcplane_plan::keys::{ADMIN_TOKEN, AGENT_TOKEN};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::local::{data_dir, remember_search_path};

// Clap would quote a value that it refuses, so these are checked afterwards.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Instance")]
pub struct InstanceOptions {
    /// The instance's URL. [default: that of the instance which runs in the data directory]
    #[arg(long, env = "MCPLANE_URL", hide_env_values = true, global = true)]
    url: Option<String>,
    /// The bearer token. [default: the local admin's at a terminal, the local agent's elsewhere]
    #[arg(long, env = "MCPLANE_TOKEN", hide_env_values = true, global = true, allow_hyphen_values = true)]
    token: Option<SecretString>,
    /// The data directory of a local instance. [default: ~/.local/share/mcplane]
    #[arg(long, env = "MCPLANE_DATA_DIR", value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
}

pub struct Target {
    pub url: Url,
    pub token: SecretString,
    /// Whether the URL is the one that a local instance has announced.
    pub is_local: bool,
    /// Whether the token is the local agent's, used because there is no terminal.
    pub is_fallback: bool,
}

impl Target {
    pub fn remote(url: Url, token: SecretString) -> Self {
        Self { url, token, is_local: false, is_fallback: false }
    }

    /// Whether the URL is one of this instance's own MCP endpoints.
    pub fn is_mcp_endpoint(&self, url: &str) -> bool {
        let address = |url: &Url| {
            (url.host_str().map(|host| host.replace("localhost", "127.0.0.1")), url.port_or_known_default())
        };
        let root = format!("{}/mcp", self.url.path().trim_end_matches('/'));
        Url::parse(url).is_ok_and(|url| address(&url) == address(&self.url) && url.path().starts_with(&root))
    }
}

impl InstanceOptions {
    /// The URL and the login file of an instance that is not the local one and has been given no token.
    pub fn needs_login(&self) -> Result<Option<(Url, PathBuf)>> {
        let (Some(url), None) = (self.url()?, &self.token) else { return Ok(None) };
        if self.local_url()?.is_some_and(|local| is_same_instance(&url, &local)) {
            return Ok(None);
        }
        let digest = mcplane_crds::digest(&url.as_str().trim_end_matches('/'));
        Ok(Some((url, self.directory()?.join(data_dir::LOGINS_DIR).join(&digest[..32]))))
    }

    fn local_url(&self) -> Result<Option<Url>> {
        data_dir::announced(&self.directory()?)?.as_deref().map(parse_url).transpose()
    }

    pub fn url(&self) -> Result<Option<Url>> {
        self.url.as_deref().map(parse_url).transpose()
    }

    pub fn directory(&self) -> Result<PathBuf> {
        data_dir::locate(self.data_dir.clone())
    }

    /// Whether the options mean the instance in the data directory.
    pub fn is_local(&self) -> Result<bool> {
        let Some(given) = self.url()? else { return Ok(true) };
        Ok(self.local_url()?.is_some_and(|local| is_same_instance(&given, &local)))
    }

    /// Whether the options mean the instance in the data directory, and that is not running.
    pub fn is_stopped(&self) -> bool {
        self.url.is_none() && matches!(self.local_url(), Ok(None))
    }

    /// For a command that declares servers, whose programs the local instance may not find by itself.
    pub fn share_search_path(&self) -> Result<()> {
        if self.is_local()? {
            remember_search_path(&self.directory()?);
        }
        Ok(())
    }

    /// Whether a token is given or a person is at the terminal. Otherwise a command gets the local agent's token.
    pub fn can_be_admin(&self) -> bool {
        self.token.is_some() || crate::terminal::is_interactive()
    }

    /// For the command that has just made the instance, so that no other token can be meant.
    pub fn for_local_admin(&self) -> Result<Target> {
        Self { token: None, ..self.clone() }.target(true)
    }

    /// Never falls back to a person's login or the local admin's token.
    pub fn for_agent(&self, token_file: Option<&Path>) -> Result<Target> {
        let token = token_file.map(read_token).transpose()?.or_else(|| self.token.clone());
        Self { token, ..self.clone() }.target(false)
    }

    /// Only a person falls back to a saved login or the local admin's token.
    pub fn target(&self, is_person: bool) -> Result<Target> {
        if let Some((url, file)) = self.needs_login()?.filter(|(_, file)| is_person && file.exists()) {
            return Ok(Target::remote(url, read_token(&file)?));
        }
        let given = self.url()?;
        let token = self.token.as_ref().map(|token| check_token(token.expose_secret(), "--token or MCPLANE_TOKEN"));
        let token = token.transpose()?;
        if let (Some(url), Some(token)) = (&given, &token) {
            return Ok(Target::remote(url.clone(), token.clone()));
        }
        let directory = self.directory()?;
        let url = match (given, self.local_url()?) {
            (None, Some(local)) => local,
            (Some(given), Some(local)) if is_same_instance(&given, &local) => local,
            (Some(given), _) => bail!(
                "{given} is not an instance that runs in {}, so it needs a token: give --token or MCPLANE_TOKEN, \
                 or at a terminal run `mcplane login`",
                directory.display()
            ),
            (None, None) => bail!(
                "no instance is running in {}; start one with `mcplane serve`, or give --data-dir or --url",
                directory.display()
            ),
        };
        let is_fallback = token.is_none() && !is_person;
        let file = directory.join(if is_fallback { AGENT_TOKEN } else { ADMIN_TOKEN });
        Ok(Target { url, token: token.map_or_else(|| read_token(&file), Ok)?, is_local: true, is_fallback })
    }
}

fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("--url or MCPLANE_URL must be an http or https URL, such as http://127.0.0.1:7400")?;
    ensure!(
        url.username().is_empty() && url.password().is_none() && url.query().is_none() && url.fragment().is_none(),
        "--url or MCPLANE_URL must have no credentials, query or fragment; a token goes in --token or MCPLANE_TOKEN"
    );
    Ok(url)
}

/// Whether a URL means the local instance. Requests still go to the announced URL.
fn is_same_instance(given: &Url, local: &Url) -> bool {
    let normalize = |url: &Url| url.as_str().replacen("://localhost:", "://127.0.0.1:", 1);
    normalize(given) == normalize(local)
}

fn read_token(file: &Path) -> Result<SecretString> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    check_token(&text, &file.display().to_string())
}

/// An empty token is a script's mistake, and must not turn into the admin's.
fn check_token(text: &str, source: &str) -> Result<SecretString> {
    let token = text.trim_start_matches('\u{feff}').trim();
    ensure!(!token.is_empty(), "the token in {source} is empty");
    ensure!(token.bytes().all(|byte| byte.is_ascii_graphic()), "the token in {source} must be one word of ASCII");
    Ok(token.into())
}
