{{- $shared := list }}
{{- range (((.Values.policy).rules).deleteBudget).limits }}
{{- if or .shared .each }}{{ $shared = append $shared .name }}{{ end }}
{{- end }}
{{- $seen := dict }}
{{- range $index, $grant := .Values.grants }}
{{- $name := printf "%s-sidecar" $.Release.Name }}
{{- if hasKey $seen .namespace }}{{ $name = printf "%s-%d" $name $index }}{{ end }}
{{- $_ := set $seen .namespace true }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ quote .namespace }}, labels: {{ include "kubepawl.selector" $ }}}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- with concat $shared (.limits | default list) | uniq }}
  # A create cannot be held to a name. The others are, so that no leader's Lease can be taken.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, update]
    resourceNames:
      {{- range . }}
      - {{ print "kubepawl-" . | quote }}
      {{- /* Where the fleet has a limit of that name, the namespace's own is counted beside it. */}}
      - {{ print "kubepawl-" . ".own" | quote }}
      {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, namespace: {{ quote .namespace }}, labels: {{ include "kubepawl.selector" $ }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  {{- range .serviceAccounts }}
  - {kind: ServiceAccount, name: {{ quote . }}, namespace: {{ quote $grant.namespace }}}
  {{- else }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ print "system:serviceaccounts:" .namespace | quote }}}
  {{- end }}
{{- end }}
