# promtool test rules monitoring/alerts.test.yml
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'llmtop_finding_open{gpu="1",kind="gpu_lost",severity="critical"}', values: 1x20 }
      - { series: 'llmtop_finding_open{server="a",kind="acceptance_drop",severity="warning"}', values: 1x20 }
      - { series: 'llmtop_finding_open{server="b",kind="queueing",severity="warning"}', values: 1 1 stale }
      - { series: 'llmtop_finding_open{gpu="0",kind="pcie_degraded",severity="info"}', values: 1x20 }
      - { series: 'llmtop_source_up{server="a",source="http"}', values: 1 0x20 }
      - { series: 'llmtop_source_up{server="b",source="metrics"}', values: 0x20 }
      - { series: 'llmtop_unrecognised_lines_total{server="a"}', values: 0 0 3x20 }
      - { series: 'llmtop_unrecognised_lines_total{server="b"}', values: 0x20 }
    alert_rule_test:
      - eval_time: 2m
        alertname: LlmtopCriticalFinding
        exp_alerts:
          - exp_labels: { gpu: "1", kind: gpu_lost, severity: critical }
            exp_annotations: { summary: gpu_lost on GPU 1 }
      - { eval_time: 2m, alertname: LlmtopWarning, exp_alerts: [] }
      - eval_time: 6m
        alertname: LlmtopWarning
        exp_alerts:
          - exp_labels: { server: a, kind: acceptance_drop, severity: warning }
            exp_annotations: { summary: acceptance_drop on a }
      - eval_time: 12m
        alertname: LlmtopCannotRead
        exp_alerts:
          - exp_labels: { server: a, source: http, severity: warning }
            exp_annotations: { summary: The http source of a cannot be read; run llmtop doctor }
      - eval_time: 5m
        alertname: LlmtopLogFormatChanged
        exp_alerts:
          - exp_labels: { server: a, severity: info }
            exp_annotations: { summary: "Timing lines of a go unrecognised, so figures are missing" }
