{{- $policy := .Values.policy | default dict | toYaml -}}
apiVersion: v1
kind: ConfigMap
metadata: {name: kubepawl-policy, namespace: {{ quote .Release.Namespace }}, labels: {{ include "kubepawl.selector" . }}}
data:
  policy.yaml: |
    {{- $policy | nindent 4 }}
{{- if .Values.policy }}
---
# At install there is no webhook yet to refuse an invalid policy.
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-policy-check
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-install
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
    helm.sh/hook-output-log-policy: hook-failed
    kubepawl/policy: {{ quote $policy }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "kubepawl.placement" . | nindent 2 }}
  containers:
    - name: check
      {{- include "kubepawl.container" . | nindent 6 }}
      args: [policy, check, -f, /values/policy]
      volumeMounts:
        - {name: values, mountPath: /values}
  volumes:
    - name: values
      downwardAPI:
        items:
          - {path: policy, fieldRef: {fieldPath: "metadata.annotations['kubepawl/policy']"}}
{{- end }}
