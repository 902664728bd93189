{{- $name := .Release.Name }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: {{ quote $name }}, namespace: {{ quote .Release.Namespace }}, labels: {{ toJson .Values.podMonitor.labels }}}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {kubepawl/injector: {{ include "kubepawl.name" . }}}
  podMetricsEndpoints:
    - port: kubepawl
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: {{ include "kubepawl.name" . }}, namespace: {{ quote .Release.Namespace }}, labels: {{ toJson .Values.podMonitor.labels }}}
spec:
  selector:
    matchLabels: {{ include "kubepawl.selector" . }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: {{ quote $name }}, namespace: {{ quote .Release.Namespace }}, labels: {{ toJson .Values.alerts.labels }}}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}-dashboard, namespace: {{ quote .Release.Namespace }}, labels: {{ toJson .Values.dashboard.labels }}}
data:
  kubepawl.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
