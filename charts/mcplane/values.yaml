# The image built from deploy/Dockerfile. It holds the gateway, the operator, the proxy and the sidecar.
image:
  repository: mcplane
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# For every pod, the servers' included. Each must exist in every watched namespace. Example: [{name: registry}]
imagePullSecrets: []

# False stops every server, hides every tool and refuses every call, whatever the McpInstance says.
enabled: true

# Namespaces whose McpServers, McpPolicies and McpToolsets are served, besides the release's own. They must exist.
# mcplane can read every Secret in them, since RBAC cannot select by label.
watchNamespaces: []

# Who may use kubectl on mcplane's resources. The chart always makes the ClusterRoles mcplane-NAMESPACE-view, -edit and
# -instance. `edit` includes every Secret of a namespace, and so in the release's own the admin's token and the key.
people:
  # Example: [{namespace: team-a, role: edit, groups: [team-a], users: []}]
  bindings: []
  # Whether those who hold Kubernetes' own view, edit or admin in a namespace also get mcplane's view or edit there.
  aggregate: false

# The user and group id of every pod, the servers' included. `platform` sets none, for a cluster that assigns them.
# `auto` is `platform` on OpenShift, and 65532 elsewhere.
podUser: auto

# The DNS suffix of Services.
clusterDomain: cluster.local

# A Secret of your own with the keys admin.token, agent.token and master.key, each of at least 32 characters. mcplane
# only reads it. By default the operator generates the Secrets mcplane-tokens and mcplane-key.
existingSecret: ""

# PostgreSQL in place of SQLite: a Secret that holds a URL such as postgres://user:password@host/mcplane?sslmode=verify-full
# A new user or password is used within about a minute. Any other change takes a restart of the gateways.
database:
  secretName: ""
  secretKey: url
  # To move from SQLite, upgrade once with this on. It stops the gateway, and the Job mcplane-migrate copies its volume's
  # database into the empty PostgreSQL one. Turn it off when the Job is complete.
  copyFromSqlite: false

# A ConfigMap whose key ca.crt holds every certificate authority that the gateway and the servers are to trust, the
# public ones included. It must exist in every watched namespace.
caBundle: ""

# json or text.
logFormat: json

crds:
  # Turn this off for a second release in the same cluster, and upgrade that one last: mcplane does not start under
  # CRDs that are older than itself. Uninstalling keeps the CRDs either way.
  install: true

admission:
  # Whether to refuse every write of an McpServer while the stdio gate cannot read the McpInstance: for up to a
  # minute after the first install, and if the instance is deleted. When false, such a server is stored, and the
  # operator and the gateway still refuse to run it.
  failClosed: false

gateway:
  # More than one needs `database`, and brings a PodDisruptionBudget.
  replicas: 1
  # On PostgreSQL, how long a gateway that is told to stop still takes calls, while Services and proxies let go of it.
  shutdownDelaySeconds: 5
  # How long its calls under way then get to finish. So do those in a server's pod that is being replaced.
  drainSeconds: 30
  podAnnotations: {}
  # The URL under which people reach the gateway, if it is behind a proxy. Approval links use it. It may have a path.
  publicUrl: ""
  # Host names to answer to, besides that URL's and the Service's. Any other is refused.
  allowedHosts: []
  service:
    type: ClusterIP
    annotations: {}
  # The audience that a ServiceAccount token must have to sign in.
  serviceAccountAudience: mcplane
  # The volume for the SQLite database: consent, taint, pins, issued tokens and the audit trail.
  # Uninstalling keeps it.
  storage:
    size: 2Gi
    # Defaults to the cluster's default class.
    storageClassName: ""
    # A claim to use in place of a new one.
    existingClaim: ""
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    # One caller with many large replies under way can take half of this.
    limits: {memory: 1Gi}
  # More environment variables, such as HTTPS_PROXY for remote servers.
  env: []
  podLabels: {}
  priorityClassName: ""
  affinity: {}
  nodeSelector: {}
  tolerations: []

