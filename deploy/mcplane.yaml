# Written by deploy/generate.sh. Do not edit.
apiVersion: v1
kind: Namespace
metadata: {name: mcplane}
---
# Source: mcplane/templates/network-policy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcplane-gateway
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: mcplane
      app.kubernetes.io/component: gateway
  policyTypes: [Ingress]
  ingress:
    - ports: [{protocol: TCP, port: 7400}]
    # The metrics ask for no token. This holds even for a server whose own egress has no limit.
    - ports: [{protocol: TCP, port: 7403}]
      from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: mcplane.dev/server, operator: DoesNotExist}]
---
# Source: mcplane/templates/network-policy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcplane-operator
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: mcplane
      app.kubernetes.io/component: operator
  policyTypes: [Ingress]
  ingress:
    # The metrics ask for no token. This holds even for a server whose own egress has no limit.
    - ports: [{protocol: TCP, port: 7402}]
      from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: mcplane.dev/server, operator: DoesNotExist}]
---
# Source: mcplane/templates/proxy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcplane-proxy
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: mcplane
      app.kubernetes.io/component: proxy
  policyTypes: [Ingress]
  # The proxy serves only a sidecar that shows its token.
  ingress:
    - ports: [{protocol: TCP, port: 7404}, {protocol: TCP, port: 7405}]
---
# Source: mcplane/templates/servers-network-policy.yaml
# Allows nothing. A server's own policy is deleted before its pod has stopped, and a pod with no policy has no limit.
# It is kept because the pods outlast the release, and their namespace's place in watchNamespaces.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcplane-servers
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  podSelector:
    matchLabels: {mcplane.dev/egress: limited}
  policyTypes: [Egress]
---
# Source: mcplane/templates/gateway-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mcplane-gateway
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
---
# Source: mcplane/templates/operator-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mcplane-operator
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
---
# Source: mcplane/templates/proxy.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mcplane-proxy
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
---
# Source: mcplane/templates/gateway.yaml
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mcplane
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: "2Gi"}
---
# Source: mcplane/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: mcpinstances.mcplane.dev
spec:
  group: mcplane.dev
  names:
    categories:
    - mcplane
    kind: McpInstance
    plural: mcpinstances
    singular: mcpinstance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.enabled
      name: Enabled
      type: boolean
    - jsonPath: .spec.ownerSubject
      name: Owner
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The settings of the mcplane instance in this namespace.
        properties:
          spec:
            description: The settings of one mcplane instance.
            properties:
              allowedStdioServers:
                description: >-
                  Stdio servers that may run, each in its own pod, although the instance is
                  claimed. Kubernetes only.
                items:
                  properties:
                    name:
                      description: The name of an `McpServer`.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: "must be the exact name of a server; to allow all of a namespace, give it stdio: true in spec.namespaces"
                        rule: self.matches('^[-a-z0-9]+$')
                    namespace:
                      description: Its namespace. Defaults to that of the instance.
                      maxLength: 63
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be the exact name of a namespace, not a pattern
                        rule: self.matches('^[-a-z0-9]+$')
                  required:
                  - name
                  type: object
                maxItems: 1000
                type: array
              approvalTimeout:
                description: How long an approval waits for a person, from `1s` to `7d`. Defaults to `15m`.
                maxLength: 9
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a length of time such as 500ms, 30s, 1h30m or 7d
                  rule: self.matches('^[1-9][0-9]*(ms|s|m|h|d)([0-9]+(ms|s|m|h))*$')
              audit:
                default:
                  maxEntries: 1000000
                  recordArguments: false
                  retention: 30d
                description: What the audit trail keeps.
                properties:
                  maxEntries:
                    default: 1000000
                    description: The most entries to keep. The oldest go first.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  recordArguments:
                    default: false
                    description: Whether entries hold the arguments of calls.
                    type: boolean
                  retention:
                    default: 30d
                    description: How long entries are kept.
                    maxLength: 9
                    type: string
                    x-kubernetes-validations:
                    - message: must be a length of time such as 500ms, 30s, 1h30m or 7d
                      rule: self.matches('^[1-9][0-9]*(ms|s|m|h|d)([0-9]+(ms|s|m|h))*$')
                type: object
              conversationKeys:
                default:
                - dev.mcplane/conversationId
                - vscode.conversationId
                - openai/session
                - threadId
                description: "`_meta` keys that name a conversation, tried in order when there is no `X-Conversation-Id` header."
                items:
                  type: string
                type: array
              enabled:
                default: true
                description: False stops every server, hides every tool and refuses every call.
                type: boolean
              identityProviders:
                description: >-
                  The providers at which people log in, and whose access tokens are accepted,
                  once the instance is claimed.
                items:
                  properties:
                    audience:
                      description: |-
                        The audience that tokens must carry, usually this instance's public URL followed by `/mcp`. Without it, the
                        provider's own access tokens are not accepted.
                      maxLength: 512
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must not be empty
                        rule: self != ''
                    audienceClaim:
                      description: The claim of an access token that holds the audience. Defaults to `aud`.
                      nullable: true
                      type: string
                    groupsClaim:
                      default: groups
                      description: The claim that holds the groups.
                      type: string
                    issuer:
                      description: >-
                        The issuer URL, exactly as it appears in tokens. Its discovery document names
                        the signing keys.
                      maxLength: 512
                      type: string
                      x-kubernetes-validations:
                      - message: must be an https URL (http only on loopback)
                        rule: >-
                          self.matches('^(https://[^/]+|http://(127[.]0[.]0[.]1|localhost)(:[0-9]+)?)(/.*)?$')
                    login:
                      description: Lets people sign in to the console through this provider.
                      nullable: true
                      properties:
                        authorizationServer:
                          description: >-
                            Makes mcplane the authorization server of MCP clients, so that the provider
                            need not know them.
                          type: boolean
                        clientDocuments:
                          description: |-
                            False makes clients register, in place of naming a metadata document that mcplane has to fetch. Set it where
                            mcplane cannot reach the internet.
                          nullable: true
                          type: boolean
                        clientId:
                          description: The id under which the provider knows mcplane. Use it for no other client.
                          type: string
                        clientSecret:
                          description: Where the client's secret is kept, if it has one.
                          nullable: true
                          properties:
                            key:
                              description: The key within it.
                              type: string
                            name:
                              description: The Secret's name.
                              type: string
                          required:
                          - key
                          - name
                          type: object
                        scopes:
                          default:
                          - email
                          - profile
                          description: >-
                            The scopes to ask for, besides `openid`. For GitHub, mcplane chooses them
                            itself.
                          items:
                            type: string
                          type: array
                        subjectClaim:
                          description: >-
                            The claim that holds the subject at a login, if access tokens have it in
                            another.
                          nullable: true
                          type: string
                      required:
                      - clientId
                      type: object
                    prefix:
                      description: >-
                        Put before this provider's subjects and groups, so that two providers cannot
                        name each other's users.
                      type: string
                    scopes:
                      description: Scopes that MCP clients are told to ask for.
                      items:
                        type: string
                      type: array
                    subjectClaim:
                      default: sub
                      description: >-
                        The claim that holds the subject. With `email`, `email_verified` or `xms_edov`
                        must also be true.
                      type: string
                    type:
                      description: "`OpenId` by default. `GitHub` serves only for logins, and its issuer is the site, such as `https://github.com`."
                      enum:
                      - OpenId
                      - GitHub
                      type: string
                  required:
                  - issuer
                  type: object
                  x-kubernetes-validations:
                  - message: needs an audience, a login or both
                    rule: has(self.audience) || has(self.login)
                maxItems: 16
                type: array
              namespaces:
                description: >-
                  What the team of each namespace may do, and who may use its servers. Kubernetes
                  only.
                items:
                  properties:
                    access:
                      description: Who may see and call those of its servers that have no `access` of their own.
                      properties:
                        groups:
                          description: Groups, matched exactly.
                          items:
                            type: string
                          type: array
                        subjects:
                          description: Subjects, matched exactly.
                          items:
                            type: string
                          type: array
                      type: object
                    membersOnly:
                      description: |-
                        True keeps all its servers to those whom `access` names, so that a server's own list can only narrow that. False
                        lets that list name any writer. Defaults to true if `access` names anybody.
                      nullable: true
                      type: boolean
                    name:
                      description: The namespace. It must also be in the chart's `watchNamespaces`.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be the exact name of a namespace, not a pattern
                        rule: self.matches('^[-a-z0-9]+$')
                    privateDestinations:
                      description: >-
                        Host names, addresses and CIDR ranges that its remote servers may reach,
                        besides those of the instance.
                      items:
                        maxLength: 128
                        type: string
                      maxItems: 16
                      type: array
                      x-kubernetes-validations:
                      - message: each must be a host name, an address or a CIDR range, with no port or wildcard
                        rule: >-
                          self.all(d,
                          d.matches('^([-a-zA-Z0-9_.]+|[0-9.]+/([12]?[0-9]|3[0-2])|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(/([0-9]?[0-9]|1[01][0-9]|12[0-8]))?)$'))
                    stdio:
                      description: >-
                        Whether its stdio servers may run, each in its own pod, although the instance
                        is claimed.
                      type: boolean
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              ownerSubject:
                description: "Who answers for this instance. Setting it claims the instance: others can sign in, and stdio servers stop."
                maxLength: 256
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must not be empty
                  rule: self != ''
              privateDestinations:
                description: |-
                  Host names, addresses and CIDR ranges that may be dialled although they are loopback or private: for servers
                  in other namespaces, and on a claimed instance for those registered through the API.
                items:
                  maxLength: 253
                  type: string
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: each must be a host name, an address or a CIDR range, with no port or wildcard
                  rule: >-
                    self.all(d,
                    d.matches('^([-a-zA-Z0-9_.]+|[0-9.]+/([12]?[0-9]|3[0-2])|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(/([0-9]?[0-9]|1[01][0-9]|12[0-8]))?)$'))
              registries:
                default:
                - name: official
                  type: Official
                - name: smithery
                  type: Smithery
                description: |-
                  Where to search for servers. By default, the official MCP registry and Smithery. Nothing is fetched until
                  someone searches. Beside others, the public Smithery is searched only by its name, or once it has a key.
                items:
                  description: |-
                    A registry of MCP servers. Its key, if it needs one, is in the Secret `registry.<name>`, under `key` and beside the
                    `url` that it is for.
                  properties:
                    name:
                      description: Marks its entries in search results.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must have only lowercase letters, digits and inner hyphens
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    requestsPerMinute:
                      description: >-
                        The most requests that it is sent in a minute. Defaults to 150; the official
                        registry allows 180.
                      format: int32
                      nullable: true
                      type: integer
                      x-kubernetes-validations:
                      - message: must be at least 10
                        rule: self >= 10
                    type:
                      description: >-
                        The API that it speaks. An `Official` one is mirrored, and a `Smithery` one is
                        searched live.
                      enum:
                      - Official
                      - Smithery
                      type: string
                    url:
                      description: >-
                        Its base URL. Defaults to the variable `MCPLANE_REGISTRY_<NAME>_URL`, and then
                        to the public service.
                      maxLength: 512
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be an http or https URL, with no credentials and no query
                        rule: self.matches('^https?://[^/?#@ ]+(/[^?# ]*)?$')
                  required:
                  - name
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-validations:
                - message: each registry needs a name of its own
                  rule: self.all(a, self.filter(b, b.name == a.name).size() == 1)
              roleBindings:
                description: Roles for ServiceAccounts and OIDC users. Whoever is not named here is a guest.
                items:
                  properties:
                    groups:
                      description: Groups, matched exactly.
                      items:
                        type: string
                      type: array
                    role:
                      description: The role to give. An agent never gets more than `writer`.
                      enum:
                      - guest
                      - auditor
                      - writer
                      - admin
                      type: string
                    subjects:
                      description: Subjects, matched exactly.
                      items:
                        type: string
                      type: array
                  required:
                  - role
                  type: object
                type: array
              webhooks:
                description: >-
                  Where to send word of approvals, of the audit trail's entries and of servers
                  that fail or recover.
                items:
                  properties:
                    events:
                      description: "Which events it gets: `approval`, `audit` or `server`."
                      items:
                        enum:
                        - approval
                        - audit
                        - server
                        type: string
                      maxItems: 3
                      type: array
                      x-kubernetes-validations:
                      - message: name at least one kind of event
                        rule: size(self) > 0
                    format:
                      default: Json
                      description: "`Json` is the payload of Standard Webhooks. `Slack` is a message for an incoming webhook."
                      enum:
                      - Json
                      - Slack
                      type: string
                    name:
                      description: Names it in its status. Events that wait are kept under this name.
                      maxLength: 32
                      type: string
                      x-kubernetes-validations:
                      - message: must have only lowercase letters, digits and inner hyphens
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
                    signingSecret:
                      description: "Where the key is kept that signs each request: `whsec_` and 24 to 64 bytes in base64."
                      nullable: true
                      properties:
                        secretKeyRef:
                          description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                          properties:
                            key:
                              description: The key within it.
                              type: string
                            name:
                              description: The Secret's name.
                              type: string
                            redact:
                              description: >-
                                False leaves the value alone when it comes back from the server. For values
                                that are not secret.
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      required:
                      - secretKeyRef
                      type: object
                    url:
                      description: Where each event is posted. Admins can read it.
                      maxLength: 2048
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be an http or https URL, with no credentials
                        rule: self.matches('^https?://[^/?#@ ]+([/?][^# ]*)?$')
                    urlFrom:
                      description: Where the URL is kept, if it is a secret as Slack's are.
                      nullable: true
                      properties:
                        secretKeyRef:
                          description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                          properties:
                            key:
                              description: The key within it.
                              type: string
                            name:
                              description: The Secret's name.
                              type: string
                            redact:
                              description: >-
                                False leaves the value alone when it comes back from the server. For values
                                that are not secret.
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      required:
                      - secretKeyRef
                      type: object
                  required:
                  - events
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of url and urlFrom
                    rule: has(self.url) != has(self.urlFrom)
                maxItems: 16
                type: array
                x-kubernetes-validations:
                - message: each webhook needs a name of its own
                  rule: self.all(a, self.filter(b, b.name == a.name).size() == 1)
            type: object
        required:
        - spec
        title: McpInstance
        type: object
        x-kubernetes-validations:
        - message: the McpInstance must be named default
          rule: self.metadata.name == 'default'
    served: true
    storage: true
