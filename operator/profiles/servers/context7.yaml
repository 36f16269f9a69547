# Upstash's server for the documentation of libraries.
matches:
  npm: ["@upstash/context7-mcp"]
  images: [mcp/context7]
  hosts: [mcp.context7.com]
  programs: [context7-mcp]
checkedAgainst:
  - command: [npx, -y, "@upstash/context7-mcp@4.1.1"]
sandbox: {network: Hosts, hosts: [context7.com, "*.context7.com"]}
tools:
  resolve-library-id: {readOnly: true, other: [query, libraryName]}
  query-docs: {readOnly: true, other: [libraryId, query]}
