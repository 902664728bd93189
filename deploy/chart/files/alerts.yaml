groups:
  - name: kubepawl
    rules:
      - alert: KubepawlLatchShut
        expr: max by (namespace, workload, limit) (kubepawl_budget_latched) == 1
        labels: {severity: critical}
        annotations:
          summary: The limit {{ $labels.limit }} in {{ $labels.namespace }} refuses deletes until it is reset.
      - alert: KubepawlBudgetUnusable
        expr: max by (namespace, pod) (kubepawl_budget_store_failing) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} cannot check a limit, and refuses the deletes under it."
      - alert: KubepawlLimitNotShared
        expr: max by (namespace, limit) (kubepawl_budget_not_shared) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Each pod in {{ $labels.namespace }} counts {{ $labels.limit }} alone. Add the namespace to the chart's grants.
      - alert: KubepawlDeletesRefused
        expr: |
          sum by (namespace, pod) (increase(kubepawl_decisions_total{outcome="refused"}[10m])) > 0
          and sum by (namespace, pod) (increase(kubepawl_requests_total{verb=~"delete.*", code="403"}[10m])) > 0
          unless sum by (namespace, pod) (increase(kubepawl_requests_total{verb=~"delete.*", code=~"2.."}[10m])) > 0
          unless max by (namespace, pod) (kubepawl_budget_latched) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Every delete of {{ $labels.namespace }}/{{ $labels.pod }} is refused. `kubepawl tail --pod` says why.
      - alert: KubepawlRequestsFailing
        expr: |
          sum by (namespace, pod) (rate(kubepawl_requests_total{code=~"502|503|504"}[5m]))
          > 0.5 * sum by (namespace, pod) (rate(kubepawl_requests_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most requests of {{ $labels.namespace }}/{{ $labels.pod }} get no answer from the apiserver.
      - alert: KubepawlSidecarDown
        expr: max by (namespace, pod) (up{container="kubepawl"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The sidecar of {{ $labels.namespace }}/{{ $labels.pod }} does not answer, so its app may have no apiserver.
      - alert: KubepawlSidecarRestarting
        expr: max by (namespace, pod) (changes(kubepawl_start_time_seconds[30m])) >= 2
        labels: {severity: warning}
        annotations:
          summary: The sidecar of {{ $labels.namespace }}/{{ $labels.pod }} keeps restarting. Each time, its app waits longer.
      - alert: KubepawlPolicyOverridden
        expr: |
          max by (namespace, pod) (kubepawl_policy_info{source="api"} or kubepawl_policy_info{mode=~"disabled|observe|warn"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has a policy from the admin API, or a mode that enforces nothing."
      - alert: KubepawlPolicyNotLoaded
        # The last part is for a sidecar whose policy failed before its first scrape.
        expr: |
          max by (namespace, pod) (kubepawl_policy_file_failing) == 1
          or sum by (namespace, pod) (increase(kubepawl_policy_reloads_total{result="failed"}[1h])) > 0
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
  - name: kubepawl-injector
    rules:
      - alert: KubepawlInjectorDown
        expr: absent(kubepawl_injector_failing)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No injector answers, so new pods start with no sidecar and no policy reaches the others.
      - alert: KubepawlInjectorFailing
        expr: max by (task) (kubepawl_injector_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The injector's task {{ $labels.task }} fails. Its log says why.
      - alert: KubepawlPodsWithoutSidecar
        expr: max by (pod_namespace) (kubepawl_injector_pods_without_sidecar) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods in {{ $labels.pod_namespace }} have no sidecar. `kubepawl status --fleet` says why.
      - alert: KubepawlPolicyInvalid
        expr: max by (pod_namespace) (kubepawl_injector_policy_invalid) == 1
        labels: {severity: warning}
        annotations:
          summary: The ConfigMap {{ $labels.pod_namespace }}/kubepawl-policy is invalid or missing, so new pods lack its rules.
