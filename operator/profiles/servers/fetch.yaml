# The reference server for web pages.
matches:
  pypi: [mcp-server-fetch]
  images: [mcp/fetch]
  programs: [mcp-server-fetch]
checkedAgainst:
  - command: [uvx, mcp-server-fetch@2026.10.24]
sandbox: {network: Any}
tools:
  fetch: {readOnly: true, hosts: [url], other: [max_length, start_index, raw]}