---
# Source: mcplane/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: mcppolicies.mcplane.dev
spec:
  group: mcplane.dev
  names:
    categories:
    - mcplane
    kind: McpPolicy
    plural: mcppolicies
    singular: mcppolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Decisions about tool calls that an administrator makes in advance.
        properties:
          spec:
            description: >-
              Decisions made in advance. Outside the instance's namespace a policy reaches
              only the servers of its own.
            properties:
              delegations:
                description: >-
                  Who decides for agents that run with nobody to ask. They count only in the
                  instance's namespace.
                items:
                  properties:
                    approvers:
                      description: The people who may see and decide those agents' approvals.
                      properties:
                        groups:
                          description: Groups, matched exactly.
                          items:
                            type: string
                          type: array
                        subjects:
                          description: Subjects, matched exactly.
                          items:
                            type: string
                          type: array
                      type: object
                      x-kubernetes-validations:
                      - message: name at least one subject or group
                        rule: >-
                          (has(self.subjects) && size(self.subjects) > 0) || (has(self.groups) &&
                          size(self.groups) > 0)
                    for:
                      description: Whose agents it is about.
                      properties:
                        groups:
                          description: Groups, matched exactly.
                          items:
                            type: string
                          type: array
                        subjects:
                          description: Subjects, matched exactly.
                          items:
                            type: string
                          type: array
                      type: object
                      x-kubernetes-validations:
                      - message: name at least one subject or group
                        rule: >-
                          (has(self.subjects) && size(self.subjects) > 0) || (has(self.groups) &&
                          size(self.groups) > 0)
                  required:
                  - approvers
                  - for
                  type: object
                maxItems: 256
                type: array
              guards:
                description: >-
                  Services that are asked about calls and results. They count only in the
                  instance's namespace.
                items:
                  properties:
                    name:
                      description: A refusal and its audit entry give this name.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be letters, digits, dots, hyphens and underscores
                        rule: self.matches('^[A-Za-z0-9._-]+$')
                    servers:
                      description: >-
                        The servers that it is about, by exact name. A name with no namespace means
                        any. By default all.
                      items:
                        maxLength: 96
                        type: string
                      maxItems: 64
                      type: array
                      x-kubernetes-validations:
                      - message: must be exact names of servers, not patterns; leave it out for all
                        rule: self.all(s, s.matches('^([-a-z0-9]*_?[-a-z0-9]*|mcplane:setup)$'))
                    signingSecret:
                      description: Where the key is kept that signs each request, as for a webhook.
                      nullable: true
                      properties:
                        secretKeyRef:
                          description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                          properties:
                            key:
                              description: The key within it.
                              type: string
                            name:
                              description: The Secret's name.
                              type: string
                            redact:
                              description: >-
                                False leaves the value alone when it comes back from the server. For values
                                that are not secret.
                              type: boolean
                          required:
                          - key
                          - name
                          type: object
                      required:
                      - secretKeyRef
                      type: object
                    stages:
                      description: "`Call` asks it before a call is sent, and `Result` before the caller gets the result. By default both."
                      items:
                        enum:
                        - Call
                        - Result
                        type: string
                      maxItems: 2
                      type: array
                    timeout:
                      description: "How long it may take to answer: 5s by default, and at most 60s. No answer denies."
                      maxLength: 9
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be a length of time such as 500ms, 30s, 1h30m or 7d
                        rule: self.matches('^[1-9][0-9]*(ms|s|m|h|d)([0-9]+(ms|s|m|h))*$')
                    url:
                      description: Where each question is posted.
                      maxLength: 2048
                      type: string
                      x-kubernetes-validations:
                      - message: must be an http or https URL, with no credentials
                        rule: self.matches('^https?://[^/?#@ ]+([/?][^# ]*)?$')
                  required:
                  - name
                  - url
                  type: object
                maxItems: 16
                type: array
              rateLimits:
                description: A call must be within all of them. Each gateway counts by itself.
                items:
                  properties:
                    calls:
                      description: The most calls in any window.
                      format: uint32
                      minimum: 0.0
                      type: integer
                      x-kubernetes-validations:
                      - message: must be from 1 to 100000
                        rule: self > 0 && self <= 100000
                    per:
                      default: Subject
                      description: "What has a count of its own: each `Subject`, each `Server` or each `Tool`."
                      enum:
                      - Subject
                      - Server
                      - Tool
                      type: string
                    servers:
                      description: >-
                        The servers whose calls count, by exact name. A name with no namespace means
                        any. By default all.
                      items:
                        maxLength: 96
                        type: string
                      maxItems: 64
                      type: array
                      x-kubernetes-validations:
                      - message: must be exact names of servers, not patterns; leave it out for all
                        rule: self.all(s, s.matches('^([-a-z0-9]*_?[-a-z0-9]*|mcplane:setup)$'))
                    tools:
                      description: >-
                        The tools whose calls count, under the servers' own names. By default every
                        request does.
                      items:
                        maxLength: 128
                        type: string
                      maxItems: 64
                      type: array
                      x-kubernetes-validations:
                      - message: must be the servers' own exact names, with no mcp__ prefix or pattern
                        rule: self.all(t, !t.startsWith('mcp__') && !t.contains('*'))
                    window:
                      description: The window's length, such as `1m`.
                      maxLength: 9
                      type: string
                      x-kubernetes-validations:
                      - message: must be a length of time such as 500ms, 30s, 1h30m or 7d
                        rule: self.matches('^[1-9][0-9]*(ms|s|m|h|d)([0-9]+(ms|s|m|h))*$')
                  required:
                  - calls
                  - window
                  type: object
                maxItems: 256
                type: array
              rules:
                description: >-
                  Any Deny wins, then any Review. A rule that does not compile or cannot be
                  evaluated denies.
                items:
                  properties:
                    action:
                      description: "`Deny` refuses the call. `Review` has a person approve it each time."
                      enum:
                      - Deny
                      - Review
                      type: string
                    approvers:
                      description: >-
                        The people who review, besides the admins. With this set, nobody can allow
                        their own call.
                      nullable: true
                      properties:
                        groups:
                          description: Groups, matched exactly.
                          items:
                            type: string
                          type: array
                        subjects:
                          description: Subjects, matched exactly.
                          items:
                            type: string
                          type: array
                      type: object
                      x-kubernetes-validations:
                      - message: name at least one subject or group
                        rule: >-
                          (has(self.subjects) && size(self.subjects) > 0) || (has(self.groups) &&
                          size(self.groups) > 0)
                    message:
                      description: Told to the caller who is denied, and to the person who reviews.
                      maxLength: 512
                      nullable: true
                      type: string
                    name:
                      description: A refusal and its audit entry give this name.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: must be letters, digits, dots, hyphens and underscores
                        rule: self.matches('^[A-Za-z0-9._-]+$')
                    servers:
                      description: >-
                        The servers that it is about, by exact name. A name with no namespace means
                        any. By default all.
                      items:
                        maxLength: 96
                        type: string
                      maxItems: 64
                      type: array
                      x-kubernetes-validations:
                      - message: must be exact names of servers, not patterns; leave it out for all
                        rule: self.all(s, s.matches('^([-a-z0-9]*_?[-a-z0-9]*|mcplane:setup)$'))
                    when:
                      description: |-
                        CEL over caller, groups, server, namespace, tool, method, annotations, readOnly, arguments, destinations,
                        tainted and sensitive.
                      maxLength: 4096
                      type: string
                      x-kubernetes-validations:
                      - message: tool is the server's own name for it, with no mcp__ prefix
                        rule: "!self.contains(\"'mcp__\") && !self.contains('\"mcp__')"
                  required:
                  - action
                  - name
                  - when
                  type: object
                  x-kubernetes-validations:
                  - message: only a Review rule can have approvers
                    rule: "!has(self.approvers) || self.action == 'Review'"
                maxItems: 256
                type: array
              standingGrants:
                description: Consent in advance, for agents that run with nobody to ask.
                items:
                  properties:
                    codingAgents:
                      description: |-
                        Makes the grant one for coding agents. It then holds only for tokens that were issued for `mcplane connect`, and
                        also allows writes inside the agent's project. Each of their chats is tainted from its first call.
                      type: boolean
                    destinations:
                      description: |-
                        Where those servers may send data with no review: hosts, `*.example.com`, absolute folders, names and
                        `*@example.com`.
                      items:
                        maxLength: 1024
                        minLength: 1
                        type: string
                      maxItems: 1024
                      type: array
                    groups:
                      description: Groups, matched exactly.
                      items:
                        type: string
                      type: array
                    servers:
                      description: >-
                        The servers that they may call without being asked. A name with no namespace
                        means the policy's own.
                      items:
                        type: string
                      type: array
                    subjects:
                      description: Subjects, matched exactly.
                      items:
                        type: string
                      type: array
                    trustConversationIds:
                      description: >-
                        Whether a new conversation id starts untainted. Set it only where code, never
                        the model, picks the ids.
                      type: boolean
                    writes:
                      description: >-
                        Tools of those servers, under the servers' own names, that need no review in a
                        tainted conversation.
                      items:
                        type: string
                      type: array
                  required:
                  - servers
                  type: object
                  x-kubernetes-validations:
                  - message: name at least one subject or group
                    rule: >-
                      (has(self.subjects) && size(self.subjects) > 0) || (has(self.groups) &&
                      size(self.groups) > 0)
                maxItems: 256
                type: array
            type: object
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              conditions:
                description: "`Ready`, which says whether all of the spec takes effect."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              qualifiedName:
                description: Outside the instance's namespace, the name by which callers know it.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: McpPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: mcplane/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: mcpservers.mcplane.dev
