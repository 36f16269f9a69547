# The reference server that keeps a model's thoughts in memory.
matches:
  npm: ["@modelcontextprotocol/server-sequential-thinking"]
  images: [mcp/sequentialthinking]
  programs: [mcp-server-sequential-thinking]
checkedAgainst:
  - command: [npx, -y, "@modelcontextprotocol/server-sequential-thinking@2026.8.31"]
sandbox: {network: None}
# Its thoughts belong to one chat.
sharing: Conversation
tools:
  sequentialthinking:
    readOnly: true
    other: [thought, nextThoughtNeeded, thoughtNumber, totalThoughts, isRevision, revisesThought, branchFromThought,
      branchId, needsMoreThoughts]
