{{/*
A role's pod. The third item of the list has:
  args          the container's arguments
  volumes       each with a name, a mountPath and its values. One with a `directory` belongs to
                Croupier, which keeps its files there
  lifecycle     the container's hooks, with `hookSeconds` for them and the `account` that they use
*/}}
{{- define "croupier.pod" -}}
{{- $chart := first . }}
{{- $role := index . 1 }}
{{- $pod := last . }}
{{- $own := index $chart.Values $role }}
{{- $source := include "croupier.source" . | fromJson }}
{{- $ports := include "croupier.ports" . | fromJson }}
{{- $store := ternary dict $chart.Values.store (eq $role "serve") }}
{{- $forStore := ternary (printf "%s-%s" (include "croupier.name" $chart) $role) "" (not (empty $store.url)) }}
{{- $envFrom := $own.envFrom | default list }}
{{- with $store.secretName }}{{ $envFrom = prepend $envFrom (dict "secretRef" (dict "name" .)) }}{{ end }}
{{- $ownVariables := list }}
{{- range $own.env }}{{ $ownVariables = append $ownVariables .name }}{{ end }}
{{- $onHost := list }}
{{- range $pod.volumes }}
{{- if and .values.hostPath .directory }}{{ $onHost = append $onHost . }}{{ end }}
{{- end }}
{{- $annotations := dict
  "checksum/settings" (include "croupier.settingsFile" . | sha256sum)
  "prometheus.io/scrape" "true"
  "prometheus.io/port" (toString $ports.http)
-}}
metadata:
  labels:
    {{- merge (include "croupier.roleLabels" . | fromYaml) ($own.labels | default dict) | toYaml | nindent 4 }}
  annotations:
    {{- mergeOverwrite $annotations ($own.annotations | default dict) | toYaml | nindent 4 }}
