apiVersion: mcplane.dev/v1alpha1
kind: McpInstance
metadata: {name: default}
spec: {ownerSubject: owner, registries: []}
---
apiVersion: mcplane.dev/v1alpha1
kind: McpServer
metadata: {name: everything}
spec:
  remote: {url: "http://127.0.0.1:7402/mcp"}
---
apiVersion: mcplane.dev/v1alpha1
kind: McpToolset
metadata: {name: everything}
spec:
  tools: [{server: everything}]
---
apiVersion: mcplane.dev/v1alpha1
kind: McpServer
metadata: {name: keyed}
spec:
  remote: {url: "http://127.0.0.1:7402/mcp", userKey: {}}
---
apiVersion: mcplane.dev/v1alpha1
kind: McpPolicy
metadata: {name: echo}
spec:
  rules:
    # Other tools of this server fetch URLs, or take long.
    - {name: only-echo, when: "server != '' && tool != 'echo'", action: Deny}
    - {name: ask, when: "has(arguments.ask)", action: Review}
  standingGrants: [{subjects: [owner], servers: [everything]}]
---
apiVersion: v1
kind: Secret
metadata:
  name: unused
  labels: {mcplane.dev/secret: "true"}
stringData: {key: not-a-real-secret}
