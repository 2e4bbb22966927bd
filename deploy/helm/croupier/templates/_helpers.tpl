{{/* Short enough for a role, an ordinal and a StatefulSet's revision hash to fit in a label. */}}
{{- define "croupier.name" -}}
{{ .Release.Name | trunc 44 | trimSuffix "-" }}
{{- end }}

{{- define "croupier.labels" -}}
app.kubernetes.io/name: croupier
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A master's DNS name; takes a list of the chart and the pod's ordinal. */}}
{{- define "croupier.masterHost" -}}
{{- $chart := index . 0 -}}
{{- $service := printf "%s-master" (include "croupier.name" $chart) -}}
{{ $service }}-{{ index . 1 }}.{{ $service }}.{{ $chart.Release.Namespace }}.svc
{{- end }}

{{/* Every master as HOST:PORT, with commas; takes a list of the chart and the port. */}}
{{- define "croupier.masterEndpoints" -}}
{{- range $ordinal := until (int (index . 0).Values.master.replicas) -}}
{{ if $ordinal }},{{ end }}{{ include "croupier.masterHost" (list (index $ 0) $ordinal) }}:{{ index $ 1 }}
{{- end }}
{{- end }}

{{/* Lets a drain take one pod of a role at a time; takes a list of the chart and the role. */}}
{{- define "croupier.disruptionBudget" -}}
{{- $chart := index . 0 -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "croupier.name" $chart }}-{{ index . 1 }}
  labels:
    {{- include "croupier.labels" $chart | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "croupier.labels" $chart | nindent 6 }}
      app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* A volume claim; takes a list of its name and its values. */}}
{{- define "croupier.claim" -}}
{{- $volume := index . 1 -}}
- metadata:
    name: {{ index . 0 }}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with $volume.storageClassName }}
    storageClassName: {{ . | quote }}
    {{- end }}
    resources:
      requests:
        storage: {{ $volume.size }}
{{- end }}

{{/* A pod up to its container's flags; takes a list of the chart, the role and its HTTP port. */}}
{{- define "croupier.pod" -}}
{{- $chart := index . 0 -}}
{{- $role := index . 1 -}}
{{- $own := index $chart.Values $role -}}
metadata:
  labels:
    {{- include "croupier.labels" $chart | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
  annotations:
    checksum/settings: {{ list $chart.Values.settings $chart.Values.master.replicas | toJson | sha256sum }}
    prometheus.io/scrape: "true"
    prometheus.io/port: {{ index . 2 | quote }}
spec:
  automountServiceAccountToken: false
  # A worker waits up to 480 s for its open files to be committed.
  terminationGracePeriodSeconds: 500
  imagePullSecrets: {{ toJson $chart.Values.image.pullSecrets }}
  nodeSelector: {{ toJson $own.nodeSelector }}
  tolerations: {{ toJson $own.tolerations }}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector:
              matchLabels:
                {{- include "croupier.labels" $chart | nindent 16 }}
                app.kubernetes.io/component: {{ $role }}
  securityContext:
    runAsNonRoot: true
    fsGroup: 10001
    # Otherwise every start walks all shuffle files, and opens the keys to the group.
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  volumes:
    - name: settings
      secret:
        secretName: {{ include "croupier.name" $chart }}-settings
        defaultMode: 0440
    - name: secret
      {{- with $chart.Values.secretName }}
      secret:
        secretName: {{ . | quote }}
        defaultMode: 0440
      {{- else }}
      emptyDir: {}
      {{- end }}
  containers:
    - name: {{ $role }}
      image: "{{ $chart.Values.image.repository }}:{{ $chart.Values.image.tag | default $chart.Chart.AppVersion }}"
      imagePullPolicy: {{ $chart.Values.image.pullPolicy }}
      resources: {{ toJson $own.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      env:
        - {name: CELEBORN_CONF_DIR, value: /etc/croupier/settings}
        - {name: STATE_DIRECTORY, value: /var/lib/croupier/state}
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
      ports:
        - {name: http, containerPort: {{ index . 2 }}}
      startupProbe:
        httpGet: {path: /health, port: http}
        periodSeconds: 2
        failureThreshold: 300
      # A rolling update and an eviction wait for this before the next pod goes.
      readinessProbe:
        httpGet: {path: /ready, port: http}
        periodSeconds: 2
      # Not /health, since a restart does not mend a disk.
      livenessProbe:
        httpGet: {path: /metrics, port: http}
        timeoutSeconds: 5
        failureThreshold: 6
      volumeMounts:
        - {name: settings, mountPath: /etc/croupier/settings}
        - {name: secret, mountPath: /etc/croupier/secret}
        - {name: state, mountPath: /var/lib/croupier}
{{- end }}
