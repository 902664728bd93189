{{- $name := include "kubepawl.name" . -}}
{{- if .Values.certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{ include "kubepawl.metadata" . }}
spec:
  secretName: {{ $name }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  issuerRef: {{ .Values.certManager.issuerRef | default (dict "name" $name) | toJson }}
{{- if not .Values.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{ include "kubepawl.metadata" . }}
spec:
  selfSigned: {}
{{- end }}
{{- else }}
# The injector fills it. It is made here so that the injector needs no right to create, and it goes with the release.
apiVersion: v1
kind: Secret
metadata: {{ include "kubepawl.metadata" . }}
{{- end }}
