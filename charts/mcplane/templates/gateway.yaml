{{- $short := print "mcplane." .Release.Namespace }}
{{- $hosts := list "mcplane" $short (print $short ".svc") (print $short ".svc." .Values.clusterDomain) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mcplane
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mcplane.labels" . | nindent 4 }}
spec:
  # One process at a time may have the SQLite database.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "mcplane.selector" "gateway" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "mcplane.selector" "gateway" | nindent 8 }}
    spec:
      {{- include "mcplane.pod" (list . "gateway") | nindent 6 }}
      containers:
        - {{ include "mcplane.container" (list . "gateway") | indent 10 | trim }}
          command: [mcplane, serve, --cluster]
          args:
            - --listen=0.0.0.0:7400
            - --data-dir=/data/mcplane
            - {{ print "--service-account-audience=" .Values.gateway.serviceAccountAudience | quote }}
            {{- with .Values.gateway.publicUrl }}
            - {{ print "--public-url=" . | quote }}
            {{- end }}
            {{- range concat $hosts .Values.gateway.allowedHosts }}
            - {{ print "--allowed-host=" . | quote }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespace={{ . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 7400}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 300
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
          persistentVolumeClaim: {claimName: {{ .Values.gateway.storage.existingClaim | default "mcplane" | quote }}}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: mcplane
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mcplane.labels" . | nindent 4 }}
  {{- with .Values.gateway.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.gateway.service.type }}
  selector: {{- include "mcplane.selector" "gateway" | nindent 4 }}
  ports:
    - {name: http, port: 7400, targetPort: http}
{{- if not .Values.gateway.storage.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mcplane
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "mcplane.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ .Values.gateway.storage.size | quote }}}
  {{- with .Values.gateway.storage.storageClassName }}
  storageClassName: {{ . | quote }}
  {{- end }}
{{- end }}
