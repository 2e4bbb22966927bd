{{- if .Values.serve.enabled }}
{{- $serve := .Values.serve }}
{{- if not $serve.localDirs }}
{{- fail "serve.localDirs must list the node's directories under which executors have theirs" }}
{{- end }}
{{- $args := list "serve" }}
{{- $state := dict "hostPath" (dict "path" $serve.stateDir "type" "DirectoryOrCreate") }}
{{- $volumes := list (dict "name" "state" "mountPath" "/var/lib/croupier" "directory" "/var/lib/croupier/state" "values" $state) }}
{{- /* Executors register their own paths, so those must be the same in the pod. */}}
{{- range $number, $path := $serve.localDirs }}
{{- $args = append $args (print "--local-dir=" $path) }}
{{- $local := dict "hostPath" (dict "path" $path "type" "Directory") }}
{{- $volumes = append $volumes (dict "name" (printf "local%d" $number) "mountPath" $path "values" $local) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
{{ include "croupier.metadata" (list . "serve") }}
spec:
  selector:
    matchLabels:
      {{- include "croupier.roleLabels" (list . "serve") | nindent 6 }}
  updateStrategy: {{ $serve.updateStrategy | default dict | toJson }}
  template:
    {{- include "croupier.pod" (list . "serve" (dict "args" $args "volumes" $volumes)) | nindent 4 }}
---
{{ include "croupier.settingsSecret" (list . "serve") }}
{{- end }}
