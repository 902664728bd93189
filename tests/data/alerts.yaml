# For `promtool test rules`. In each case one pod has the trouble, and the others must not alert.
rule_files: [../../deploy/chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'kubepawl_budget_latched{namespace="n", pod="a", limit="pods"}', values: 0 1 1 0}
      - {series: 'kubepawl_budget_latched{namespace="n", pod="b", limit="pods"}', values: 0 1 1 0}
      - {series: 'kubepawl_budget_latched{namespace="n", pod="b", limit="open"}', values: 0 0 0 0}
    alert_rule_test:
      - alertname: KubepawlLatchShut
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", limit: pods}
            exp_annotations: {summary: The limit pods in n refuses deletes until it is reset.}
      - {alertname: KubepawlLatchShut, eval_time: 3m, exp_alerts: []}
  - interval: 1m
    input_series:
      - {series: 'kubepawl_policy_reloads_total{namespace="n", pod="later", result="failed"}', values: 0x100 1x100}
      - {series: 'kubepawl_policy_reloads_total{namespace="n", pod="at-start", result="failed"}', values: 1x200}
      - {series: 'kubepawl_policy_reloads_total{namespace="n", pod="fine", result="failed"}', values: 0x200}
      - {series: 'kubepawl_policy_reloads_total{namespace="n", pod="fine", result="ok"}', values: 1+1x200}
    alert_rule_test:
      - alertname: KubepawlPolicyNotLoaded
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", pod: at-start}
            exp_annotations: {summary: "A policy did not load in n/at-start, which kept the last good one."}
      - alertname: KubepawlPolicyNotLoaded
        eval_time: 105m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", pod: later}
            exp_annotations: {summary: "A policy did not load in n/later, which kept the last good one."}
  - interval: 1m
    input_series:
      - {series: 'kubepawl_open_watches{namespace="n", pod="around"}', values: 0x40}
      - {series: 'kubepawl_open_watches{namespace="n", pod="watching"}', values: 1x40}
      - {series: 'kubepawl_open_watches{namespace="n", pod="quiet"}', values: 0x40}
      - {series: 'kubepawl_requests_total{namespace="n", pod="quiet", verb="get"}', values: 3x40}
    alert_rule_test:
      - {alertname: KubepawlNoTraffic, eval_time: 20m, exp_alerts: []}
      - alertname: KubepawlNoTraffic
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: info, namespace: "n", pod: around}
            exp_annotations: {summary: No request has come through the sidecar of n/around.}
  - interval: 1m
    input_series:
      - {series: 'kubepawl_pins_total{namespace="n", pod="blind", source="lookup"}', values: 0+1x30}
      - {series: 'kubepawl_pins_total{namespace="n", pod="blind", source="watch"}', values: 0x30}
      - {series: 'kubepawl_pins_total{namespace="n", pod="mixed", source="lookup"}', values: 0+1x30}
      - {series: 'kubepawl_pins_total{namespace="n", pod="mixed", source="watch"}', values: 0+1x30}
      - {series: 'kubepawl_pins_total{namespace="n", pod="seldom", source="lookup"}', values: 0 1x29}
    alert_rule_test:
      - alertname: KubepawlPinsOnlyFromLookups
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: info, namespace: "n", pod: blind}
            exp_annotations: {summary: "n/blind deletes only what it has not read, so pins protect it little."}
  - interval: 1m
    input_series:
      - {series: 'kubepawl_budget_latched{namespace="n", pod="a", limit="pods", workload="deployment/a"}', values: 1x70}
      - {series: 'kubepawl_budget_latched{namespace="n", pod="b", limit="pods", workload="deployment/b"}', values: 0x70}
      - {series: 'kubepawl_budget_store_failing{namespace="n", pod="a"}', values: 1x70}
      - {series: 'kubepawl_budget_store_failing{namespace="n", pod="b"}', values: 0x69 1}
      - {series: 'kubepawl_budget_not_shared{namespace="n", pod="a", limit="pods"}', values: 1x70}
      - {series: 'kubepawl_budget_not_shared{namespace="granted", pod="b", limit="pods"}', values: 0x70}
      - {series: 'kubepawl_requests_total{namespace="n", pod="a", code="503"}', values: 0+9x70}
      - {series: 'kubepawl_requests_total{namespace="n", pod="a", code="200"}', values: 0+1x70}
      - {series: 'kubepawl_requests_total{namespace="n", pod="b", code="503"}', values: 0+1x70}
      - {series: 'kubepawl_requests_total{namespace="n", pod="b", code="404"}', values: 0+9x70}
      - {series: 'up{namespace="n", pod="a", container="kubepawl"}', values: 0x70}
      - {series: 'up{namespace="n", pod="b", container="kubepawl"}', values: 1x70}
      - {series: 'up{namespace="n", pod="b", container="app"}', values: 0x70}
      - {series: 'kubepawl_start_time_seconds{namespace="n", pod="a"}', values: 1x60 2x4 3x4}
      - {series: 'kubepawl_start_time_seconds{namespace="n", pod="b"}', values: 1x60 2x9}
      - {series: 'kubepawl_policy_info{namespace="n", pod="a", source="api"}', values: 1x70}
      - {series: 'kubepawl_policy_info{namespace="n", pod="b", source="file"}', values: 1x70}
      - {series: 'kubepawl_policy_info{namespace="n", pod="brief", source="api"}', values: _x30 1x40}
      - {series: 'kubepawl_policy_info{namespace="n", pod="c", source="file", mode="observe"}', values: 1x70}
      - {series: 'kubepawl_policy_file_failing{namespace="n", pod="a"}', values: 1x70}
      - {series: 'kubepawl_policy_file_failing{namespace="n", pod="b"}', values: 0x70}
    alert_rule_test:
      - alertname: KubepawlLatchShut
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", workload: deployment/a, limit: pods}
            exp_annotations: {summary: "The limit pods in n refuses deletes until it is reset."}
      - alertname: KubepawlBudgetUnusable
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", pod: a}
            exp_annotations: {summary: "n/a cannot check a limit, and refuses the deletes under it."}
      - alertname: KubepawlLimitNotShared
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", limit: pods}
            exp_annotations: {summary: "Each pod in n counts pods alone. Add the namespace to the chart's grants."}
      - alertname: KubepawlRequestsFailing
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", pod: a}
            exp_annotations: {summary: "Most requests of n/a get no answer from the apiserver."}
      - alertname: KubepawlSidecarDown
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: "n", pod: a}
            exp_annotations: {summary: "The sidecar of n/a does not answer, so its app may have no apiserver."}
      - alertname: KubepawlSidecarRestarting
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", pod: a}
            exp_annotations: {summary: "The sidecar of n/a keeps restarting. Each time, its app waits longer."}
      - alertname: KubepawlPolicyOverridden
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", pod: a}
            exp_annotations: {summary: "n/a has a policy from the admin API, or a mode that enforces nothing."}
          - exp_labels: {severity: warning, namespace: "n", pod: c}
            exp_annotations: {summary: "n/c has a policy from the admin API, or a mode that enforces nothing."}
      - alertname: KubepawlPolicyNotLoaded
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", pod: a}
            exp_annotations: {summary: "A policy did not load in n/a, which kept the last good one."}
  - interval: 1m
    input_series:
      - {series: 'kubepawl_injector_failing{pod="a", task="policies"}', values: 1x20 stale}
      - {series: 'kubepawl_injector_failing{pod="a", task="certificate"}', values: 0x19 1 stale}
      - {series: 'kubepawl_injector_pods_without_sidecar{pod="a", pod_namespace="full"}', values: 2x20}
      - {series: 'kubepawl_injector_pods_without_sidecar{pod="a", pod_namespace="rolling"}', values: _x15 2x5}
      - {series: 'kubepawl_injector_policy_invalid{pod="a", pod_namespace="typo"}', values: 1x20}
    alert_rule_test:
      - {alertname: KubepawlInjectorDown, eval_time: 20m, exp_alerts: []}
      - alertname: KubepawlInjectorDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No injector answers, so new pods start with no sidecar and no policy reaches the others."}
      - alertname: KubepawlInjectorFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, task: policies}
            exp_annotations: {summary: "The injector's task policies fails. Its log says why."}
      - alertname: KubepawlPodsWithoutSidecar
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pod_namespace: full}
            exp_annotations: {summary: "Pods in full have no sidecar. `kubepawl status --fleet` says why."}
      - alertname: KubepawlPolicyInvalid
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, pod_namespace: typo}
            exp_annotations: {summary: "The ConfigMap typo/kubepawl-policy is invalid or missing, so new pods lack its rules."}
  - interval: 1m
    input_series:
      - {series: 'kubepawl_decisions_total{namespace="n", pod="blocked", outcome="refused"}', values: 0+1x50}
      - {series: 'kubepawl_requests_total{namespace="n", pod="blocked", verb="delete", code="403"}', values: 0+1x50}
      - {series: 'kubepawl_decisions_total{namespace="n", pod="some", outcome="refused"}', values: 0+1x50}
      - {series: 'kubepawl_requests_total{namespace="n", pod="some", verb="delete", code="403"}', values: 0+1x50}
      - {series: 'kubepawl_decisions_total{namespace="n", pod="latched", outcome="refused"}', values: 0+1x50}
      - {series: 'kubepawl_requests_total{namespace="n", pod="latched", verb="delete", code="403"}', values: 0+1x50}
      - {series: 'kubepawl_requests_total{namespace="n", pod="some", verb="delete", code="200"}', values: 0+1x50}
      - {series: 'kubepawl_budget_latched{namespace="n", pod="latched", limit="pods"}', values: 1x50}
    alert_rule_test:
      - alertname: KubepawlDeletesRefused
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", pod: blocked}
            exp_annotations: {summary: "Every delete of n/blocked is refused. `kubepawl tail --pod` says why."}
