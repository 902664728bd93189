# What the replacements copy into each container. It is not part of the output.
apiVersion: kubepawl/v1
kind: AppSettings
metadata:
  name: kubepawl
  annotations: {config.kubernetes.io/local-config: "true"}
host: {name: KUBERNETES_SERVICE_HOST, value: 127.0.0.1}
port: {name: KUBERNETES_SERVICE_PORT, value: "16443"}
published: {name: kubepawl-published, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
account: {name: kubepawl-account, mountPath: /var/run/secrets/upstream, readOnly: true}
