# MongoDB's own server. Its other reads keep the server's hints.
matches:
  npm: [mongodb-mcp-server]
  images: [mongodb/mongodb-mcp-server]
checkedAgainst:
  - command: [npx, -y, mongodb-mcp-server@3.0.4, --telemetry, disabled]
sandbox: {network: Any}
tools:
  insert-many: {joined: [connectionId, database, collection], other: [documents]}
  create-collection: {joined: [connectionId, database, collection]}
  # These say that they are read-only. A pipeline writes with $out or $merge, and a connection string names any host.
  aggregate: {}
  aggregate-db: {}
  connect: {}
