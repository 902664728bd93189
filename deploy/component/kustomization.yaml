# Sends the containers of each workload labelled `kubepawl/inject: "true"` through the sidecar.
# It is what `kubepawl inject` adds to a plain pod; for any other, use inject, which checks what this cannot.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [app.yaml]
patches:
  - path: sidecar.yaml
    target: {kind: (Deployment|StatefulSet|DaemonSet|ReplicaSet|Job), labelSelector: kubepawl/inject=true}
  - path: job.yaml
    target: {kind: Job, labelSelector: kubepawl/inject=true}
# A patch would have to know each container's name.
replacements:
  - source: {kind: AppSettings, fieldPath: host}
    targets:
      - select: {group: apps, labelSelector: kubepawl/inject=true}
        fieldPaths: ["spec.template.spec.containers.*.env.[name=KUBERNETES_SERVICE_HOST]"]
        options: {create: true}
      - select: {kind: Job, labelSelector: kubepawl/inject=true}
        fieldPaths: ["spec.template.spec.containers.*.env.[name=KUBERNETES_SERVICE_HOST]"]
        options: {create: true}
  - source: {kind: AppSettings, fieldPath: port}
    targets:
      - select: {group: apps, labelSelector: kubepawl/inject=true}
        fieldPaths: ["spec.template.spec.containers.*.env.[name=KUBERNETES_SERVICE_PORT]"]
        options: {create: true}
      - select: {kind: Job, labelSelector: kubepawl/inject=true}
        fieldPaths: ["spec.template.spec.containers.*.env.[name=KUBERNETES_SERVICE_PORT]"]
        options: {create: true}
  - source: {kind: AppSettings, fieldPath: published}
    targets:
      - select: {group: apps, labelSelector: kubepawl/inject=true}
        fieldPaths: ["spec.template.spec.containers.*.volumeMounts.[name=kubepawl-published]"]
        options: {create: true}
      - select: {kind: Job, labelSelector: kubepawl/inject=true}
        fieldPaths: ["spec.template.spec.containers.*.volumeMounts.[name=kubepawl-published]"]
        options: {create: true}
  - source: {kind: AppSettings, fieldPath: account}
    targets:
      - select: {group: apps, labelSelector: kubepawl/inject=true}
        fieldPaths: ["spec.template.spec.containers.*.volumeMounts.[name=kubepawl-account]"]
        options: {create: true}
      - select: {kind: Job, labelSelector: kubepawl/inject=true}
        fieldPaths: ["spec.template.spec.containers.*.volumeMounts.[name=kubepawl-account]"]
        options: {create: true}
