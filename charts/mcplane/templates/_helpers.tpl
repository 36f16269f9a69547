{{/* A namespace holds one instance, so names are fixed. Those of cluster-wide objects include the namespace. */}}
{{- define "mcplane.clusterName" -}}
mcplane-{{ .Release.Namespace }}
{{- end }}

{{- define "mcplane.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* Every watched namespace, as a JSON array. */}}
{{- define "mcplane.namespaces" -}}
{{ prepend .Values.watchNamespaces .Release.Namespace | uniq | toJson }}
{{- end }}

{{- define "mcplane.labels" -}}
app.kubernetes.io/name: mcplane
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The annotations by which Helm, Argo CD and Flux each leave an object alone when it leaves the release. */}}
{{- define "mcplane.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
kustomize.toolkit.fluxcd.io/prune: disabled
{{- end }}

{{/* Takes a component. Each server's NetworkPolicy names the gateway and the proxy by these two labels. */}}
{{- define "mcplane.selector" -}}
app.kubernetes.io/name: mcplane
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes (list $ component). The selector's labels win. */}}
{{- define "mcplane.podLabels" -}}
{{ merge (include "mcplane.selector" (last .) | fromYaml) (get (first .).Values (last .)).podLabels | toYaml }}
{{- end }}

{{/* The id that pods run as, or nothing where the platform assigns one. */}}
{{- define "mcplane.user" -}}
{{- $user := toString (.Values.podUser | default "auto") }}
{{- if eq $user "auto" }}
{{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}65532{{ end }}
{{- else if ne $user "platform" }}
{{- int64 .Values.podUser }}
{{- end }}
{{- end }}

{{/* What the pods of the chart have in common. Takes (list $ component). */}}
{{- define "mcplane.pod" -}}
{{- $root := first . }}
{{- $own := get $root.Values (last .) -}}
serviceAccountName: mcplane-{{ last . }}
# The Service mcplane would otherwise add MCPLANE_* variables.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- with include "mcplane.user" $root }}
  runAsUser: {{ . }}
  runAsGroup: {{ . }}
  fsGroup: {{ . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with $own.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $own.affinity }}
affinity: {{ toJson . }}
{{- end }}
{{- with $own.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $own.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* The same for their containers. */}}
{{- define "mcplane.container" -}}
{{- $root := first . }}
{{- $own := get $root.Values (last .) -}}
name: {{ last . }}
image: {{ include "mcplane.image" $root | quote }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
env:
  - {name: MCPLANE_ENABLED, value: {{ ternary "1" "0" $root.Values.enabled | quote }}}
  - {name: MCPLANE_LOG_FORMAT, value: {{ $root.Values.logFormat }}}
  {{- if eq (last .) "gateway" }}
  {{- if $root.Values.caBundle }}
  - {name: SSL_CERT_FILE, value: /certificates/ca.crt}
  {{- end }}
  {{- end }}
  {{- range $own.env }}
  - {{ toJson . }}
  {{- end }}
resources: {{ toJson $own.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A Role and its binding to a component's ServiceAccount. Takes (list $ component name namespace rules). */}}
{{- define "mcplane.role" -}}
{{- $root := first . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ index . 2 }}
  namespace: {{ index . 3 | quote }}
  labels: {{- include "mcplane.labels" $root | nindent 4 }}
rules: {{- include (last .) $root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ index . 2 }}
  namespace: {{ index . 3 | quote }}
  labels: {{- include "mcplane.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index . 2 }}}
subjects:
  - {kind: ServiceAccount, name: mcplane-{{ index . 1 }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}
