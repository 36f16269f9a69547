# Exa's server for searching and reading the web.
matches:
  npm: [exa-mcp-server]
  hosts: [mcp.exa.ai]
checkedAgainst:
  - command: [npx, -y, exa-mcp-server@3.4.1]
    env: {EXA_API_KEY: made-up}
sandbox: {network: Hosts, hosts: [api.exa.ai]}
tools:
  web_search_exa: {readOnly: true, other: [query, numResults]}
  web_fetch_exa: {readOnly: true, hosts: [urls], other: [maxCharacters]}
