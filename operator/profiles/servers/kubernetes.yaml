# A community server for kubectl and Helm. Its other reads keep the server's hints.
matches:
  npm: [mcp-server-kubernetes]
checkedAgainst:
  - command: [npx, -y, mcp-server-kubernetes@4.1.7]
sandbox: {network: Any, read: ["~/.kube"]}
tools:
  # These show the environments of pods. The server masks a Secret only unless it is told not to.
  kubectl_get:
    readOnly: true
    sensitive: true
    other: [resourceType, name, namespace, output, allNamespaces, labelSelector, fieldSelector, sortBy, context]
  kubectl_describe: {readOnly: true, sensitive: true, other: [resourceType, name, namespace, context, allNamespaces]}
  # It says that it is read-only, and can switch to another cluster.
  kubectl_context: {}