spec:
  group: mcplane.dev
  names:
    categories:
    - mcplane
    kind: McpServer
    plural: mcpservers
    shortNames:
    - mcps
    singular: mcpserver
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .status.toolCount
      name: Tools
      type: integer
    - jsonPath: .status.protocolVersion
      name: Protocol
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An MCP server that mcplane runs or dials, and whose tools it serves.
        properties:
          spec:
            description: How to reach a server and how far to trust it.
            properties:
              access:
                description: |-
                  Who may see and call the server. By default those whom the McpInstance names for its namespace, or else every
                  writer in the instance's namespace and nobody in another.
                properties:
                  groups:
                    description: Groups, matched exactly.
                    items:
                      type: string
                    type: array
                  subjects:
                    description: Subjects, matched exactly.
                    items:
                      type: string
                    type: array
                type: object
              clientFeatures:
                description: |-
                  What the server may ask of its callers. By default `Elicitation`, `Apps`, `Sampling` only if it is `Trusted`, and
                  `Roots` only if it speaks 2026-07-28 or later: an older server remembers one caller's roots and applies them to all.
                items:
                  enum:
                  - Elicitation
                  - Sampling
                  - Roots
                  - Apps
                  type: string
                nullable: true
                type: array
              enabled:
                default: true
                description: False stops the server, hides its tools and refuses calls to them.
                type: boolean
              pinning:
                description: >-
                  What happens when the server changes a tool, a prompt, a resource template, a
                  page or its instructions.
                nullable: true
                properties:
                  follow:
                    description: Take every change without review, as for a `Trusted` server.
                    type: boolean
                  instructions:
                    description: The digest of the approved instructions.
                    nullable: true
                    type: string
                  pages:
                    additionalProperties:
                      type: string
                    description: >-
                      The digest of each approved page of an MCP App, by URI. Any other is refused to
                      a client that would show it.
                    nullable: true
                    type: object
                  prompts:
                    additionalProperties:
                      type: string
                    description: |-
                      The digest of each approved prompt, by name. Any other is withheld. Without this field, a locked server's list
                      of prompts is wrapped and taints the conversation.
                    nullable: true
                    type: object
                  templates:
                    additionalProperties:
                      type: string
                    description: The same for resource templates, by URI template.
                    nullable: true
                    type: object
                  tools:
                    additionalProperties:
                      type: string
                    description: >-
                      The digest of each approved tool definition, by tool name. Any other is
                      withheld. `mcplane lock` writes this.
                    nullable: true
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set follow or tools, not both
                  rule: "!(has(self.follow) && self.follow && has(self.tools))"
                - message: instructions needs tools
                  rule: has(self.tools) || !has(self.instructions)
                - message: pages needs tools
                  rule: has(self.tools) || !has(self.pages)
                - message: prompts and templates need tools
                  rule: has(self.tools) || !(has(self.prompts) || has(self.templates))
              projects:
                description: >-
                  Confines the server to agents that work in one of these folders, or beneath
                  one. By default it serves all.
                items:
                  maxLength: 1024
                  pattern: ^/
                  type: string
                maxItems: 256
                type: array
              remote:
                description: A Streamable HTTP or HTTP+SSE endpoint that mcplane dials, or a REST API.
                nullable: true
                properties:
                  bearerToken:
                    description: "Sent as `Authorization: Bearer`."
                    nullable: true
                    properties:
                      secretKeyRef:
                        description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                        properties:
                          key:
                            description: The key within it.
                            type: string
                          name:
                            description: The Secret's name.
                            type: string
                          redact:
                            description: >-
                              False leaves the value alone when it comes back from the server. For values
                              that are not secret.
                            type: boolean
                        required:
                        - key
                        - name
                        type: object
                    required:
                    - secretKeyRef
                    type: object
                  headers:
                    description: Headers sent with every request.
                    items:
                      description: A named value, given in place or taken from a Secret.
                      properties:
                        name:
                          description: The name of the variable or header.
                          maxLength: 128
                          type: string
                        value:
                          description: A value that is not secret.
                          nullable: true
                          type: string
                        valueFrom:
                          description: Where a secret value is kept.
                          nullable: true
                          properties:
                            secretKeyRef:
                              description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                              properties:
                                key:
                                  description: The key within it.
                                  type: string
                                name:
                                  description: The Secret's name.
                                  type: string
                                redact:
                                  description: >-
                                    False leaves the value alone when it comes back from the server. For values
                                    that are not secret.
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          required:
                          - secretKeyRef
                          type: object
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of value and valueFrom
                        rule: has(self.value) != has(self.valueFrom)
                    maxItems: 64
                    type: array
                  oauth:
                    description: Gets the bearer token by OAuth. `{}` has each user log in where the server says.
                    nullable: true
                    properties:
                      audience:
                        description: |-
                          The provider's name for the server, which is sent as `resource` in place of its URL. `TokenExchange` sends it as
                          `audience`.
                        nullable: true
                        type: string
                      clientId:
                        description: |-
                          A client that you have registered, with the redirect URI `<public URL>/oauth/callback`. By default mcplane
                          names itself by its client ID metadata document, or registers itself.
                        nullable: true
                        type: string
                      clientSecret:
                        description: That client's secret.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                            properties:
                              key:
                                description: The key within it.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                              redact:
                                description: >-
                                  False leaves the value alone when it comes back from the server. For values
                                  that are not secret.
                                type: boolean
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                      flow:
                        default: UserLogin
                        description: |-
                          `UserLogin`: each user logs in. `SharedLogin`: an admin logs in for everyone. `ClientCredentials`: mcplane asks
                          in its own name. `TokenExchange`: the caller's token is traded at its issuer for one that is meant for the server.
                        enum:
                        - UserLogin
                        - SharedLogin
                        - ClientCredentials
                        - TokenExchange
                        type: string
                      issuer:
                        description: The provider. By default, the one that the server names.
                        maxLength: 512
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be an https URL (http only on loopback)
                          rule: >-
                            self.matches('^(https://[^/]+|http://(127[.]0[.]0[.]1|localhost)(:[0-9]+)?)(/.*)?$')
                      parameters:
                        additionalProperties:
                          type: string
                        description: |-
                          Further parameters for the provider's login page, or for the token request of a flow that has no login. An empty
                          value leaves out one that mcplane would send, such as `prompt` or `resource`.
                        type: object
                        x-kubernetes-validations:
                        - message: has more than the limit of 16 parameters
                          rule: size(self) <= 16
                        - message: >-
                            cannot set client_id, client_secret, code_challenge, code_challenge_method,
                            grant_type, redirect_uri, request, request_uri, response_mode, response_type, scope,
                            state, subject_token
                          rule: "![\"client_id\", \"client_secret\", \"code_challenge\", \"code_challenge_method\", \"grant_type\", \"redirect_uri\", \"request\", \"request_uri\", \"response_mode\", \"response_type\", \"scope\", \"state\", \"subject_token\"].exists(name, name in self)"
                        - message: "resource can only be empty here: to replace it, set audience"
                          rule: "!('resource' in self) || self['resource'] == ''"
                      scopes:
                        description: >-
                          What to ask for. By default, what the server says that it needs, and more when
                          it asks for more.
                        items:
                          type: string
                        type: array
                    type: object
                    x-kubernetes-validations:
                    - message: >-
                        clientSecret needs clientId, and issuer so that the server cannot choose who
                        gets the secret
                      rule: "!has(self.clientSecret) || (has(self.clientId) && has(self.issuer))"
                    - message: this flow needs clientSecret
                      rule: "!has(self.flow) || self.flow in ['UserLogin', 'SharedLogin'] || has(self.clientSecret)"
                  openapi:
                    description: "Makes this a REST API: each operation of its document is a tool, and its path is added to `url`."
                    nullable: true
                    properties:
                      documentUrl:
                        description: |-
                          Where the API's OpenAPI 3.0 or 3.1 document is, in JSON or YAML. It gets the server's credentials only if it has
                          the origin of `url`.
                        maxLength: 2048
                        type: string
                        x-kubernetes-validations:
                        - message: must be an http or https URL, with no credentials
                          rule: self.matches('^https?://[^/?#@ ]+([/?][^# ]*)?$')
                      exclude:
                        description: The operations that do not, even if they are included.
                        items:
                          maxLength: 256
                          type: string
                        maxItems: 256
                        type: array
                      include:
                        description: |-
                          The operations that become tools, by default all. An entry is a tool's name, an `operationId`, `METHOD /path` or
                          `tag:NAME`, and `*` in it stands for any text.
                        items:
                          maxLength: 256
                          type: string
                        maxItems: 256
                        type: array
                    required:
                    - documentUrl
                    type: object
                  tls:
                    description: A private certificate authority, and a client certificate.
                    nullable: true
                    properties:
                      ca:
                        description: >-
                          Certificates in PEM that are trusted for this server, beside the system's. One
                          may be the server's own.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                            properties:
                              key:
                                description: The key within it.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                              redact:
                                description: >-
                                  False leaves the value alone when it comes back from the server. For values
                                  that are not secret.
                                type: boolean
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                      certificate:
                        description: The client certificate in PEM, followed by any intermediate ones.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                            properties:
                              key:
                                description: The key within it.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                              redact:
                                description: >-
                                  False leaves the value alone when it comes back from the server. For values
                                  that are not secret.
                                type: boolean
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                      key:
                        description: Its private key in PEM, with no passphrase.
                        nullable: true
                        properties:
                          secretKeyRef:
                            description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                            properties:
                              key:
                                description: The key within it.
                                type: string
                              name:
                                description: The Secret's name.
                                type: string
                              redact:
                                description: >-
                                  False leaves the value alone when it comes back from the server. For values
                                  that are not secret.
                                type: boolean
                            required:
                            - key
                            - name
                            type: object
                        required:
                        - secretKeyRef
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: set certificate and key together
                      rule: has(self.certificate) == has(self.key)
                  url:
                    description: The endpoint. `{name}` in its path or query is filled from `variables`.
                    maxLength: 2048
                    type: string
                    x-kubernetes-validations:
                    - message: must be an http or https URL, with no credentials or variable before its path
                      rule: self.matches('^https?://[^/?#@{} ]+([/?][^# ]*)?$')
                  userKey:
                    description: Has each user enter a key of their own.
                    nullable: true
                    properties:
                      description:
                        description: Tells users which key to enter, and where to get it.
                        maxLength: 1024
                        type: string
                      header:
                        description: "The header that carries the key as it is. By default it is sent as `Authorization: Bearer`."
                        maxLength: 128
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: must be an HTTP token
                          rule: self.matches('^[-a-zA-Z0-9!#$%&*+.^_|~]+$')
                        - message: headers that frame or route a request are set by mcplane
                          rule: "!(self.lowerAscii() in ['host', 'content-length', 'transfer-encoding', 'connection', 'mcp-session-id', 'mcp-protocol-version', 'mcp-method', 'mcp-name'])"
                    type: object
                  variables:
                    description: >-
                      Values for `{name}` in the URL and in a header's `value`, so that a key which
                      is part of one can stay in a Secret.
                    items:
                      description: A named value, given in place or taken from a Secret.
                      properties:
                        name:
                          description: The name of the variable or header.
                          maxLength: 128
                          type: string
                        value:
                          description: A value that is not secret.
                          nullable: true
                          type: string
                        valueFrom:
                          description: Where a secret value is kept.
                          nullable: true
                          properties:
                            secretKeyRef:
                              description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                              properties:
                                key:
                                  description: The key within it.
                                  type: string
                                name:
                                  description: The Secret's name.
                                  type: string
                                redact:
                                  description: >-
                                    False leaves the value alone when it comes back from the server. For values
                                    that are not secret.
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          required:
                          - secretKeyRef
                          type: object
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of value and valueFrom
                        rule: has(self.value) != has(self.valueFrom)
                    maxItems: 64
                    type: array
                required:
                - url
                type: object
                x-kubernetes-validations:
                - message: a header name must be an HTTP token
                  rule: "!has(self.headers) || self.headers.all(h, h.name.matches('^[-a-zA-Z0-9!#$%&*+.^_|~]+$'))"
                - message: headers that frame or route a request are set by mcplane
                  rule: "!has(self.headers) || self.headers.all(h, !(h.name.lowerAscii() in ['host', 'content-length', 'transfer-encoding', 'connection', 'mcp-session-id', 'mcp-protocol-version', 'mcp-method', 'mcp-name']))"
                - message: >-
                    only one of bearerToken, oauth, userKey and headers can set the Authorization
                    header
                  rule: "(has(self.bearerToken) ? 1 : 0) + (has(self.oauth) ? 1 : 0) + (has(self.userKey) && !has(self.userKey.header) ? 1 : 0) + (has(self.headers) && self.headers.exists(h, h.name.lowerAscii() == 'authorization') ? 1 : 0) <= 1"
                - message: set oauth or userKey, not both
                  rule: "!has(self.oauth) || !has(self.userKey)"
              sharing:
                description: |-
                  Who shares one session, and for stdio one process: `Everyone`, each `User` (the default), each user's `Project`,
                  or each `Conversation`.
                enum:
                - Everyone
                - User
                - Project
                - Conversation
                - null
                nullable: true
                type: string
              stdio:
                description: "A program that mcplane runs: as a child process on a laptop, in its own pod in a cluster."
                nullable: true
                properties:
                  args:
                    description: >-
                      Further arguments. `$(NAME)` expands from `env`, as in a pod, and `$$` is a
                      dollar sign.
                    items:
                      type: string
                    type: array
                  command:
                    description: A program and its first arguments. No shell is involved.
                    items:
                      type: string
                    nullable: true
                    type: array
                    x-kubernetes-validations:
                    - message: must name a program
                      rule: size(self) > 0 && self[0] != ''
                  cwd:
                    description: >-
                      The working directory. Defaults to that of `mcplane serve`, or in a pod to a
                      writable home directory.
                    nullable: true
                    type: string
                  env:
                    description: Environment variables, on top of a minimal environment.
                    items:
                      description: A named value, given in place or taken from a Secret.
                      properties:
                        name:
                          description: The name of the variable or header.
                          maxLength: 128
                          type: string
                        value:
                          description: A value that is not secret.
                          nullable: true
                          type: string
                        valueFrom:
                          description: Where a secret value is kept.
                          nullable: true
                          properties:
                            secretKeyRef:
                              description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                              properties:
                                key:
                                  description: The key within it.
                                  type: string
                                name:
                                  description: The Secret's name.
                                  type: string
                                redact:
                                  description: >-
                                    False leaves the value alone when it comes back from the server. For values
                                    that are not secret.
                                  type: boolean
                              required:
                              - key
                              - name
                              type: object
                          required:
                          - secretKeyRef
                          type: object
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of value and valueFrom
                        rule: has(self.value) != has(self.valueFrom)
                    maxItems: 256
                    type: array
                  http:
                    description: |-
                      For a program that serves HTTP and not stdio: where it listens. Have it listen on 127.0.0.1 alone, or others
                      can reach it without mcplane.
                    nullable: true
                    properties:
                      path:
                        description: The endpoint's path, such as `/mcp`.
                        maxLength: 256
                        type: string
                        x-kubernetes-validations:
                        - message: must start with a slash
                          rule: self.matches('^/[^# ]*$')
                      port:
                        description: The port on 127.0.0.1.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                    required:
                    - path
                    - port
                    type: object
                    x-kubernetes-validations:
                    - message: port must be from 1 to 65535, and not the sidecar's 7401
                      rule: self.port >= 1 && self.port <= 65535 && self.port != 7401
                  image:
                    description: |-
                      The pod's image. For npm and pypi it defaults to the chart's Node or uv image. With no package or command,
                      its own entrypoint runs. A laptop runs no images.
                    nullable: true
                    type: string
                  inheritEnv:
                    description: >-
                      Variables to pass on from the environment of `mcplane serve`. A cluster ignores
                      it.
                    items:
                      type: string
                    type: array
                  npm:
                    description: An npm package. It is installed once, with `npm`.
                    nullable: true
                    properties:
                      package:
                        description: The package's name in its registry.
                        maxLength: 214
                        type: string
                      version:
                        description: The version to run.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: must be an exact version such as 1.2.3, so that what runs does not change unseen
                          rule: self.matches('^[0-9][-a-zA-Z0-9.+!_]*$')
                    required:
                    - package
                    - version
                    type: object
                  pod:
                    description: What the server's pod gets besides the chart's settings. A laptop ignores it.
                    nullable: true
                    properties:
                      files:
                        description: >-
                          Read-only text files, each from a key of a Secret. Their content is redacted
                          like any secret value.
                        items:
                          properties:
                            path:
                              description: Where the file appears.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be a plain absolute path outside /mcplane, /proc, /sys and /dev
                                rule: >-
                                  self.matches('^(/[.]?[-a-zA-Z0-9_][-a-zA-Z0-9_.]*)+$') &&
                                  !self.matches('^/(mcplane|proc|sys|dev)(/|$)')
                            valueFrom:
                              description: Where its content is kept.
                              properties:
                                secretKeyRef:
                                  description: "A key of a Secret in the same namespace that has the label `mcplane.dev/secret: \"true\"`."
                                  properties:
                                    key:
                                      description: The key within it.
                                      type: string
                                    name:
                                      description: The Secret's name.
                                      type: string
                                    redact:
                                      description: >-
                                        False leaves the value alone when it comes back from the server. For values
                                        that are not secret.
                                      type: boolean
                                  required:
                                  - key
                                  - name
                                  type: object
                              required:
                              - secretKeyRef
                              type: object
                          required:
                          - path
                          - valueFrom
                          type: object
                        maxItems: 16
                        type: array
                      imagePullSecrets:
                        description: "Secrets to pull the image with, besides the chart's. Each needs the label `mcplane.dev/secret: \"true\"`."
                        items:
                          properties:
                            name:
                              description: The Secret's name.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      nodeSelector:
                        additionalProperties:
                          type: string
                        description: Labels that the node must have, besides those that the chart asks for.
                        type: object
                      resources:
                        description: Each amount replaces the chart's of the same name.
                        nullable: true
                        properties:
                          limits:
                            additionalProperties:
                              pattern: ^([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                            description: "The most that it may use, such as `memory: 2Gi`."
                            type: object
                          requests:
                            additionalProperties:
                              pattern: ^([0-9]+([.][0-9]*)?|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                            description: "What the pod is scheduled with, such as `cpu: 100m`."
                            type: object
                        type: object
                      serviceAccountName:
                        description: >-
                          A ServiceAccount that the chart's `servers.allowed` lists. Its token is
                          mounted; by default none is.
                        nullable: true
                        type: string
                      tolerate:
                        description: Keys of taints to tolerate. The chart's `servers.allowed` must list each.
                        items:
                          type: string
                        type: array
                      volumes:
                        description: Directories to mount.
                        items:
                          properties:
                            claimName:
                              description: >-
                                A PersistentVolumeClaim that the chart's `servers.allowed` lists. Without one,
                                each pod starts with it empty.
                              nullable: true
                              type: string
                            path:
                              description: Where the directory appears.
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - message: must be a plain absolute path outside /mcplane, /proc, /sys and /dev
                                rule: >-
                                  self.matches('^(/[.]?[-a-zA-Z0-9_][-a-zA-Z0-9_.]*)+$') &&
                                  !self.matches('^/(mcplane|proc|sys|dev)(/|$)')
                            readOnly:
                              description: Whether the server is kept from writing to it.
                              type: boolean
                          required:
                          - path
                          type: object
                        maxItems: 16
                        type: array
                    type: object
                  pypi:
                    description: A PyPI package. It is installed once, with `uv`.
                    nullable: true
                    properties:
                      package:
                        description: The package's name in its registry.
                        maxLength: 214
                        type: string
                      version:
                        description: The version to run.
                        maxLength: 64
                        type: string
                        x-kubernetes-validations:
                        - message: must be an exact version such as 1.2.3, so that what runs does not change unseen
                          rule: self.matches('^[0-9][-a-zA-Z0-9.+!_]*$')
                    required:
                    - package
                    - version
                    type: object
                  sandbox:
                    description: What the server may read, write and reach.
                    nullable: true
                    properties:
                      enabled:
                        description: >-
                          False runs the server with all the rights of mcplane's user, or in a pod with
                          no limit on its egress.
                        type: boolean
                      hosts:
                        description: |-
                          Names, `*.domains`, addresses and CIDR ranges, each with an optional port. Without one, a name stands for the
                          ports 80 and 443, and an address or a range for all.
                        items:
                          maxLength: 260
                          minLength: 1
                          type: string
                        maxItems: 256
                        type: array
                      network:
                        description: |-
                          What it may connect to: `Any` host, `None`, or only its `Hosts`. By default `Any`, or on a laptop what its
                          profile says.
                        enum:
                        - Any
                        - None
                        - Hosts
                        - null
                        nullable: true
                        type: string
                      read:
                        description: >-
                          Files and folders that it may read beyond the default, such as `~/.aws`. A
                          cluster ignores it.
                        items:
                          maxLength: 1024
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                      sockets:
                        description: |-
                          True lets it use Unix sockets where the system cannot limit them to its paths. It can then reach any of its
                          user's, such as an SSH agent. A cluster ignores it.
                        type: boolean
                      write:
                        description: |-
                          Files and folders that it may read and write beyond the default. A relative path starts at its working
                          directory. A cluster ignores it.
                        items:
                          maxLength: 1024
                          minLength: 1
                          type: string
                        maxItems: 64
                        type: array
                    type: object
                    x-kubernetes-validations:
                    - message: a sandbox that is not enabled cannot limit the network
                      rule: "!(has(self.enabled) && !self.enabled && has(self.network) && self.network != 'Any')"
                    - message: with network None no host is reached; use Hosts
                      rule: "!(has(self.network) && self.network == 'None' && has(self.hosts) && size(self.hosts) > 0)"
                  userKey:
                    description: Each user enters a key, and gets a process of their own that has it.
                    nullable: true
                    properties:
                      description:
                        description: Tells users which key to enter, and where to get it.
                        maxLength: 1024
                        type: string
                      env:
                        description: The environment variable that holds the key.
                        maxLength: 128
                        type: string
                        x-kubernetes-validations:
                        - message: must be a variable's name
                          rule: self.matches('^[A-Za-z_][A-Za-z0-9_]*$')
                    required:
                    - env
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set exactly one of npm, pypi and command, or only an image
                  rule: "(has(self.npm) ? 1 : 0) + (has(self.pypi) ? 1 : 0) + (has(self.command) ? 1 : 0) == 1 || (has(self.image) && !has(self.npm) && !has(self.pypi))"
                - message: npm.package must be a package name, with no version or URL
                  rule: "!has(self.npm) || self.npm.__package__.matches('^(@[a-zA-Z0-9][-a-zA-Z0-9._~]*/)?[a-zA-Z0-9][-a-zA-Z0-9._~]*$')"
                - message: >-
                    npm.version must have three numbers, such as 1.2.3; to npm, 1.2 and 1.x are
                    ranges
                  rule: "!has(self.npm) || self.npm.version.matches('^[0-9]+[.][0-9]+[.][0-9]+([-+]|$)')"
                - message: pypi.package must be a package name, with no version or URL
                  rule: "!has(self.pypi) || self.pypi.__package__.matches('^[a-zA-Z0-9][-a-zA-Z0-9._]*(\\\\[[-a-zA-Z0-9._,]+\\\\])?$')"
                - message: an env name must be printable ASCII without =
                  rule: "!has(self.env) || self.env.all(e, e.name.matches('^[ -<>-~]+$'))"
                - message: env must not set the variable of userKey
                  rule: "!has(self.userKey) || !has(self.env) || self.env.all(e, e.name != self.userKey.env)"
                - message: a program that listens on a port runs once, so it takes no userKey
                  rule: "!has(self.userKey) || !has(self.http)"
              timeouts:
                default:
                  call: 30s
                  max: 10m
                  startup: 2m
                description: How long to wait for the server.
                properties:
                  call:
                    default: 30s
                    description: How long a call may stay silent. Each progress notification restarts it.
                    maxLength: 9
                    type: string
                    x-kubernetes-validations:
                    - message: must be a length of time such as 500ms, 30s, 1h30m or 7d
                      rule: self.matches('^[1-9][0-9]*(ms|s|m|h|d)([0-9]+(ms|s|m|h))*$')
                  idle:
                    description: |-
                      How long a stdio server may go unused before it is stopped. Its tools stay listed, and a call starts it again.
                      By default it always runs.
                    maxLength: 9
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a length of time such as 500ms, 30s, 1h30m or 7d
                      rule: self.matches('^[1-9][0-9]*(ms|s|m|h|d)([0-9]+(ms|s|m|h))*$')
                  max:
                    default: 10m
                    description: >-
                      How long progress can keep a call going. It never cuts a call shorter than
                      `call`.
                    maxLength: 9
                    type: string
                    x-kubernetes-validations:
                    - message: must be a length of time such as 500ms, 30s, 1h30m or 7d
                      rule: self.matches('^[1-9][0-9]*(ms|s|m|h|d)([0-9]+(ms|s|m|h))*$')
                  startup:
                    default: 2m
                    description: >-
                      How long the server may take to start and list its tools, package download
                      included.
                    maxLength: 9
                    type: string
                    x-kubernetes-validations:
                    - message: must be a length of time such as 500ms, 30s, 1h30m or 7d
                      rule: self.matches('^[1-9][0-9]*(ms|s|m|h|d)([0-9]+(ms|s|m|h))*$')
                type: object
              toolOverrides:
                description: >-
                  Labels for the server's tools. An entry replaces the whole label that a profile
                  gives the tool.
                items:
                  properties:
                    destinations:
                      description: "The arguments that say where a call sends data or what it changes: names, or dotted paths such as `message.to`."
                      items:
                        maxLength: 256
                        pattern: ^[^.]+([.][^.]+)*$
                        type: string
                      maxItems: 32
                      type: array
                    name:
                      description: The server's own name for the tool.
                      type: string
                    readOnly:
                      description: >-
                        Whether the tool is exempt from write review. By default, what its
                        `readOnlyHint` says.
                      nullable: true
                      type: boolean
                    sensitive:
                      description: >-
                        Whether the tool returns credentials or the like. After a call to it, calls
                        that leave the machine are reviewed.
                      type: boolean
                  required:
                  - name
                  type: object
                type: array
              trust:
                default: Untrusted
                description: >-
                  Output of an `Untrusted` server is wrapped and taints the conversation. That of
                  a `Trusted` one is not.
                enum:
                - Untrusted
                - Trusted
                type: string
            type: object
            x-kubernetes-validations:
            - message: set exactly one of stdio and remote
              rule: has(self.stdio) != has(self.remote)
            - message: timeouts.idle is for stdio servers
              rule: has(self.stdio) || !has(self.timeouts) || !has(self.timeouts.idle)
            - message: >-
                a program that listens on a port runs once, so its sharing must be Everyone or
                User
              rule: "!has(self.sharing) || self.sharing in ['Everyone', 'User'] || !has(self.stdio) || !has(self.stdio.http)"
            - message: with stdio.userKey each user has one process, so sharing must be User
              rule: "!has(self.sharing) || self.sharing == 'User' || !has(self.stdio) || !has(self.stdio.userKey)"
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              access:
                description: Who may see and call it, unless every writer may. If this is empty, nobody may.
                nullable: true
                properties:
                  groups:
                    description: Groups, matched exactly.
                    items:
                      type: string
                    type: array
                  subjects:
                    description: Subjects, matched exactly.
                    items:
                      type: string
                    type: array
                type: object
              awakeUntil:
                description: Until when gateways want a server with an idle timeout to run. Kubernetes only.
                format: date-time
                nullable: true
                type: string
              changedPages:
                description: >-
                  Pages of MCP Apps that changed or appeared after pinning. They are refused
                  until an admin accepts the change.
                items:
                  type: string
                type: array
              changedPrompts:
                description: >-
                  Prompts that changed or appeared after pinning. Callers see the pinned ones
                  until an admin accepts the change.
                items:
                  type: string
                type: array
              changedTemplates:
                description: The same for resource templates.
                items:
                  type: string
                type: array
              changedTools:
                description: >-
                  Tools whose definition changed. Callers see the pinned one until an admin
                  accepts the change.
                items:
                  type: string
                type: array
              conditions:
                description: "`Ready`, and for stdio servers `WorkloadReady` and `Sandboxed`."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              instructionsChanged:
                description: Whether the server's instructions differ from the pinned ones.
                type: boolean
              newTools:
                description: Tools that appeared after pinning. They are hidden until an admin accepts them.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              overrideProblems:
                description: >-
                  The parts of `toolOverrides` that have no effect, such as a destination that
                  names no argument of its tool.
                items:
                  type: string
                type: array
              protocolVersion:
                description: The MCP revision spoken with the server.
                nullable: true
                type: string
              qualifiedName:
                description: Outside the instance's namespace, the name by which callers know it.
                nullable: true
                type: string
              toolCount:
                description: How many tools callers can see.
                format: int32
                nullable: true
                type: integer
              withheldTools:
                description: Tools left out because their definition is unusable.
                items:
                  properties:
                    name:
                      description: The server's name for the tool.
                      type: string
                    reason:
                      description: What is wrong with its definition.
                      type: string
                  required:
                  - name
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        title: McpServer
        type: object
        x-kubernetes-validations:
        - message: metadata.name must have at most 32 lowercase letters, digits and inner hyphens
          rule: >-
            size(self.metadata.name) <= 32 &&
            self.metadata.name.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: mcplane/templates/crds.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: mcptoolsets.mcplane.dev
spec:
  group: mcplane.dev
  names:
    categories:
    - mcplane
    kind: McpToolset
    plural: mcptoolsets
    singular: mcptoolset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A selection of tools, served at /mcp/toolsets/NAME.
        properties:
          spec:
            description: >-
              A selection of tools. Outside the instance's namespace a toolset reaches only
              the servers of its own.
            properties:
              access:
                description: >-
                  Who may use it. By default every writer. Each server's own `access` holds as
                  well.
                properties:
                  groups:
                    description: Groups, matched exactly.
                    items:
                      type: string
                    type: array
                  subjects:
                    description: Subjects, matched exactly.
                    items:
                      type: string
                    type: array
                type: object
              budget:
                default: {}
                description: How much of a model's context it may take. By default nothing is cut.
                properties:
                  descriptionChars:
                    description: The most characters of a description in a list or a search's result.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                    x-kubernetes-validations:
                    - message: must be at least 1
                      rule: self > 0
                  resultChars:
                    description: The most characters of a result's text.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                    x-kubernetes-validations:
                    - message: must be at least 1
                      rule: self > 0
                  tools:
                    description: >-
                      The most tools in a list, shared evenly between the servers, or in a search's
                      result.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                    x-kubernetes-validations:
                    - message: must be at least 1
                      rule: self > 0
                type: object
              mode:
                default: Direct
                description: "`Direct` lists the tools. `Search` lists only search_tools, describe_tool and call_tool."
                enum:
                - Direct
                - Search
                type: string
              overrides:
                description: Other names and descriptions for tools that are in the set.
                items:
                  properties:
                    description:
                      description: Shown in place of the server's description.
                      nullable: true
                      type: string
                    name:
                      description: The only name that it has in this toolset.
                      maxLength: 64
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: must be letters, digits, hyphens and single underscores
                        rule: self.matches('^[A-Za-z0-9_-]+$') && !self.contains('__')
                      - message: is the name of one of Search mode's own tools
                        rule: "!(self in ['search_tools', 'describe_tool', 'call_tool'])"
                    server:
                      description: The server's name. With no namespace it means the toolset's own.
                      type: string
                    tool:
                      description: The server's own name for the tool.
                      type: string
                  required:
                  - server
                  - tool
                  type: object
                maxItems: 256
                type: array
              promptsAndResources:
                description: >-
                  Whether it also has the prompts and resources of the servers that it selects.
                  By default it has only tools.
                type: boolean
              tools:
                description: A tool is in the set if an entry includes it and no entry excludes it.
                items:
                  properties:
                    exclude:
                      description: Patterns for the tools to leave out, whichever entry includes them.
                      items:
                        maxLength: 128
                        type: string
                      maxItems: 256
                      type: array
                      x-kubernetes-validations:
                      - message: must be patterns for the servers' own names, with no mcp__ prefix
                        rule: self.all(t, !t.startsWith('mcp__'))
                    include:
                      description: Patterns for the server's own names of tools. By default all, and if empty none.
                      items:
                        type: string
                      nullable: true
                      type: array
                    labels:
                      additionalProperties:
                        type: string
                      description: Labels that the server must all have.
                      type: object
                    server:
                      description: |-
                        A server's name, or a pattern in which `*` and `?` stand for any text and any character. With no namespace it
                        includes from the toolset's own, and excludes from any. `*` alone means every server.
                      nullable: true
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: give a server or labels; the server "*" means all
                    rule: has(self.server) || (has(self.labels) && size(self.labels) > 0)
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: "an entry for every server with only exclude would include all else; add include: [] or include: ['*']"
                  rule: >-
                    size(self) < 2 || self.all(e, has(e.include) || !has(e.exclude) ||
                    !has(e.server) || e.server != '*')
              unassignedServers:
                description: |-
                  Whether it also has each server that none of its entries matches, and that no other toolset with this field
                  includes by name.
                type: boolean
            required:
            - tools
            type: object
          status:
            default:
              observedGeneration: -1
            nullable: true
            properties:
              conditions:
                description: "`Ready`, which says whether all of the spec takes effect."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                nullable: true
                type: integer
              qualifiedName:
                description: Outside the instance's namespace, the name by which callers know it.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: McpToolset
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: mcplane/templates/crd-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mcplane-mcplane-crds
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # To notice a CRD that is older than the image, under which Kubernetes would drop fields.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [mcpinstances.mcplane.dev, mcppolicies.mcplane.dev, mcpservers.mcplane.dev, mcptoolsets.mcplane.dev]
    verbs: [list, watch]
---
# Source: mcplane/templates/gateway-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mcplane-mcplane-token-review
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # Signing in with a ServiceAccount token.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
---
# Source: mcplane/templates/people-rbac.yaml
# A role for people. It gives nothing until a RoleBinding names it in a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mcplane-mcplane-view
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # What is declared, and its status.
  - {apiGroups: [mcplane.dev], resources: [mcpservers, mcppolicies, mcptoolsets], verbs: [get, list, watch]}
  # Why a server does not start.
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch]}
---
# Source: mcplane/templates/people-rbac.yaml
# A role for people. It gives nothing until a RoleBinding names it in a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mcplane-mcplane-edit
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # What is declared, and its status.
  - {apiGroups: [mcplane.dev], resources: [mcpservers, mcppolicies, mcptoolsets], verbs: [get, list, watch]}
  # Why a server does not start.
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch]}
  - {apiGroups: [mcplane.dev], resources: [mcpservers, mcppolicies, mcptoolsets], verbs: [create, update, patch, delete]}
  # What a server has stored outlasts the server, until somebody deletes its claim.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [delete]}
  # The servers' tokens. RBAC cannot select by label, so this is every Secret of the namespace.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, patch, delete]}
  # What a server has printed, which is redacted.
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
# Source: mcplane/templates/people-rbac.yaml
# A role for people. It gives nothing until a RoleBinding names it in a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mcplane-mcplane-instance
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # The claim, the stdio gate, and what each namespace may do. It is never aggregated into a role of Kubernetes.
  - {apiGroups: [mcplane.dev], resources: [mcpinstances], verbs: [get, list, watch, create, update, patch]}
