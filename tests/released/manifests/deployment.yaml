apiVersion: v1
kind: ServiceAccount
metadata: {name: shop}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      serviceAccountName: shop
      securityContext: {runAsUser: 0}
      initContainers:
        - {name: setup, image: setup}
      containers:
        - name: app
          image: app
          env: [{name: API, value: "$(KUBERNETES_SERVICE_HOST)"}]
          volumeMounts: [{name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]
        - {name: logs, image: logs}
      volumes:
        - {name: token, secret: {secretName: shop}}
