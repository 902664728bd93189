{{- range until (int .Values.components) }}
{{- $name := printf "%s-%d" $.Release.Name . }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: "{{ $name }}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ $name }}"}
data: {colour: blue}
---
apiVersion: v1
kind: Secret
metadata: {name: "{{ $name }}"}
stringData: {password: open-sesame}
---
apiVersion: v1
kind: Service
metadata: {name: "{{ $name }}"}
spec:
  selector: {app: "{{ $name }}"}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: "{{ $name }}"}
spec:
  replicas: 2
  selector: {matchLabels: {app: "{{ $name }}"}}
  template:
    metadata: {labels: {app: "{{ $name }}", release: "{{ $.Release.Name }}"}}
    spec:
      containers: [{name: web, image: none}]
{{- end }}
