{{- define "kubepawl.name" -}}
{{ printf "%s-injector" (.Release.Name | trunc 40 | trimSuffix "-") }}
{{- end }}

{{- define "kubepawl.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "kubepawl.selector" -}}
{app.kubernetes.io/name: kubepawl, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{/* The metadata of most objects. */}}
{{- define "kubepawl.metadata" -}}
{name: {{ include "kubepawl.name" . }}, namespace: {{ quote .Release.Namespace }}, labels: {{ include "kubepawl.selector" . }}}
{{- end }}

{{/* Where the chart's own pods run. */}}
{{- define "kubepawl.placement" -}}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.injector.nodeSelector | toJson }}
{{- with .Values.injector.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.injector.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* What their containers have in common. The user is the image's, or the one that the platform assigns. */}}
{{- define "kubepawl.container" -}}
image: {{ include "kubepawl.image" . | quote }}
resources: {{ toJson .Values.injector.resources }}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* What the webhooks have in common. None of them can keep anything from being created by being away. */}}
{{- define "kubepawl.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: None
failurePolicy: Ignore
timeoutSeconds: 5
clientConfig:
  service: {name: {{ include "kubepawl.name" . }}, namespace: {{ quote .Release.Namespace }}, path: /review}
{{- end }}

{{- define "kubepawl.webhookMetadata" -}}
name: {{ include "kubepawl.name" . }}
labels: {{ include "kubepawl.selector" . }}
{{- if .Values.certManager.enabled }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "kubepawl.name" . }}
{{- end }}
{{- end }}

{{/* The end of the injector's arguments: the flags of `inject`, for every pod. */}}
{{- define "kubepawl.injectFlags" -}}
- --
- {{ printf "--image=%s" (include "kubepawl.image" .) | quote }}
{{- with .Values.sidecar.resources }}
- {{ printf "--resources=%s" . | quote }}
{{- end }}
{{- /* The kubelet expands $(NAME), and a value must stay text. */}}
{{- range $variable, $value := .Values.sidecar.env }}
- {{ printf "--env=%s=%s" $variable $value | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
