{{- if or .Values.master.enabled .Values.worker.enabled }}
{{- $settings := .Values.settings | default dict }}
{{- $isOn := dict }}
{{- range $key, $value := $settings }}
{{- $_ := set $isOn $key (eq (toString $value | lower) "true") }}
{{- end }}
{{- $hasSecret := get $settings "croupier.cluster.secretFile" }}
{{- $isGroup := and .Values.master.enabled (gt (int .Values.master.replicas) 1) }}
{{- $needsSecret := or $isGroup (not (get $isOn "croupier.cluster.hasStockServers")) }}
{{- if and (get $isOn "celeborn.auth.enabled") $needsSecret (not $hasSecret) }}
{{- fail "celeborn.auth.enabled needs a cluster secret: put one in the Secret that secretName names, and set croupier.cluster.secretFile to /etc/croupier/secret/KEY" }}
{{- end }}
{{- if not (or .Values.master.enabled (get $settings "celeborn.master.endpoints") (get $settings "celeborn.master.internal.endpoints")) }}
{{- fail "workers without the chart's masters need celeborn.master.endpoints in settings" }}
{{- end }}
{{ include "croupier.settingsSecret" (list . "worker") }}
{{- end }}
