{{/* A template that is about one role takes a list of the chart, the role and whatever it names. */}}

{{/* Short enough for a role, an ordinal and a StatefulSet's revision hash to fit in a label. */}}
{{- define "croupier.name" -}}
{{ .Release.Name | trunc 44 | trimSuffix "-" }}
{{- end }}

{{- define "croupier.labels" -}}
app.kubernetes.io/name: croupier
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "croupier.roleLabels" -}}
{{ include "croupier.labels" (first .) }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* Of an object that is named after a role. */}}
{{- define "croupier.metadata" -}}
metadata:
  name: {{ include "croupier.name" (first .) }}-{{ index . 1 }}
  labels:
    {{- include "croupier.labels" (first .) | nindent 4 }}
{{- end }}

{{/* Lets a node's drain take one pod of a role at a time. */}}
{{- define "croupier.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "croupier.metadata" . }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "croupier.roleLabels" . | nindent 6 }}
{{- end }}

{{/* A value as it was written. Helm would print a million as 1e+06. */}}
{{- define "croupier.text" -}}
{{ if kindIs "string" . }}{{ trim . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{/* A part of a Kubernetes quantity, as a size in settings; takes a list of the two. */}}
{{- define "croupier.partOf" -}}
{{- $quantity := include "croupier.text" (last .) }}
{{- $unit := regexFind "[A-Za-z]*$" $quantity }}
{{- $bytes := mulf (trimSuffix $unit $quantity) (first .) }}
{{- range until (get (dict "" 0 "K" 1 "M" 2 "G" 3 "T" 4 "P" 5) (trunc 1 $unit | upper)) }}
{{- $bytes = mulf $bytes (ternary 1024 1000 (hasSuffix "i" $unit)) }}
{{- end -}}
{{ divf $bytes 1048576 | int64 }}m
{{- end }}
