groups:
  - name: funneld
    rules:
      - alert: FunneldDown
        expr: up{job="funneld"} == 0 or absent(up{job="funneld"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A funneld process does not answer.
          runbook_url: docs/runbook.md#funnelddown

      - alert: FunneldPartitionsUnowned
        expr: |
          max by (job) (funneld_partitions{job="funneld"})
            - count by (job) (count by (job, partition) (funneld_lag_records{job="funneld"})) > 0
          or max by (job) (funneld_partitions{job="funneld"}) unless on (job) funneld_lag_records{job="funneld"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Partitions that no process counts: {{ $value }}."
          runbook_url: docs/runbook.md#funneldpartitionsunowned

      - alert: FunneldLagging
        expr: max by (job) (funneld_lag_seconds{job="funneld"}) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Counts are {{ $value | humanizeDuration }} behind Kafka.
          runbook_url: docs/runbook.md#funneldlagging

      - alert: FunneldStateGrowing
        expr: |
          sum by (job) (max by (job, partition) (funneld_state_bytes{job="funneld"})) > 2^30
            > 2 * sum by (job) (max by (job, partition) (funneld_state_bytes{job="funneld"} offset 1d))
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: State has doubled in a day, to {{ $value | humanize1024 }}B.
          runbook_url: docs/runbook.md#funneldstategrowing

      - alert: FunneldCheckpointStale
        expr: max by (job) (funneld_checkpoint_age_seconds{job="funneld"}) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A partition has had no checkpoint for {{ $value | humanizeDuration }}.
          runbook_url: docs/runbook.md#funneldcheckpointstale

      # The checkpoint is in the oldest quarter of what Kafka still holds, and the log's start is gaining on it.
      - alert: FunneldCheckpointNearLogStart
        expr: |
          3 * funneld_checkpoint_headroom_records{job="funneld"} < funneld_uncheckpointed_records{job="funneld"}
          and delta(funneld_checkpoint_headroom_records{job="funneld"}[6h]) < 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Kafka will soon delete records of partition {{ $labels.partition }} that no checkpoint holds.
          runbook_url: docs/runbook.md#funneldcheckpointnearlogstart

      - alert: FunneldRejectingEvents
        expr: |
          sum by (job, reason) (rate(funneld_rejected_total{job="funneld"}[10m]))
            / on (job) group_left sum by (job) (rate(funneld_records_total{job="funneld"}[10m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of records are rejected as {{ $labels.reason }}."
          runbook_url: docs/runbook.md#funneldrejectingevents

      - alert: FunneldUsersSplit
        expr: max by (job) (funneld_users_split{job="funneld"}) > 0
        labels: {severity: critical}
        annotations:
          summary: Users' events arrive on more than one partition, so live counts are wrong.
          runbook_url: docs/runbook.md#funnelduserssplit

      - alert: FunneldRedisDown
        expr: min by (job) (funneld_redis_up{job="funneld"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The counts in Redis are not being updated.
          runbook_url: docs/runbook.md#funneldredisdown

      - alert: FunneldDefinitionsRefused
        expr: max by (job) (funneld_funnel_files_refused{job="funneld"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An edit of the funnels file was refused; the earlier definitions still run.
          runbook_url: docs/runbook.md#funnelddefinitionsrefused
