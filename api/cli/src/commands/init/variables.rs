//! Most clients give a server their whole environment, and mcplane does not. The variables that decide where a server
//! acts are carried over, since it would otherwise go to a default account, cluster or database without a word.

use std::collections::BTreeSet;

use mcplane_crds::McpServerSpec;
use mcplane_crds::server::Setting;
use mcplane_mcp::process::SESSION_VARIABLES;
use mcplane_profiles::Profile;
use mcplane_registry::credentials::holds_credential;

use crate::apps::App;

/// None of these is a secret, or chooses the server's program.
const SELECTING: &str = "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY \
    CONTAINER_HOST CONTAINER_CONNECTION KUBECONFIG \
    AWS_PROFILE AWS_DEFAULT_PROFILE AWS_REGION AWS_DEFAULT_REGION AWS_ENDPOINT_URL AWS_CONFIG_FILE \
    AWS_SHARED_CREDENTIALS_FILE \
    GOOGLE_CLOUD_PROJECT GOOGLE_APPLICATION_CREDENTIALS CLOUDSDK_CONFIG CLOUDSDK_CORE_PROJECT CLOUDSDK_ACTIVE_CONFIG_NAME \
    AZURE_CONFIG_DIR AZURE_SUBSCRIPTION_ID AZURE_TENANT_ID \
    PGHOST PGHOSTADDR PGPORT PGDATABASE PGUSER PGSERVICE PGSERVICEFILE PGPASSFILE PGSSLMODE PGOPTIONS \
    MYSQL_HOST MYSQL_TCP_PORT GH_HOST GITHUB_HOST GITLAB_HOST VAULT_ADDR VAULT_NAMESPACE TF_WORKSPACE";

fn value_of(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Adds the variables to the spec, and their names to `carried`. Fails with the reason why the entry has to stay.
pub fn carry_over(app: App, spec: &mut McpServerSpec, carried: &mut BTreeSet<&'static str>) -> Result<(), String> {
    let is_local = Profile::of(spec).is_some_and(|profile| !profile.has_network());
    let Some(stdio) = &mut spec.stdio else { return Ok(()) };
    let mut words = stdio.command.iter().flatten();
    let is_container = words.any(|word| word.ends_with("docker") || word.ends_with("podman"));
    // A server that is known to stay on the machine needs none, and so remains equal in all clients.
    if !passes_environment(app) || (is_local && !is_container) {
        return Ok(());
    }
    for name in SELECTING.split_whitespace() {
        let Some(value) = value_of(name) else { continue };
        if stdio.env.iter().any(|setting| setting.name == name) {
            continue;
        }
        if holds_credential(&value) {
            return Err(format!("it may read {name}, which has a credential in it; name that variable in the entry"));
        }
        stdio.env.push(Setting { name: name.into(), value: Some(value.replace('$', "$$")), value_from: None });
        carried.insert(name);
    }
    Ok(())
}

/// The desktop's variables change with each login, so they come from the instance and are not written down.
pub fn follow_session(app: App, spec: &mut McpServerSpec) {
    if let Some(stdio) = &mut spec.stdio
        && passes_environment(app)
        && SESSION_VARIABLES.iter().any(|name| value_of(name).is_some())
    {
        stdio.inherit_env = SESSION_VARIABLES.map(String::from).into();
    }
}

/// Codex and Claude Desktop give a server only a few variables themselves.
fn passes_environment(app: App) -> bool {
    !matches!(app, App::Codex | App::ClaudeDesktop)
}

/// What the user should know of the variables of these servers.
pub fn notes<'a>(
    app: App,
    carried: &BTreeSet<&str>,
    mut specs: impl Iterator<Item = &'a McpServerSpec>,
) -> Vec<String> {
    let mut notes = Vec::new();
    if !carried.is_empty() {
        let names = Vec::from_iter(carried.iter().copied()).join(", ");
        notes.push(format!(
            "The servers of {} keep the values that these variables have now, whatever you set later: {names}.",
            app.title()
        ));
    }
    if specs.any(|spec| spec.stdio.as_ref().is_some_and(|stdio| !stdio.inherit_env.is_empty())) {
        notes.push("Servers that open a window use the display of the session that starts the instance.".into());
    }
    notes
}