---
# Source: mcplane/templates/crd-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mcplane-mcplane-crds
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: mcplane-mcplane-crds
subjects:
  - {kind: ServiceAccount, name: mcplane-gateway, namespace: "mcplane"}
  - {kind: ServiceAccount, name: mcplane-operator, namespace: "mcplane"}
---
# Source: mcplane/templates/gateway-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: mcplane-mcplane-token-review
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: mcplane-mcplane-token-review
subjects:
  - {kind: ServiceAccount, name: mcplane-gateway, namespace: "mcplane"}
---
# Source: mcplane/templates/gateway-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcplane-gateway
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # Writes through the REST API. The ownership policy limits them to what the API created.
  - {apiGroups: [mcplane.dev], resources: [mcpservers, mcppolicies, mcptoolsets], verbs: [get, create, update, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, update, delete]}
  # Settings and the claim. The ownership policy keeps it from undoing a claim, allowing a stdio server or opening a namespace.
  - {apiGroups: [mcplane.dev], resources: [mcpinstances], verbs: [get, list, watch, create, update]}
  # Which gateway writes status. RBAC cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mcplane-gateway], verbs: [get, patch]}
---
# Source: mcplane/templates/gateway-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcplane-gateway-servers
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # What is declared.
  - {apiGroups: [mcplane.dev], resources: [mcpservers, mcppolicies, mcptoolsets], verbs: [list, watch]}
  # The condition Ready, the tools, and how long a server that sleeps is to stay awake.
  - {apiGroups: [mcplane.dev], resources: [mcpservers/status, mcppolicies/status, mcptoolsets/status], verbs: [patch]}
  # A server's failures and recoveries, and a policy that does not compile. `patch` counts a repeat.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # The labelled Secrets, to dial remote servers and to redact. In the release's namespace, the tokens and the key too.
  - {apiGroups: [""], resources: [secrets], verbs: [list, watch]}
