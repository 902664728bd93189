{{- $policy := .Values.policy | default dict | toYaml -}}
apiVersion: v1
kind: ConfigMap
metadata: {name: kubepawl-policy, namespace: {{ quote .Release.Namespace }}, labels: {{ include "kubepawl.selector" . }}}
data:
  policy.yaml: |
    {{- $policy | nindent 4 }}
{{- if or .Values.policy .Values.sidecar.env .Values.sidecar.resources }}
---
# Before anything is written: a release that failed half way would leave Roles that fit no running policy.
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-policy-check
  namespace: {{ quote .Release.Namespace }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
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
      args:
        - injector
        - --name={{ include "kubepawl.name" . }}
        - --namespace={{ .Release.Namespace }}
        - --check=/values/policy
        {{- include "kubepawl.injectFlags" . | nindent 8 }}
      volumeMounts:
        - {name: values, mountPath: /values}
  volumes:
    - name: values
      downwardAPI:
        items:
          - {path: policy, fieldRef: {fieldPath: "metadata.annotations['kubepawl/policy']"}}
{{- end }}
