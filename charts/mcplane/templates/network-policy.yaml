{{- include "mcplane.fillValues" . -}}
{{- if .Values.networkPolicy.enabled }}
{{- range $component, $port := dict "gateway" 7403 "operator" 7402 }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcplane-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "mcplane.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "mcplane.selector" $component | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if eq $component "gateway" }}
    - ports: [{protocol: TCP, port: 7400}]
    {{- end }}
    # The metrics ask for no token. This holds even for a server whose own egress has no limit.
    - ports: [{protocol: TCP, port: {{ $port }}}]
      from:
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: mcplane.dev/server, operator: DoesNotExist}]
        {{- range $.Values.networkPolicy.metricsFrom }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
{{- end }}
