# Every key of the release, each with a value that is not its default.
apiVersion: kubepawl/v1
kind: Policy
warnings: false
rules:
  deleteOptions:
    mode: Observe
    match: &everything
      - {namespaces: ["prod-*", "stag?ng"], resources: [pods, deployments.apps], names: ["web-*"], userAgents: ["kubectl/*"]}
    except: &debugging
      - {namespaces: [ci], resources: [widgets.example.com], names: ["debug-*"], userAgents: ["chaos/*"]}
  gracePeriod:
    {mode: warn, minSeconds: 5, stuckAfter: 1m30s, allowKubectlForce: true, match: *everything, except: *debugging}
  uidPrecondition:
    {mode: disabled, remember: 2h, settle: 500ms, fromWatches: false, onUnknown: DENY, match: *everything, except: *debugging}
  deleteBudget:
    mode: warn
    match: *everything
    except: *debugging
    limits:
      - {name: all, max: 20, per: 1h, latch: true, match: *everything, except: *debugging}
      - {name: never, max: 0}
  namespaceDeletion: {mode: enforce, match: [{names: ["prod-*"]}], except: *debugging}
  jobDeadline: {mode: enforce, seconds: 3600, match: [{namespaces: [batch]}], except: *debugging}
cache:
  discovery: {enabled: false, ttl: 90s, maxBytes: 500k, lastKnownGood: 5m}
  namespaceProbe: {enabled: false}
