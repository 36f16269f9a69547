# Holds the gateway to what RBAC cannot say: it changes only what it created, and cannot open the stdio gate
# or a namespace.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "mcplane.clusterName" . }}-ownership
  labels: {{- include "mcplane.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [mcplane.dev], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [secrets], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-the-gateway
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:mcplane-gateway'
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
        !(object.metadata.name in {{ list "mcplane-tokens" "mcplane-key" .Values.existingSecret .Values.database.secretName | compact | toJson }} ||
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
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "mcplane.clusterName" . }}-ownership
  labels: {{- include "mcplane.labels" . | nindent 4 }}
spec:
  policyName: {{ include "mcplane.clusterName" . }}-ownership
  validationActions: [Deny]