# An Ingress or an HTTPRoute for the host and the path of gateway.publicUrl.
ingress:
  enabled: false
  className: ""
  # Turn off response buffering here, and raise the read timeout and the body size, in your controller's words.
  annotations: {}
  # The Secret with the host's certificate.
  tlsSecret: ""
httpRoute:
  enabled: false
  # Example: [{name: public, namespace: gateways}]
  parentRefs: []

# A NetworkPolicy that closes the metrics ports to servers' pods. It opens them to all other pods, and the gateway's own
# port to everyone. Policies add up, so turn it off if one of your own admits fewer.
networkPolicy:
  enabled: true
  # Further peers that may read the metrics, for a scraper that is outside the cluster or on a node's network.
  # Example: [{ipBlock: {cidr: 10.0.0.0/24}}]
  metricsFrom: []

# Metrics are always at the Services mcplane-metrics and mcplane-operator-metrics, with no token.
monitoring:
  # A ServiceMonitor and PrometheusRules, which need the Prometheus Operator's CRDs.
  serviceMonitor: false
  alerts: false
  # Labels by which your Prometheus selects them.
  labels: {}
  # A ConfigMap for Grafana's dashboard loader.
  dashboard: false

operator:
  # One works and the others stand by.
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  env: []
  podLabels: {}
  priorityClassName: ""
  affinity: {}
  nodeSelector: {}
  tolerations: []

# Connects servers to the names in their spec.stdio.sandbox.hosts. Each new pod of a server also tests against it
# whether NetworkPolicies are enforced.
proxy:
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 256Mi}
  env: []
  podLabels: {}
  priorityClassName: ""
  affinity: {}
  nodeSelector: {}
  tolerations: []

# The pod of each stdio server.
servers:
  # The images for npm and for pypi packages, unless the McpServer names its own. Their slim variants are
  # smaller, and have no git and no compiler. That of Node.js also has no certificate authorities for other programs.
  nodeImage: docker.io/library/node:24-trixie
  uvImage: ghcr.io/astral-sh/uv:python3.12-trixie
  resources:
    # Without a request, each pod would reserve its whole limit of disk.
    requests: {cpu: 10m, memory: 128Mi, ephemeral-storage: 256Mi}
    limits: {memory: 1Gi, ephemeral-storage: 4Gi}
  # Settings that every server gets, such as NPM_CONFIG_REGISTRY, UV_DEFAULT_INDEX or HTTPS_PROXY.
  # They are not redacted, so they must not be secret.
  env: []
  nodeSelector: {}
  tolerations: []
  # A sandbox such as gVisor or Kata.
  runtimeClassName: ""
  egress:
    # By default a pod reaches DNS and public addresses only. False writes no egress rules and runs no proxy, for a
    # cluster with policies of its own. A server whose sandbox.network is Hosts or None then does not run.
    enabled: true
    # Package mirrors and HTTP proxies, written as in sandbox.hosts. Example: [npm.corp.example, "10.1.2.3:3128"]
    # Every server may reach them, even on a private address. Under Hosts and None, only the install of its package may.
    mirrors: []
    # Public ranges to treat as private, such as those of an API server, a database, or the pods of an IPv6 cluster.
    privateRanges: []
  # A claim for the home of each npm and pypi server, which holds its packages and what it stores. It stays when the
  # McpServer is deleted. A change here applies only to new claims.
  storage:
    enabled: true
    size: 4Gi
    # Defaults to the cluster's default class. If there is none, a home starts empty in each pod.
    storageClassName: ""
  # Registries, as host or host:port, from which an image's entrypoint is read without TLS.
  plainHttpRegistries: []
  # What an McpServer may ask for under spec.stdio.pod. Whoever can write a server in a namespace can use all that is
  # listed for it. Write `name` for the release's namespace, and `namespace/name` for another.
  allowed:
    serviceAccounts: []
    claims: []
    # Keys of taints, in any namespace.
    taints: []
