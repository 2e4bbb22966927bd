{{- range $role, $port := dict "master" 9097 "worker" 9091 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "croupier.name" $ }}-{{ $role }}
  labels:
    {{- include "croupier.labels" $ | nindent 4 }}
spec:
  clusterIP: None
  # A worker that is starting or stopping still serves its files by this name, and masters find
  # each other by it before any is ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "croupier.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
  ports:
    - {name: rpc, port: {{ $port }}}
{{- end }}
