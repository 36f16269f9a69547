{{- define "mcplane.operator.watched" -}}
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
{{- end }}

{{- define "mcplane.operator.home" -}}
# The instance is created on the first start and never changed.
- {apiGroups: [mcplane.dev], resources: [mcpinstances], verbs: [list, watch, create]}
# The warning that the CRDs are stale.
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
# Leader election. RBAC cannot limit `create` to a name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [mcplane-operator], verbs: [get, patch]}
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: mcplane-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mcplane.labels" . | nindent 4 }}
{{- include "mcplane.role" (list . "operator" "mcplane-operator" .Release.Namespace "mcplane.operator.home") }}
{{- range include "mcplane.namespaces" . | fromJsonArray }}
{{- include "mcplane.role" (list $ "operator" "mcplane-operator-servers" . "mcplane.operator.watched") }}
{{- end }}
