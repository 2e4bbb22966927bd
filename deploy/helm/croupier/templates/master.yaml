{{- if .Values.master.enabled }}
{{- $name := printf "%s-master" (include "croupier.name" .) }}
{{- $replicas := int .Values.master.replicas }}
{{- if ne (mod $replicas 2) 1 }}
{{- fail "master.replicas must be odd: an even number survives no more failures than one master less" }}
{{- end }}
{{- /* Kubernetes would refuse the change of policy, but only after Helm had changed the rest. */}}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- $wasGroup := eq .spec.podManagementPolicy "Parallel" }}
{{- if and $wasGroup (eq $replicas 1) }}
{{- fail "this release has a group of masters, and one alone would not be its majority" }}
{{- else if and (not $wasGroup) (gt $replicas 1) }}
{{- fail (printf "this release has a single master. Keep it with master.replicas=1. Or run `kubectl delete statefulset %s --cascade=orphan`, repeat this upgrade, and run `kubectl delete pod %s-0`" $name $name) }}
{{- end }}
{{- end }}
{{- $state := dict "name" "state" "mountPath" "/var/lib/croupier" "values" .Values.master.volume }}
{{- /* A master that comes to another's node must not take that one's votes for its own. */}}
{{- $_ := set $state "directory" (print "/var/lib/croupier/" (ternary "$(POD_NAME)" "state" (hasKey $state.values "hostPath"))) }}
{{- $args := ternary (list "master" "--node=$(POD_NAME)") (list "master") (gt $replicas 1) }}
apiVersion: apps/v1
kind: StatefulSet
{{ include "croupier.metadata" (list . "master") }}
spec:
  serviceName: {{ $name }}
  replicas: {{ $replicas }}
  selector:
    matchLabels:
      {{- include "croupier.roleLabels" (list . "master") | nindent 6 }}
  {{- if gt $replicas 1 }}
  # No master is ready until it has met the others.
  podManagementPolicy: Parallel
  {{- end }}
  template:
    {{- include "croupier.pod" (list . "master" (dict "args" $args "volumes" (list $state))) | nindent 4 }}
  volumeClaimTemplates:
    {{- include "croupier.claims" (list $state) | nindent 4 }}
{{- if gt $replicas 1 }}
---
# A majority has to stay.
{{ include "croupier.disruptionBudget" (list . "master") }}
{{- end }}
{{- end }}
