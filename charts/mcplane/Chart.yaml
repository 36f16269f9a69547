apiVersion: v2
name: mcplane
description: A control plane and gateway for MCP servers.
type: application
version: 0.2.0
appVersion: 0.2.0
# ValidatingAdmissionPolicy, and the pod's identity in a TokenReview.
kubeVersion: ">=1.30.0-0"
keywords: [mcp, gateway, operator]
