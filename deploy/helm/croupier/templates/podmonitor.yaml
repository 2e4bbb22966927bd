{{- if .Values.podMonitor.enabled }}
{{- $jobs := dict "croupier" "/metrics" }}
{{- if .Values.podMonitor.celeborn }}{{ $_ := set $jobs "celeborn" "/metrics/prometheus" }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "croupier.name" . | quote }}
  labels:
    {{- merge (include "croupier.labels" . | fromYaml) (.Values.podMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "croupier.labels" . | nindent 6 }}
  podMetricsEndpoints:
    {{- range $job, $path := $jobs }}
    - port: http
      path: {{ $path }}
      {{- with $.Values.podMonitor.interval }}
      interval: {{ . }}
      {{- end }}
      relabelings:
        # The rules and the dashboard in deploy/monitoring select by job.
        - {action: replace, targetLabel: job, replacement: {{ $job }}}
        # A pod's name outlasts its address.
        - action: replace
          targetLabel: instance
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
          separator: /
    {{- end }}
{{- end }}