---
# Source: mcplane/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcplane-operator
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # The instance is created on the first start and never changed.
  - {apiGroups: [mcplane.dev], resources: [mcpinstances], verbs: [list, watch, create]}
  # The warning that the CRDs are stale.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  # Leader election. RBAC cannot limit `create` to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mcplane-operator], verbs: [get, patch]}
---
# Source: mcplane/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcplane-operator-servers
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # What is declared.
  - {apiGroups: [mcplane.dev], resources: [mcpservers, mcppolicies, mcptoolsets], verbs: [list, watch]}
  # The conditions WorkloadReady and Sandboxed.
  - {apiGroups: [mcplane.dev], resources: [mcpservers/status], verbs: [patch]}
  # Each server's own objects. `get` is to see that a name is free, and `delete` stops a server that still exists.
  # The labelled Secrets that servers refer to, and pull secrets, are read under the same rule.
  - {apiGroups: [""], resources: [secrets, services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, list, watch, create, patch, delete]}
  # The claim for a package server's home. The operator never changes or deletes one.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, create]}
  # Why a server's pod does not start.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
# Source: mcplane/templates/proxy.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcplane-proxy
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # The addresses of mcplane itself, which it never connects to.
  - {apiGroups: [""], resources: [pods, services], verbs: [list, watch]}
