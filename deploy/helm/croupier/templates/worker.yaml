{{- $name := printf "%s-worker" (include "croupier.name" .) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels:
    {{- include "croupier.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels:
      {{- include "croupier.labels" . | nindent 6 }}
      app.kubernetes.io/component: worker
  podManagementPolicy: Parallel
  template:
    {{- include "croupier.pod" (list . "worker" 9096) | nindent 4 }}
            {{- range until (int .Values.worker.disks) }}
            - {name: data{{ . }}, mountPath: /data{{ . }}}
            {{- end }}
          args:
            - worker
            - --advertise=$(POD_NAME).{{ $name }}.{{ .Release.Namespace }}.svc
            - --conf=croupier.memory.limit={{ .Values.worker.memoryBudget }}
            {{- range until (int .Values.worker.disks) }}
            - --dir=/data{{ . }}/shuffle
            {{- end }}
  volumeClaimTemplates:
    {{- include "croupier.claim" (list "state" .Values.worker.volume) | nindent 4 }}
    {{- range until (int .Values.worker.disks) }}
    {{- include "croupier.claim" (list (printf "data%d" .) $.Values.worker.dataVolume) | nindent 4 }}
    {{- end }}
---
# Replication keeps two copies.
{{ include "croupier.disruptionBudget" (list . "worker") }}
