{{- $name := include "kubepawl.name" . -}}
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
            {{- if .Values.certManager.enabled }}
            - --external-certificate
            {{- end }}
            {{- if .Values.podMonitor.enabled }}
            - --metrics-port={{ .Values.sidecar.metricsPort }}
            {{- end }}
            {{- include "kubepawl.injectFlags" . | nindent 12 }}
          ports:
            - {name: https, containerPort: 8443}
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