---
# Source: mcplane/templates/proxy.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mcplane-proxy-servers
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
rules:
  # Each server's hosts are in an annotation of its policy.
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
---
# Source: mcplane/templates/gateway-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcplane-gateway
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mcplane-gateway}
subjects:
  - {kind: ServiceAccount, name: mcplane-gateway, namespace: "mcplane"}
---
# Source: mcplane/templates/gateway-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcplane-gateway-servers
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mcplane-gateway-servers}
subjects:
  - {kind: ServiceAccount, name: mcplane-gateway, namespace: "mcplane"}
---
# Source: mcplane/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcplane-operator
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mcplane-operator}
subjects:
  - {kind: ServiceAccount, name: mcplane-operator, namespace: "mcplane"}
---
# Source: mcplane/templates/operator-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcplane-operator-servers
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mcplane-operator-servers}
subjects:
  - {kind: ServiceAccount, name: mcplane-operator, namespace: "mcplane"}
---
# Source: mcplane/templates/proxy.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcplane-proxy
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mcplane-proxy}
subjects:
  - {kind: ServiceAccount, name: mcplane-proxy, namespace: "mcplane"}
---
# Source: mcplane/templates/proxy.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: mcplane-proxy-servers
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: mcplane-proxy-servers}
subjects:
  - {kind: ServiceAccount, name: mcplane-proxy, namespace: "mcplane"}
