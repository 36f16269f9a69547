{{- include "mcplane.fillValues" . -}}
{{- if .Values.servers.egress.enabled }}
{{- range include "mcplane.namespaces" . | fromJsonArray }}
---
# Allows nothing. A server's own policy is deleted before its pod has stopped, and a pod with no policy has no limit.
# It is kept because the pods outlast the release, and their namespace's place in watchNamespaces.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mcplane-servers
  namespace: {{ . | quote }}
  labels: {{- include "mcplane.labels" $ | nindent 4 }}
  annotations: {{- include "mcplane.keep" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {mcplane.dev/egress: limited}
  policyTypes: [Egress]
{{- end }}
{{- end }}
