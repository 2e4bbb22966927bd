{{/* A master's DNS name; takes a list of the chart and the pod's ordinal. */}}
{{- define "croupier.masterHost" -}}
{{- $service := printf "%s-master" (include "croupier.name" (first .)) -}}
{{ $service }}-{{ last . }}.{{ $service }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{/* Every master as HOST:PORT, with commas; takes a list of the chart and the port's name. */}}
{{- define "croupier.masterEndpoints" -}}
{{- $chart := first . }}
{{- $port := get (include "croupier.ports" (list $chart "master") | fromJson) (last .) }}
{{- range $ordinal := until (int $chart.Values.master.replicas) -}}
{{ if $ordinal }},{{ end }}{{ include "croupier.masterHost" (list $chart $ordinal) }}:{{ $port }}
{{- end }}
{{- end }}

{{/* As JSON: a role's settings, secretSettings and secretName, and the Secret and file for them. */}}
{{- define "croupier.source" -}}
{{- $chart := first . }}
{{- $name := include "croupier.name" $chart }}
{{- $values := $chart.Values }}
{{- $source := dict "secret" (print $name "-settings") "file" "celeborn-defaults.conf" "variable" "CELEBORN_CONF_DIR" }}
{{- if eq (index . 1) "serve" }}
{{- $values = $values.serve }}
{{- $source = dict "secret" (print $name "-serve-settings") "file" "spark-defaults.conf" "variable" "SPARK_CONF_DIR" }}
{{- end }}
{{- merge $source (pick $values "settings" "secretSettings" "secretName") (dict "settings" dict) | toJson }}
{{- end }}

{{/* As JSON: a role's ports by name. */}}
{{- define "croupier.ports" -}}
{{- $role := index . 1 }}
{{- $settings := (include "croupier.source" . | fromJson).settings }}
{{- $keys := dict
  "master" (dict
    "rpc" (list "celeborn.master.port" 9097)
    "internal" (list "celeborn.master.internal.port" 8097)
    "http" (list "celeborn.master.http.port" 9098))
  "worker" (dict
    "rpc" (list "celeborn.worker.rpc.port" 9091)
    "push" (list "celeborn.worker.push.port" 9092)
    "fetch" (list "celeborn.worker.fetch.port" 9093)
    "replicate" (list "celeborn.worker.replicate.port" 9094)
    "internal" (list "celeborn.worker.internal.port" 9095)
    "http" (list "celeborn.worker.http.port" 9096))
  "serve" (dict
    "shuffle" (list "spark.shuffle.service.port" 7337)
    "http" (list "croupier.http.port" 7338))
}}
{{- $ports := dict }}
{{- range $name, $port := get $keys $role }}
{{- $key := ternary "croupier.http.port" (first $port) (and (eq $name "http") (hasKey $settings "croupier.http.port")) }}
{{- $number := dig $key (last $port) $settings | int }}
{{- if lt $number 1 }}
{{- fail (printf "%s must be a fixed port, which the pods can declare" $key) }}
{{- end }}
{{- $_ := set $ports $name $number }}
{{- end }}
{{- toJson $ports }}
{{- end }}

{{/* The variable that carries one of the secretSettings; takes its key. */}}
{{- define "croupier.secretVariable" -}}
{{- if eq . "spark.authenticate.secret" -}}
_SPARK_AUTH_SECRET
{{- else -}}
SETTING_{{ regexReplaceAll "[^A-Za-z0-9]" . "_" }}
{{- end }}
{{- end }}

{{/* A role's settings file. Of two lines with one key, the later wins. */}}
{{- define "croupier.settingsFile" -}}
{{- $chart := first . }}
{{- $source := include "croupier.source" . | fromJson -}}
croupier.http.bind 0.0.0.0
{{- if ne (index . 1) "serve" }}
{{- if $chart.Values.master.enabled }}
celeborn.master.endpoints {{ include "croupier.masterEndpoints" (list $chart "rpc") }}
celeborn.master.internal.endpoints {{ include "croupier.masterEndpoints" (list $chart "internal") }}
{{- if gt (int $chart.Values.master.replicas) 1 }}
# A new pod's name does not resolve yet, or still gives the address of the pod before it.
celeborn.network.bind.wildcardAddress true
celeborn.master.ha.enabled true
{{- $ports := include "croupier.ports" (list $chart "master") | fromJson }}
{{- range until (int $chart.Values.master.replicas) }}
{{- $node := printf "celeborn.master.ha.node.%s-master-%d" (include "croupier.name" $chart) . }}
{{ $node }}.host {{ include "croupier.masterHost" (list $chart .) }}
{{ $node }}.port {{ $ports.rpc }}
{{ $node }}.internal.port {{ $ports.internal }}
{{- end }}
{{- end }}
{{- end }}
{{- range $name, $port := omit (include "croupier.ports" (list $chart "worker") | fromJson) "http" }}
celeborn.worker.{{ $name }}.port {{ $port }}
{{- end }}
{{- with $chart.Values.store }}
{{- if .url }}
croupier.store.url {{ .url }}
croupier.store.durableCommits {{ .durableCommits | default false }}
{{- else if or .durableCommits .secretName .serviceAccountAnnotations }}
{{- fail "the other values of store need store.url" }}
{{- end }}
{{- end }}
{{- end }}
{{- range $key, $value := $source.settings }}
{{ $key }} {{ include "croupier.text" $value }}
{{- end }}
{{- /* Spark's secret is taken as it is written, but has a variable of its own. */}}
{{- range $key, $_ := omit ($source.secretSettings | default dict) "spark.authenticate.secret" }}
{{ $key }} ${env:{{ include "croupier.secretVariable" $key }}}
{{- end }}
{{- end }}

{{/* A Secret, because settings can hold passwords. */}}
{{- define "croupier.settingsSecret" -}}
{{- $source := include "croupier.source" . | fromJson -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $source.secret }}
  labels:
    {{- include "croupier.labels" (first .) | nindent 4 }}
stringData:
  {{ $source.file }}: |
    {{- include "croupier.settingsFile" . | nindent 4 }}
{{- end }}

{{/* A role's croupier.memory.limit, unless its settings have one or nothing gives a size. */}}
{{- define "croupier.memoryBudget" -}}
{{- $own := index (first .).Values (index . 1) }}
{{- $resources := $own.resources | default dict }}
{{- if $own.memoryBudget }}
{{- include "croupier.text" $own.memoryBudget }}
{{- else if not (hasKey (include "croupier.source" . | fromJson).settings "croupier.memory.limit") }}
{{- with dig "limits" "memory" (dig "requests" "memory" "" $resources) $resources }}
{{- include "croupier.partOf" (list 0.5 .) }}
{{- end }}
{{- end }}
{{- end }}
