{{- if .Values.worker.enabled }}
{{- $worker := .Values.worker }}
{{- $name := printf "%s-worker" (include "croupier.name" .) }}
{{- $when := $worker.drain.when }}

{{- $disks := $worker.dataVolumes | default list }}
{{- if not $disks }}
{{- if and $worker.dataVolume.hostPath (gt (int $worker.disks) 1) }}
{{- fail "worker.disks would mount one host path several times: list the paths in worker.dataVolumes" }}
{{- end }}
{{- range until (int $worker.disks) }}{{ $disks = append $disks $worker.dataVolume }}{{ end }}
{{- end }}
{{- /* Without a disk, the data is beside the state. */}}
{{- range $disks | default (list $worker.volume) }}
{{- if and (hasKey . "emptyDir") (eq $when "auto") (not $.Values.store.durableCommits) }}{{ $when = "always" }}{{ end }}
{{- end }}

{{- $args := list "worker" (printf "--advertise=$(POD_NAME).%s.%s.svc" $name .Release.Namespace) }}
{{- $volumes := list (dict "name" "state" "mountPath" "/var/lib/croupier" "directory" "/var/lib/croupier/state" "values" $worker.volume) }}
{{- range $number, $disk := $disks }}
{{- $path := printf "/data%d" $number }}
{{- $volumes = append $volumes (dict "name" (base $path) "mountPath" $path "directory" (print $path "/shuffle") "values" $disk) }}
{{- $flag := printf "--dir=%s/shuffle" $path }}
{{- if $disk.capacity }}
{{- $flag = print $flag ":capacity=" (include "croupier.text" $disk.capacity) }}
{{- else if dig "emptyDir" "sizeLimit" "" $disk }}
{{- /* The file system does not show this limit, and a pod that passes it is evicted. */}}
{{- $flag = print $flag ":capacity=" (include "croupier.partOf" (list 0.9 $disk.emptyDir.sizeLimit)) }}
{{- end }}
{{- with $disk.diskType }}{{ $flag = print $flag ":disktype=" . }}{{ end }}
{{- $args = append $args $flag }}
{{- end }}

{{- $pod := dict "args" $args "volumes" $volumes }}
{{- if ne $when "never" }}
{{- $seconds := int64 $worker.drain.timeoutSeconds }}
{{- $scale := printf "/apis/apps/v1/namespaces/%s/statefulsets/%s/scale" .Release.Namespace $name }}
{{- $preStop := list "sh" "-c" (.Files.Get "files/pre-stop.sh") "pre-stop" $scale $when (toString $seconds) }}
{{- $postStart := list "sh" "-c" (.Files.Get "files/post-start.sh") }}
{{- $_ := set $pod "lifecycle" (dict "preStop" (dict "exec" (dict "command" $preStop)) "postStart" (dict "exec" (dict "command" $postStart))) }}
{{- $_ := set $pod "hookSeconds" $seconds }}
{{- $_ := set $pod "account" ($worker.serviceAccountName | default $name) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
{{ include "croupier.metadata" (list . "worker") }}
spec:
  serviceName: {{ $name }}
  replicas: {{ int $worker.replicas }}
  selector:
    matchLabels:
      {{- include "croupier.roleLabels" (list . "worker") | nindent 6 }}
  # A worker that is not ready must not keep others from starting or leaving.
  podManagementPolicy: Parallel
  template:
    {{- include "croupier.pod" (list . "worker" $pod) | nindent 4 }}
  volumeClaimTemplates:
    {{- include "croupier.claims" $volumes | nindent 4 }}
---
# Replication keeps two copies.
{{ include "croupier.disruptionBudget" (list . "worker") }}
{{- end }}
