# The reference server that shows each feature of MCP.
matches:
  npm: ["@modelcontextprotocol/server-everything"]
  images: [mcp/everything]
  programs: [mcp-server-everything]
checkedAgainst:
  - command: [npx, -y, "@modelcontextprotocol/server-everything@2026.8.31"]
# gzip-file-as-resource fetches any URL.
sandbox: {network: Any}
tools:
  get-env: {readOnly: true, sensitive: true}
  toggle-simulated-logging: {ownState: true}
  toggle-subscriber-updates: {ownState: true}
