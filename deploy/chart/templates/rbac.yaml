{{- $name := include "kubepawl.name" . -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{ include "kubepawl.metadata" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}, labels: {{ include "kubepawl.selector" . }}}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubepawl-policy], verbs: [list, watch]}
  # To fit each sidecar into its namespace.
  - {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list]}
  # To write a changed policy to an annotation. Through the status, no spec can be changed.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # To count the pods that should have a sidecar, and have none.
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
  {{- if not .Values.certManager.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}, labels: {{ include "kubepawl.selector" . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "kubepawl.metadata" . }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}]
    verbs: [get{{ if not .Values.certManager.enabled }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "kubepawl.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
