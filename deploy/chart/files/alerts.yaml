groups:
  - name: kubepawl
    rules:
      - alert: KubepawlLatchShut
        expr: max by (namespace, limit) (kubepawl_budget_latched) == 1
        labels: {severity: critical}
        annotations:
          summary: The limit {{ $labels.limit }} in {{ $labels.namespace }} refuses deletes until it is reset.
      - alert: KubepawlPolicyNotLoaded
        # The second half is for a sidecar whose policy failed before its first scrape.
        expr: |
          sum by (namespace, pod) (increase(kubepawl_policy_reloads_total{result="failed"}[1h])) > 0
          or sum by (namespace, pod) (
            kubepawl_policy_reloads_total{result="failed"} > 0 unless kubepawl_policy_reloads_total offset 1h
          )
        labels: {severity: warning}
        annotations:
          summary: A policy did not load in {{ $labels.namespace }}/{{ $labels.pod }}, which kept the last good one.
      - alert: KubepawlNoTraffic
        # A sidecar has no series of requests until one has come.
        expr: max by (namespace, pod) (kubepawl_open_watches) == 0 unless on (namespace, pod) kubepawl_requests_total
        for: 30m
        labels: {severity: info}
        annotations:
          summary: No request has come through the sidecar of {{ $labels.namespace }}/{{ $labels.pod }}.
      - alert: KubepawlPinsOnlyFromLookups
        expr: |
          sum by (namespace, pod) (increase(kubepawl_pins_total{source="lookup"}[6h])) >= 10
          unless sum by (namespace, pod) (increase(kubepawl_pins_total{source!="lookup"}[6h])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} deletes only what it has not read, so pins protect it little."
