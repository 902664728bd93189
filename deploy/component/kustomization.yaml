# Sends the first container of each workload labelled `kubepawl/inject: "true"` through the sidecar.
# It is what `kubepawl inject` adds to a plain pod; for any other, use inject, which checks what this cannot.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sidecar.yaml
    target: {kind: (Deployment|StatefulSet|DaemonSet|ReplicaSet|Job), labelSelector: kubepawl/inject=true}
  - path: app.yaml
    target: {kind: (Deployment|StatefulSet|DaemonSet|ReplicaSet|Job), labelSelector: kubepawl/inject=true}
