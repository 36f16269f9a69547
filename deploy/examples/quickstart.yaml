# Two published servers, one from npm and one from PyPI.
#
#   mcplane serve -f deploy/examples/quickstart.yaml      on a laptop, with Node.js and uv
#   kubectl apply -f deploy/examples/quickstart.yaml      in the namespace where the chart is installed
apiVersion: mcplane.dev/v1alpha1
kind: McpServer
metadata:
  name: memory
spec:
  stdio:
    npm: {package: "@modelcontextprotocol/server-memory", version: "2026.8.31"}
---
apiVersion: mcplane.dev/v1alpha1
kind: McpServer
metadata:
  name: time
spec:
  stdio:
    pypi: {package: mcp-server-time, version: "2026.10.19"}
