{{- include "mcplane.fillValues" . -}}
{{- define "mcplane.people.view" -}}
# What is declared, and its status.
- {apiGroups: [mcplane.dev], resources: [mcpservers, mcppolicies, mcptoolsets], verbs: [get, list, watch]}
# Why a server does not start.
- {apiGroups: ["", events.k8s.io], resources: [events], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch]}
{{- end }}

{{- define "mcplane.people.edit" -}}
{{ include "mcplane.people.view" . }}
- {apiGroups: [mcplane.dev], resources: [mcpservers, mcppolicies, mcptoolsets], verbs: [create, update, patch, delete]}
# What a server has stored outlasts the server, until somebody deletes its claim.
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [delete]}
# The servers' tokens. RBAC cannot select by label, so this is every Secret of the namespace.
- {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, patch, delete]}
# What a server has printed, which is redacted.
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}

{{- define "mcplane.people.instance" -}}
# The claim, the stdio gate, and what each namespace may do. It is never aggregated into a role of Kubernetes.
- {apiGroups: [mcplane.dev], resources: [mcpinstances], verbs: [get, list, watch, create, update, patch]}
{{- end }}

{{- range $role := list "view" "edit" "instance" }}
---
# A role for people. It gives nothing until a RoleBinding names it in a namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "mcplane.clusterName" $ }}-{{ $role }}
  labels: {{- include "mcplane.labels" $ | nindent 4 }}
    {{- if and $.Values.people.aggregate (ne $role "instance") }}
    rbac.authorization.k8s.io/aggregate-to-{{ $role }}: "true"
    {{- end }}
rules: {{- include (print "mcplane.people." $role) $ | nindent 2 }}
{{- end }}

{{- range .Values.people.bindings }}
{{- if not (has .namespace (include "mcplane.namespaces" $ | fromJsonArray)) }}
{{- fail (printf "people.bindings names the namespace %s, which is not in watchNamespaces" .namespace) }}
{{- end }}
{{- end }}

{{- /* One RoleBinding for each namespace and role, however many entries name the two. */}}
{{- range $namespace := include "mcplane.namespaces" . | fromJsonArray }}
{{- range $role := list "view" "edit" "instance" }}
{{- $subjects := list }}
{{- range $.Values.people.bindings }}
{{- if and (eq .namespace $namespace) (eq .role $role) }}
{{- range .groups }}{{ $subjects = append $subjects (dict "kind" "Group" "name" .) }}{{ end }}
{{- range .users }}{{ $subjects = append $subjects (dict "kind" "User" "name" .) }}{{ end }}
{{- end }}
{{- end }}
{{- if $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "mcplane.clusterName" $ }}-{{ $role }}
  namespace: {{ $namespace | quote }}
  labels: {{- include "mcplane.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "mcplane.clusterName" $ }}-{{ $role }}}
subjects:
  {{- range $subjects }}
  - {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name | quote }}}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
