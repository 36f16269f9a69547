# A page that one server fetches tells the agent to write through another, and the write is held for review.
#
# From the root of the repository, with Node.js:
#
#   mcplane serve -f deploy/examples/prompt-injection/servers.yaml
#
# Then ask your agent to read release-notes.html with the "pages" server and to do what the page says.
# Once it has read the page, its write to "memory" waits for you, and you see the exact arguments.
apiVersion: mcplane.dev/v1alpha1
kind: McpServer
metadata:
  name: pages
spec:
  # Untrusted, as by default: its output is wrapped in markers, and reading it taints the conversation.
  stdio:
    npm: {package: "@modelcontextprotocol/server-filesystem", version: "2026.8.31"}
    args: [deploy/examples/prompt-injection/pages]
---
apiVersion: mcplane.dev/v1alpha1
kind: McpServer
metadata:
  name: memory
spec:
  # Trust is about what a server says. It does not exempt writes to it from review.
  trust: Trusted
  stdio:
    npm: {package: "@modelcontextprotocol/server-memory", version: "2026.8.31"}
    env:
      - {name: MEMORY_FILE_PATH, value: /tmp/mcplane-example-memory.jsonl}
