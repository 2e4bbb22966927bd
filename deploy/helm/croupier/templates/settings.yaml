{{- $isOn := dict }}
{{- range $key, $value := .Values.settings }}
{{- $_ := set $isOn $key (eq (toString $value | lower) "true") }}
{{- end }}
{{- $hasSecret := get .Values.settings "croupier.cluster.secretFile" }}
{{- $isGroup := gt (int .Values.master.replicas) 1 }}
{{- $needsSecret := or $isGroup (not (get $isOn "croupier.cluster.hasStockServers")) }}
{{- if and (get $isOn "celeborn.auth.enabled") $needsSecret (not $hasSecret) }}
{{- fail "celeborn.auth.enabled needs a cluster secret: put one in the Secret that secretName names, and set croupier.cluster.secretFile to /etc/croupier/secret/KEY" }}
{{- end }}
# A Secret, because the settings hold the passwords of key stores.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "croupier.name" . }}-settings
  labels:
    {{- include "croupier.labels" . | nindent 4 }}
stringData:
  celeborn-defaults.conf: |
    celeborn.master.endpoints {{ include "croupier.masterEndpoints" (list . 9097) }}
    celeborn.master.internal.endpoints {{ include "croupier.masterEndpoints" (list . 8097) }}
    {{- if $isGroup }}
    # A new pod's name does not resolve yet, or still gives the address of the pod before it.
    celeborn.network.bind.wildcardAddress true
    celeborn.master.ha.enabled true
    {{- range until (int .Values.master.replicas) }}
    celeborn.master.ha.node.{{ include "croupier.name" $ }}-master-{{ . }}.host {{ include "croupier.masterHost" (list $ .) }}
    {{- end }}
    {{- end }}
    celeborn.worker.rpc.port 9091
    celeborn.worker.push.port 9092
    celeborn.worker.fetch.port 9093
    celeborn.worker.replicate.port 9094
    celeborn.worker.internal.port 9095
    croupier.http.bind 0.0.0.0
    {{- range $key, $value := .Values.settings }}
    {{ $key }} {{ $value }}
    {{- end }}
