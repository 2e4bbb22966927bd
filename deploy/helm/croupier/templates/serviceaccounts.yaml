{{- /* A worker needs one to drain, and both roles for a cloud to know them. */}}
{{- range $role := list "master" "worker" }}
{{- $own := index $.Values $role }}
{{- $drains := and (eq $role "worker") (ne $.Values.worker.drain.when "never") }}
{{- if and $own.enabled (not $own.serviceAccountName) (or $drains $.Values.store.url) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "croupier.metadata" (list $ $role) }}
  {{- with $.Values.store.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
