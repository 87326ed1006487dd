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
        expr: sum by (job) (funneld_behind{job="funneld"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Partitions over a minute behind Kafka: {{ $value }}."
          runbook_url: docs/runbook.md#funneldlagging

      - alert: FunneldPaused
        expr: sum by (job) (funneld_paused{job="funneld"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Partitions that are not being read: {{ $value }}."
          runbook_url: docs/runbook.md#funneldpaused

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

      # The partition is held up, and at this rate the log's start passes its checkpoint within six hours.
      - alert: FunneldCheckpointNearLogStart
        expr: |
          predict_linear(funneld_checkpoint_log_margin_records{job="funneld"}[2h], 6 * 3600) < 0
          and (funneld_behind{job="funneld"} == 1 or funneld_checkpoint_age_seconds{job="funneld"} > 600)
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

      # More is on its way than the partitions send in a minute.
      - alert: FunneldExchangeBacklog
        expr: |
          sum by (job) (funneld_exchange_lag_records{job="funneld"} + funneld_exchange_unsent_records{job="funneld"})
            > 60 * sum by (job) (rate(funneld_exchange_sent_records_total{job="funneld"}[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Records that wait between partitions: {{ $value }}."
          runbook_url: docs/runbook.md#funneldexchangebacklog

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

      - alert: FunneldFunnelsSetAside
        expr: max by (job) (funneld_funnels_set_aside{job="funneld"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Saved funnels that cannot be loaded, and are not counted: {{ $value }}."
          runbook_url: docs/runbook.md#funneldfunnelssetaside

      - alert: FunneldBackfillStuck
        expr: max by (job) (funneld_backfill_funnels{job="funneld"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Funnels that have awaited their backfill for an hour: {{ $value }}."
          runbook_url: docs/runbook.md#funneldbackfillstuck
