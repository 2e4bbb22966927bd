{{- range $role := list "master" "worker" }}
{{- if (index $.Values $role).enabled }}
---
apiVersion: v1
kind: Service
{{ include "croupier.metadata" (list $ $role) }}
spec:
  clusterIP: None
  # A worker that is starting, full, draining or stopping still serves its files by this name, and
  # masters find each other by it before any is ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "croupier.roleLabels" (list $ $role) | nindent 4 }}
  ports:
    - {name: rpc, port: {{ (include "croupier.ports" (list $ $role) | fromJson).rpc }}}
{{- end }}
{{- end }}
