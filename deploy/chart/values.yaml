# For the injector and every sidecar. No image is published; see docs/fleet.md.
image:
  repository: localhost/kubepawl
  tag: "" # by default the chart's appVersion
  pullSecrets: [] # for the injector only; a sidecar is pulled with its own pod's

# The fleet's policy. `kubepawl policy default` prints the keys.
policy: {}
# What a namespace's own policy does to it. add: it can only tighten it. replace: it takes its place.
namespacePolicies: add

namespaces:
  only: [] # if any are named, the webhooks see no others
  never: [] # besides kube-system and the release's own

sidecar:
  env: {} # OTEL_* and KUBEPAWL_* variables
  resources: "" # as `inject --resources` takes them
  metricsPort: 16490 # opened only with podMonitor.enabled

# Who may share limits and write events. Elsewhere, each pod counts a shared limit alone.
# For each entry, a Role and its binding:
#   - namespace: operators
#     serviceAccounts: [reaper] # by default all in the namespace
#     limits: [pods]            # besides the shared limits of `policy`
grants: []

injector:
  replicas: 2
  logFormat: text
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 256Mi}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

# Without this, the injector makes and rotates its own certificate.
certManager:
  enabled: false
  issuerRef: {} # by default a self-signed Issuer

# These two need the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}

# A ConfigMap, for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}
