# llmtop has weighed the evidence already, so these rules only decide how long to wait.
groups:
  - name: llmtop
    rules:
      - alert: LlmtopCriticalFinding
        expr: llmtop_finding_open{severity="critical"}
        for: 30s
        annotations:
          summary: "{{ $labels.kind }} on {{ or $labels.server (print \"GPU \" $labels.gpu) }}"
      - alert: LlmtopWarning
        expr: llmtop_finding_open{severity="warning"}
        for: 5m
        annotations:
          summary: "{{ $labels.kind }} on {{ or $labels.server (print \"GPU \" $labels.gpu) }}"
      - alert: LlmtopCannotRead
        expr: llmtop_source_up{source=~"http|log"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.source }} source of {{ $labels.server }} cannot be read; run llmtop doctor"
      - alert: LlmtopLogFormatChanged
        expr: increase(llmtop_unrecognised_lines_total[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: "Timing lines of {{ $labels.server }} go unrecognised, so figures are missing"
