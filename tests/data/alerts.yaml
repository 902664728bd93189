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
