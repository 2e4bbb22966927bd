{{- if and .Values.worker.enabled (ne .Values.worker.drain.when "never") }}
{{- $name := printf "%s-worker" (include "croupier.name" .) }}
# A worker that is stopped asks whether it is being scaled away.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "croupier.metadata" (list . "worker") }}
rules:
  - apiGroups: [apps]
    resources: [statefulsets/scale]
    resourceNames: [{{ $name }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "croupier.metadata" (list . "worker") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.worker.serviceAccountName | default $name | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
