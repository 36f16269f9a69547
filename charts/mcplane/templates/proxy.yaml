{{- include "mcplane.fillValues" . -}}
{{- define "mcplane.proxy.watched" -}}
# Each server's hosts are in an annotation of its policy.
- {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
{{- end }}

{{- define "mcplane.proxy.home" -}}
# The addresses of mcplane itself, which it never connects to.
- {apiGroups: [""], resources: [pods, services], verbs: [list, watch]}
{{- end }}

{{- if .Values.servers.egress.enabled -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcplane-proxy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mcplane.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.proxy.replicas }}
  selector:
    matchLabels: {{- include "mcplane.selector" "proxy" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mcplane.podLabels" (list . "proxy") | nindent 8 }}
    spec:
      {{- include "mcplane.pod" (list . "proxy") | nindent 6 }}
      # Connections under way get as long as calls do.
      terminationGracePeriodSeconds: {{ add .Values.gateway.drainSeconds 5 }}
      containers:
        - {{ include "mcplane.container" (list . "proxy") | indent 10 | trim }}
          command: [mcplane-operator, proxy]
          args:
            - --drain-seconds={{ .Values.gateway.drainSeconds }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
          ports:
            - {name: proxy, containerPort: 7404}
          # It listens once it has read the policies.
          startupProbe:
            tcpSocket: {port: proxy}
            periodSeconds: 1
            failureThreshold: 300
---
apiVersion: v1
kind: Service
metadata:
  name: mcplane-proxy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mcplane.labels" . | nindent 4 }}
spec:
  selector: {{- include "mcplane.selector" "proxy" | nindent 4 }}
  ports:
    - {name: proxy, port: 7404}
    # These two only accept connections. A server's pod that reaches one knows that policies are not enforced.
    - {name: unlisted, port: 7405}
    - {name: closed, port: 7406}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcplane-proxy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mcplane.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "mcplane.selector" "proxy" | nindent 6 }}
  policyTypes: [Ingress]
  # The proxy serves only a sidecar that shows its token.
  ingress:
    - ports: [{protocol: TCP, port: 7404}, {protocol: TCP, port: 7405}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: mcplane-proxy
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mcplane.labels" . | nindent 4 }}
{{- include "mcplane.role" (list . "proxy" "mcplane-proxy" .Release.Namespace "mcplane.proxy.home") }}
{{- range include "mcplane.namespaces" . | fromJsonArray }}
{{- include "mcplane.role" (list $ "proxy" "mcplane-proxy-servers" . "mcplane.proxy.watched") }}
{{- end }}
{{- end }}
