{{/*
`helm upgrade --reuse-values` ignores values.yaml, so a release that began with an earlier chart lacks the values that
were added since. These repeat their defaults, since a template cannot read that file.
*/}}
{{- define "mcplane.addedValues" -}}
people: {bindings: [], aggregate: false}
networkPolicy: {enabled: true, metricsFrom: []}
proxy:
  replicas: 1
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 256Mi}
  podLabels: {}
servers.egress: {enabled: true, mirrors: [], privateRanges: []}
servers.storage: {enabled: true, size: 4Gi, storageClassName: ""}
{{- end }}

{{/* Takes (list values defaults). Helm's own `merge` would also replace a value that is false. */}}
{{- define "mcplane.setMissing" -}}
{{- range $key, $default := last . }}
{{- if not (hasKey (first $) $key) }}{{ $_ := set (first $) $key $default }}{{ end }}
{{- end }}
{{- end }}

{{/* Each template that reads one of those values includes this first. It prints nothing. */}}
{{- define "mcplane.fillValues" -}}
{{- range $path, $defaults := include "mcplane.addedValues" . | fromYaml }}
{{- $section := $.Values }}
{{- range splitList "." $path }}
{{- include "mcplane.setMissing" (list $section (dict . dict)) }}
{{- $section = get $section . }}
{{- end }}
{{- include "mcplane.setMissing" (list $section $defaults) }}
{{- end }}
{{- end }}
