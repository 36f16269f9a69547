{{- include "mcplane.fillValues" . -}}
{{- $sidecar := dict "sidecarImage" (include "mcplane.image" .) "sidecarPullPolicy" .Values.image.pullPolicy }}
{{- $_ := set $sidecar "drainSeconds" .Values.gateway.drainSeconds }}
{{- with include "mcplane.user" . }}
{{- $_ := set $sidecar "user" (int64 .) }}
{{- end }}
{{- $pods := merge $sidecar (dict "imagePullSecrets" .Values.imagePullSecrets "caBundle" .Values.caBundle) .Values.servers -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcplane-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mcplane.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "mcplane.selector" "operator" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mcplane.podLabels" (list . "operator") | nindent 8 }}
    spec:
      {{- include "mcplane.pod" (list . "operator") | nindent 6 }}
      containers:
        - {{ include "mcplane.container" (list . "operator") | indent 10 | trim }}
          command: [mcplane-operator, run]
          args:
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
            {{- with .Values.existingSecret }}
            - --keys-secret={{ . }}
            {{- end }}
            - --pods
            - |- {{- toPrettyJson $pods | nindent 14 }}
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
