{{- $policy := .Values.networkPolicy }}
{{- range $role, $forClients := dict "master" (list "rpc") "worker" (list "rpc" "push" "fetch") }}
{{- if and $policy.enabled (index $.Values $role).enabled }}
{{- if and (index $.Values $role).hostNetwork (not $policy.members) }}
{{- fail (printf "with %s.hostNetwork no label selects those pods: give the nodes' addresses as an ipBlock in networkPolicy.members" $role) }}
{{- end }}
{{- $ports := include "croupier.ports" (list $ $role) | fromJson }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "croupier.metadata" (list $ $role) }}
spec:
  podSelector:
    matchLabels:
      {{- include "croupier.roleLabels" (list $ $role) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              {{- include "croupier.labels" $ | nindent 14 }}
        {{- range $policy.members }}
        - {{ toJson . }}
        {{- end }}
    {{- /* An empty `from` would admit everyone. */}}
    {{- with $policy.clients }}
    - from: {{ toJson . }}
      ports:
        {{- range $forClients }}
        - port: {{ get $ports . }}
        {{- end }}
    {{- end }}
    {{- with $policy.monitoring }}
    - from: {{ toJson . }}
      ports:
        - port: {{ $ports.http }}
    {{- end }}
{{- end }}
{{- end }}
