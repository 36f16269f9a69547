# A community server for searching with DuckDuckGo and reading pages.
matches:
  pypi: [duckduckgo-mcp-server]
checkedAgainst:
  - command: [uvx, duckduckgo-mcp-server@0.7.0]
sandbox: {network: Any}
tools:
  search: {readOnly: true, other: [query, max_results, region]}
  expand_link: {readOnly: true, other: [token]}
  fetch_content: {readOnly: true, hosts: [url], other: [start_index, max_length, backend, parse_mode]}
