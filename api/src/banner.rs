//! What a laptop's user needs in order to go on.

use std::io::Write;
use std::path::Path;

use mcplane_gateway::gateway::Gateway;
use mcplane_plan::keys::{ADMIN_TOKEN, AGENT_TOKEN};

pub fn print(gateway: &Gateway, directory: &Path) {
    let url = gateway.site.base_url(None);
    let [admin, agent] = [ADMIN_TOKEN, AGENT_TOKEN].map(|name| directory.join(name).display().to_string());
    let agent = agent.replace('\'', r"'\''");
    let is_usual = mcplane_cli::local::data_dir::locate(None).is_ok_and(|usual| usual == directory);
    let location = if is_usual { String::new() } else { format!("  export MCPLANE_DATA_DIR={directory:?}\n") };
    // A closed pipe is no reason to stop serving.
    let _ = writeln!(
        std::io::stdout(),
        r#"mcplane is listening on {url}

To move the servers of your agents and editors in here, run this in another terminal:

{location}  mcplane init

Or give an agent its token, and this configuration:

  export MCPLANE_AGENT_TOKEN="$(cat '{agent}')"

  {{"mcpServers": {{"mcplane": {{"type": "http", "url": "{url}/mcp?names=short",
    "headers": {{"Authorization": "Bearer ${{MCPLANE_AGENT_TOKEN}}"}}}}}}}}

To look around:

  mcplane get servers
  mcplane tools
  mcplane login    # a link to the console

Your own token, for approvals and configuration, is in {admin}. Keep it from agents.
"#
    );
}
