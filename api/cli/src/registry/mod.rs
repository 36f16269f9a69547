//! The commands that bring servers in: from a registry, or from an MCP client's config file.

pub mod import;
pub mod install;
mod rotate;
pub mod search;
pub mod secret;
pub mod settings;
mod versions;

/// For `--set`. A refusal does not quote the argument, which may be a secret.
fn assignments(given: &[String]) -> anyhow::Result<Vec<(&str, &str)>> {
    given.iter().map(|pair| pair.split_once('=').ok_or_else(|| anyhow::anyhow!("--set takes KEY=VALUE"))).collect()
}

/// What has become of the entry that a server was installed from, if anything.
pub fn news(server: &serde_json::Value) -> String {
    use super::output::text;
    let (entry, name) = (&server["registry"], text(&server["metadata"]["name"]));
    let status = entry["status"].as_str().filter(|status| *status != "active");
    let status = status.map(|status| format!("Its registry entry is {status}. {}", text(&entry["statusMessage"])));
    let upgrade =
        entry["latestVersion"].as_str().map(|latest| format!("`mcplane upgrade {name}` moves it to {latest}."));
    [status, upgrade].iter().flatten().map(|sentence| sentence.trim_end()).collect::<Vec<_>>().join(" ")
}