spec:
  {{- with $pod.account | default $own.serviceAccountName | default $forStore }}
  serviceAccountName: {{ . | quote }}
  {{- end }}
  automountServiceAccountToken: {{ hasKey $pod "account" }}
  # A worker waits up to 480 s for its open files to be committed.
  terminationGracePeriodSeconds: {{ add 500 $pod.hookSeconds }}
  {{- with $chart.Values.image.pullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  {{- range list "nodeSelector" "tolerations" "topologySpreadConstraints" "priorityClassName" "hostPID" }}
  {{- if get $own . }}
  {{ . }}: {{ get $own . | toJson }}
  {{- end }}
  {{- end }}
  {{- if or $own.hostNetwork (eq $role "serve") }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  affinity:
    {{- include "croupier.affinity" (list $chart $role $onHost) | nindent 4 }}
  securityContext: {{ $own.podSecurityContext | default dict | toJson }}
  # The mode is 0440. Parsers disagree on octal.
  volumes:
    - name: settings
      secret: {secretName: {{ $source.secret }}, defaultMode: 288}
    {{- with $source.secretName }}
    - name: secret
      secret: {secretName: {{ . | quote }}, defaultMode: 288}
    {{- end }}
    {{- range $volume := $pod.volumes }}
    {{- with pick .values "hostPath" "emptyDir" }}
    - {{ merge (dict "name" $volume.name) . | toJson }}
    {{- end }}
    {{- end }}
    {{- range $own.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
  {{- with $onHost }}
  initContainers:
    # Kubernetes does not open a host's directory to the pod's group, as it does other volumes.
    - name: directories
      {{- include "croupier.container" $ | nindent 6 }}
      {{- $identity := $own.podSecurityContext | default dict }}
      command:
        - install
        - --directory
        - --mode=0700
        - --owner={{ dig "runAsUser" 10001 $identity | int64 }}
        - --group={{ dig "runAsGroup" 10001 $identity | int64 }}
        {{- range . }}
        - {{ .directory }}
        {{- end }}
      securityContext:
        runAsUser: 0
        runAsNonRoot: false
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER]}
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      volumeMounts:
        {{- range . }}
        - {{ pick . "name" "mountPath" | toJson }}
        {{- end }}
  {{- end }}
  containers:
    - name: {{ $role }}
      {{- include "croupier.container" . | nindent 6 }}
      args:
        {{- toYaml $pod.args | nindent 8 }}
        {{- with and (ne $role "master") (include "croupier.memoryBudget" .) }}
        - --conf=croupier.memory.limit={{ . }}
        {{- end }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: {{ $source.variable }}, value: /etc/croupier/settings}
        - {name: STATE_DIRECTORY, value: {{ (first $pod.volumes).directory | quote }}}
        {{- if not (has "KRB5RCACHEDIR" $ownVariables) }}
        # Kerberos cannot check a ticket without its replay cache, and /var/tmp is read-only.
        - {name: KRB5RCACHEDIR, value: {{ (first $pod.volumes).directory | quote }}}
        {{- end }}
        {{- range $key, $reference := $source.secretSettings }}
        - name: {{ include "croupier.secretVariable" $key }}
          valueFrom: {secretKeyRef: {{ toJson $reference }}}
        {{- end }}
        {{- range $own.env }}
        - {{ toJson . }}
        {{- end }}
      {{- with $envFrom }}
      envFrom: {{ toJson . }}
      {{- end }}
      # In a node's network these keep apart the pods that would want the same port.
      ports:
        {{- range $name, $port := $ports }}
        - {name: {{ $name }}, containerPort: {{ $port }}}
        {{- end }}
      # /health waits for no other pod. A daemon that fails it gets no time to drain.
      startupProbe:
        httpGet: {path: /health, port: http}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 300
        terminationGracePeriodSeconds: 30
      livenessProbe:
        httpGet: {path: /health, port: http}
        timeoutSeconds: 5
        failureThreshold: 6
        terminationGracePeriodSeconds: 30
      # An update and an eviction wait for this before the next pod goes. No traffic depends on it.
      readinessProbe:
        httpGet: {path: /ready, port: http}
        periodSeconds: 2
        timeoutSeconds: 5
      {{- with $pod.lifecycle }}
      lifecycle:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      volumeMounts:
        - {name: settings, mountPath: /etc/croupier/settings}
        {{- if $source.secretName }}
        - {name: secret, mountPath: /etc/croupier/secret}
        {{- end }}
        {{- range $pod.volumes }}
        - {{ pick . "name" "mountPath" | toJson }}
        {{- end }}
        {{- range $own.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
{{- end }}

{{/* What a role's containers have in common. */}}
{{- define "croupier.container" -}}
{{- $chart := first . }}
{{- $image := $chart.Values.image -}}
image: "{{ $image.repository }}:{{ include "croupier.text" ($image.tag | default $chart.Chart.AppVersion) }}"
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{ (index $chart.Values (index . 1)).resources | default dict | toJson }}
{{- end }}

{{/* The third item is true if the pod has directories on its node, which no other may share. */}}
{{- define "croupier.affinity" -}}
{{- $role := index . 1 }}
{{- $affinity := (index (first .).Values $role).affinity | default dict | deepCopy }}
{{- if ne $role "serve" }}
{{- $selector := dict "matchLabels" (include "croupier.roleLabels" . | fromYaml) }}
{{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" $selector }}
{{- $preferred := list (dict "weight" 100 "podAffinityTerm" $apart) }}
{{- $anti := dig "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" $preferred) $affinity | default dict }}
{{- if last . }}
{{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $_ := set $anti $key (append (dig $key list $anti) $apart) }}
{{- end }}
{{- $_ := set $affinity "podAntiAffinity" $anti }}
{{- end }}
{{- toYaml $affinity }}
{{- end }}

{{/* The claims among a pod's volumes; takes those. */}}
{{- define "croupier.claims" -}}
{{- $claims := list }}
{{- range . }}
{{- if not (pick .values "hostPath" "emptyDir") }}
{{- $spec := dict "accessModes" (list "ReadWriteOnce") "resources" (dict "requests" (dict "storage" .values.size)) }}
{{- with .values.storageClassName }}{{ $_ := set $spec "storageClassName" . }}{{ end }}
{{- $claims = append $claims (dict "metadata" (dict "name" .name) "spec" $spec) }}
{{- end }}
{{- end }}
{{- toYaml $claims }}
{{- end }}
