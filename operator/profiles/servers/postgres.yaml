# The archived reference server for PostgreSQL.
matches:
  npm: ["@modelcontextprotocol/server-postgres"]
  images: [mcp/postgres]
checkedAgainst:
  - command: [npx, -y, "@modelcontextprotocol/server-postgres@0.6.2", "postgresql://localhost/made-up"]
sandbox: {network: Any}
tools:
  # Its description says read-only, but a query that starts with COMMIT leaves the read-only transaction.
  query: {}
