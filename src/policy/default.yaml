# Every key is optional; these are the defaults.
apiVersion: kubepawl/v1
kind: Policy

# Send Warning headers. Turn this off if you use kubectl --warnings-as-errors.
warnings: true

# Modes: disabled, observe (record what would change), warn (and tell the caller), enforce (change it).
# Each rule also takes `match` and `except`, such as:
#   except: [{namespaces: ["ci-*"], resources: [pods], names: ["tmp-*"], userAgents: ["kubectl/*"]}]
rules:
  # Give every delete an explicit DeleteOptions body, so that the audit log shows what was asked.
  deleteOptions:
    mode: enforce
  # Raise a grace period of 0 on pods that may still be running.
  gracePeriod:
    mode: enforce
    minSeconds: 1 # what 0 is raised to
    stuckAfter: 30s # 0 passes once a pod is this far past its deletionTimestamp
    allowKubectlForce: false # let kubectl delete --force pass
  # Pin each delete to a UID, so that it cannot hit a namesake.
  uidPrecondition:
    mode: enforce
    remember: 60s # how long a UID that the caller read or wrote stays its pin
    settle: 2s # how long the old UID stays the pin after a delete or a replacement
    fromWatches: true # learn UIDs from watches too
    onUnknown: forward # or deny, when no UID can be found
  # Stop a runaway controller. A limit reads:
  #   {name: pods, match: [{resources: [pods]}], max: 20, per: 1m, latch: false}
  deleteBudget:
    mode: enforce
    limits: []
  # Warn of namespace deletions that will hang. enforce also refuses a forced /finalize.
  namespaceDeletion:
    mode: warn
  # Warn of Jobs with a TTL and no deadline. enforce needs `seconds`, and sets that deadline.
  jobDeadline:
    mode: warn

cache:
  discovery:
    enabled: true
    ttl: 10s # how long a document is served without asking the apiserver
    maxBytes: 64Mi
    lastKnownGood: 0s # how long to serve a failing API group's last good discovery
  # Answer the namespace GETs that kubectl apply repeats and disregards.
  namespaceProbe:
    enabled: true
