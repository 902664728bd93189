{{- $name := include "kubepawl.name" . -}}
{{- $hasMetrics := or .Values.podMonitor.enabled .Values.alerts.enabled -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "kubepawl.metadata" . }}
spec:
  replicas: {{ .Values.injector.replicas }}
  selector:
    matchLabels: {{ include "kubepawl.selector" . }}
  template:
    metadata:
      labels: {{ include "kubepawl.selector" . }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "kubepawl.placement" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ include "kubepawl.selector" . }}
      containers:
        - name: injector
          {{- include "kubepawl.container" . | nindent 10 }}
          args:
            - injector
            - --name={{ $name }}
            - --namespace={{ .Release.Namespace }}
            - --log-format={{ .Values.injector.logFormat }}
            {{- /* `--reuse-values` leaves out the defaults of a newer chart. */}}
            - --namespace-policies={{ .Values.namespacePolicies | default "add" }}
            {{- if .Values.certManager.enabled }}
            - --external-certificate
            {{- end }}
            {{- if .Values.podMonitor.enabled }}
            - --metrics-port={{ .Values.sidecar.metricsPort }}
            {{- end }}
            {{- if $hasMetrics }}
            - --metrics-listen=:9090
            {{- end }}
            {{- include "kubepawl.injectFlags" . | nindent 12 }}
          ports:
            - {name: https, containerPort: 8443}
            {{- if $hasMetrics }}
            - {name: metrics, containerPort: 9090}
            {{- end }}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
---
apiVersion: v1
kind: Service
metadata: {{ include "kubepawl.metadata" . }}
spec:
  selector: {{ include "kubepawl.selector" . }}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ include "kubepawl.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "kubepawl.selector" . }}
