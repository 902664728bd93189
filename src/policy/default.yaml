# Every key is optional; these are the defaults.
apiVersion: kubepawl/v1
kind: Policy

# Send Warning headers. Turn this off if you use kubectl --warnings-as-errors.
warnings: true

# Record refusals and latches as Kubernetes Events, on the proxy's pod.
events: false

# Modes: disabled, observe (record what would change), warn (and tell the caller), enforce (change it).
# Each rule also takes `match` and `except`, such as:
#   except: [{namespaces: ["ci-*"], resources: [pods], names: ["tmp-*"], userAgents: ["kubectl/*"]}]
rules:
  # RULES

cache:
  discovery:
    enabled: true
    ttl: 10s # how long a document is served without asking the apiserver
    maxBytes: 64Mi
    lastKnownGood: 0s # how long to serve a failing API group's last good discovery
  # Answer the namespace GETs that kubectl apply repeats and disregards.
  namespaceProbe:
    enabled: true