---
# Source: mcplane/templates/gateway.yaml
apiVersion: v1
kind: Service
metadata:
  name: mcplane
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/component: gateway
  ports:
    - {name: http, port: 7400, targetPort: http}
---
# Source: mcplane/templates/monitoring.yaml
# Apart from the Service mcplane, which may be a load balancer: this port asks for no token.
apiVersion: v1
kind: Service
metadata:
  name: mcplane-metrics
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/component: gateway
  ports:
    - {name: metrics, port: 7403, targetPort: metrics}
---
# Source: mcplane/templates/monitoring.yaml
# Apart from the Service mcplane, which may be a load balancer: this port asks for no token.
apiVersion: v1
kind: Service
metadata:
  name: mcplane-operator-metrics
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/component: operator
  ports:
    - {name: metrics, port: 7402, targetPort: metrics}
---
# Source: mcplane/templates/proxy.yaml
apiVersion: v1
kind: Service
metadata:
  name: mcplane-proxy
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/component: proxy
  ports:
    - {name: proxy, port: 7404}
    # These two only accept connections. A server's pod that reaches one knows that policies are not enforced.
    - {name: unlisted, port: 7405}
    - {name: closed, port: 7406}
---
# Source: mcplane/templates/gateway.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcplane
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 1
  # One process at a time may have the SQLite database.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: mcplane
      app.kubernetes.io/component: gateway
  template:
    metadata:
      labels:
        app.kubernetes.io/component: gateway
        app.kubernetes.io/name: mcplane
    spec:
      serviceAccountName: mcplane-gateway
      # The Service mcplane would otherwise add MCPLANE_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # The delay, the drain, and time to write the audit trail.
      terminationGracePeriodSeconds: 50
      containers:
        - name: gateway
          image: "mcplane:0.2.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: MCPLANE_ENABLED, value: "1"}
            - {name: MCPLANE_LOG_FORMAT, value: json}
          resources: {"limits":{"memory":"1Gi"},"requests":{"cpu":"100m","memory":"64Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [mcplane, serve, --cluster]
          args:
            - --listen=[::]:7400
            - --metrics-listen=[::]:7403
            - --drain-timeout=30s
            - --data-dir=/data/mcplane
            - "--service-account-audience=mcplane"
            - "--allowed-host=mcplane"
            - "--allowed-host=mcplane.mcplane"
            - "--allowed-host=mcplane.mcplane.svc"
            - "--allowed-host=mcplane.mcplane.svc.cluster.local"
          ports:
            - {name: http, containerPort: 7400}
            - {name: metrics, containerPort: 7403}
          # It answers once it has its keys, its database and the resources. A restart would bring none of them sooner.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 3600
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: "mcplane"}
        - name: tmp
          emptyDir: {}
---
# Source: mcplane/templates/operator.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcplane-operator
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: mcplane
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/name: mcplane
    spec:
      serviceAccountName: mcplane-operator
      # The Service mcplane would otherwise add MCPLANE_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: "mcplane:0.2.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: MCPLANE_ENABLED, value: "1"}
            - {name: MCPLANE_LOG_FORMAT, value: json}
          resources: {"limits":{"memory":"256Mi"},"requests":{"cpu":"10m","memory":"32Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [mcplane-operator, run]
          args:
            - --pods
            - |-
              {
                "allowed": {
                  "claims": [],
                  "serviceAccounts": [],
                  "taints": []
                },
                "caBundle": "",
                "drainSeconds": 30,
                "egress": {
                  "enabled": true,
                  "mirrors": [],
                  "privateRanges": []
                },
                "env": [],
                "imagePullSecrets": [],
                "nodeImage": "docker.io/library/node:24-trixie",
                "nodeSelector": {},
                "plainHttpRegistries": [],
                "resources": {
                  "limits": {
                    "ephemeral-storage": "4Gi",
                    "memory": "1Gi"
                  },
                  "requests": {
                    "cpu": "10m",
                    "ephemeral-storage": "256Mi",
                    "memory": "128Mi"
                  }
                },
                "runtimeClassName": "",
                "sidecarImage": "mcplane:0.2.0",
                "sidecarPullPolicy": "IfNotPresent",
                "storage": {
                  "enabled": true,
                  "size": "4Gi",
                  "storageClassName": ""
                },
                "tolerations": [],
                "user": 65532,
                "uvImage": "ghcr.io/astral-sh/uv:python3.12-trixie"
              }
          ports:
            - {name: metrics, containerPort: 7402}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
---
# Source: mcplane/templates/proxy.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcplane-proxy
  namespace: "mcplane"
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: mcplane
      app.kubernetes.io/component: proxy
  template:
    metadata:
      labels:
        app.kubernetes.io/component: proxy
        app.kubernetes.io/name: mcplane
    spec:
      serviceAccountName: mcplane-proxy
      # The Service mcplane would otherwise add MCPLANE_* variables.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # Connections under way get as long as calls do.
      terminationGracePeriodSeconds: 35
      containers:
        - name: proxy
          image: "mcplane:0.2.0"
          imagePullPolicy: IfNotPresent
          env:
            - {name: MCPLANE_ENABLED, value: "1"}
            - {name: MCPLANE_LOG_FORMAT, value: json}
          resources: {"limits":{"memory":"256Mi"},"requests":{"cpu":"10m","memory":"16Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          command: [mcplane-operator, proxy]
          args:
            - --drain-seconds=30
          ports:
            - {name: proxy, containerPort: 7404}
          # It listens once it has read the policies.
          startupProbe:
            tcpSocket: {port: proxy}
            periodSeconds: 1
            failureThreshold: 300
---
# Source: mcplane/templates/ownership.yaml
# Holds the gateway to what RBAC cannot say: it changes only what it created, and cannot open the stdio gate
# or a namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mcplane-mcplane-ownership
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: "mcplane"}
    resourceRules:
      - {apiGroups: [mcplane.dev], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [secrets], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-the-gateway
      expression: request.userInfo.username == 'system:serviceaccount:mcplane:mcplane-gateway'
  variables:
    - {name: isInstance, expression: "request.kind.kind == 'McpInstance'"}
    - {name: writesInstance, expression: "variables.isInstance && object != null"}
    - {name: writesSecret, expression: "request.kind.kind == 'Secret' && object != null"}
    # Before and after. The gateway leaves out what is false or empty, so each field is read with its default.
    - name: namespaces
      expression: >-
        [oldObject, object].map(o, o == null ? [] : o.spec.?namespaces.orValue([]).map(n, [
        dyn(n.name), dyn(n.?stdio.orValue(false)), dyn(n.?access.?subjects.orValue([])),
        dyn(n.?access.?groups.orValue([])), dyn(n.?privateDestinations.orValue([])),
        dyn(has(n.membersOnly)), dyn(n.?membersOnly.orValue(false))]))
  validations:
    - expression: >-
        variables.writesInstance ||
        [object, oldObject].all(o, o == null || o.metadata.?labels[?'mcplane.dev/origin'].orValue('') == 'api')
      reason: Forbidden
      message: The API changes only what it created. Change this with kubectl.
    # Kubernetes fills a Secret of another type with a ServiceAccount's token.
    - expression: "!variables.writesSecret || object.type == 'Opaque'"
      reason: Forbidden
      message: The API stores only Opaque Secrets.
    - expression: >-
        !variables.writesSecret ||
        !(object.metadata.name in ["mcplane-tokens","mcplane-key"] ||
        object.metadata.name.endsWith('.launch'))
      reason: Forbidden
      message: This Secret's name is reserved for the operator.
    # An instance that is absent counts as claimed.
    - expression: >-
        !variables.writesInstance || has(object.spec.ownerSubject) ||
        (oldObject != null && !has(oldObject.spec.ownerSubject))
      reason: Forbidden
      message: The API cannot undo a claim.
    - expression: >-
        !variables.writesInstance || object.spec.?allowedStdioServers.orValue([]) ==
        (oldObject == null ? [] : oldObject.spec.?allowedStdioServers.orValue([]))
      reason: Forbidden
      message: allowedStdioServers is changed through Kubernetes only.
    - expression: "!variables.writesInstance || variables.namespaces[0] == variables.namespaces[1]"
      reason: Forbidden
      message: namespaces is changed through Kubernetes only.
---
# Source: mcplane/templates/stdio-gate.yaml
# Refuses at `kubectl apply` the stdio servers that the operator and the gateway would refuse to run.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mcplane-mcplane-stdio-gate
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Ignore
  paramKind: {apiVersion: mcplane.dev/v1alpha1, kind: McpInstance}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: ["mcplane"]}
    resourceRules:
      - {apiGroups: [mcplane.dev], apiVersions: ["*"], resources: [mcpservers], operations: [CREATE, UPDATE]}
  matchConditions:
    # A server from before the claim can still be labelled, disabled and deleted.
    - name: writes-a-stdio-spec
      expression: >-
        has(object.spec.stdio) &&
        (oldObject == null || !has(oldObject.spec.stdio) || oldObject.spec.stdio != object.spec.stdio)
  variables:
    - name: named
      expression: >-
        params.spec.?allowedStdioServers.orValue([]).exists(allowed, allowed.name == object.metadata.name &&
        allowed[?'namespace'].orValue(params.metadata.namespace) == request.namespace)
    - name: inAllowedNamespace
      expression: params.spec.?namespaces.orValue([]).exists(n, n.name == request.namespace && n.?stdio.orValue(false))
    - name: fromApi
      expression: object.metadata.?labels[?'mcplane.dev/origin'].orValue('') == 'api'
  validations:
    - expression: >-
        !has(params.spec.ownerSubject) || ((variables.named || variables.inAllowedNamespace) && !variables.fromApi)
      reason: Forbidden
      message: >-
        stdio_forbidden: this instance is claimed (multi-user), so it runs no stdio servers. Use a remote server, or
        have an administrator name this one in the McpInstance's allowedStdioServers, or allow stdio for its namespace
        in namespaces.
---
# Source: mcplane/templates/ownership.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mcplane-mcplane-ownership
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: mcplane-mcplane-ownership
  validationActions: [Deny]
---
# Source: mcplane/templates/stdio-gate.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mcplane-mcplane-stdio-gate
  labels:
    app.kubernetes.io/name: mcplane
    app.kubernetes.io/instance: "mcplane"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: mcplane-mcplane-stdio-gate
  validationActions: [Deny]
  paramRef:
    name: default
    namespace: "mcplane"
    parameterNotFoundAction: Allow
