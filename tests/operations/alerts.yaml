# Tests of the alert rules, for `promtool test rules`. Each alert fires on its fault, and not on the near miss.
rule_files: [../../config/helm/monitoring/alerts.yaml]

tests:
  - name: a process restarts, then stops answering
    interval: 1m
    input_series:
      - series: up{job="funneld", instance="a"}
        values: 1 0 0 1 1 0x10
    alert_rule_test:
      - {alertname: FunneldDown, eval_time: 8m}
      - alertname: FunneldDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: funneld, instance: a, severity: critical}
            exp_annotations:
              summary: "A funneld process does not answer."
              runbook_url: docs/runbook.md#funnelddown

  - name: one partition loses its owner, then the other
    interval: 1m
    input_series:
      - series: funneld_partitions{job="funneld"}
        values: 2x40
      - series: funneld_lag_records{job="funneld", partition="0"}
        values: 0x10 stale
      - series: funneld_lag_records{job="funneld", partition="1"}
        values: 0x20 stale
    alert_rule_test:
      - {alertname: FunneldPartitionsUnowned, eval_time: 14m}
      - alertname: FunneldPartitionsUnowned
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: funneld, severity: critical}
            exp_annotations:
              summary: "Partitions that no process counts: 1."
              runbook_url: docs/runbook.md#funneldpartitionsunowned
      - alertname: FunneldPartitionsUnowned
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: funneld, severity: critical}
            exp_annotations:
              summary: "Partitions that no process counts: 2."
              runbook_url: docs/runbook.md#funneldpartitionsunowned

  - name: a short replay, then lasting lag
    interval: 1m
    input_series:
      - series: funneld_behind{job="funneld", partition="0"}
        values: 1x4 0x4 1x20
    alert_rule_test:
      - {alertname: FunneldLagging, eval_time: 12m}
      - alertname: FunneldLagging
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: funneld, severity: warning}
            exp_annotations:
              summary: "Partitions over a minute behind Kafka: 1."
              runbook_url: docs/runbook.md#funneldlagging

  - name: a disk is full for a moment, then for good
    interval: 1m
    input_series:
      - series: funneld_paused{job="funneld", partition="0"}
        values: 0 1 0 0 1x10
    alert_rule_test:
      - {alertname: FunneldPaused, eval_time: 4m}
      - alertname: FunneldPaused
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: funneld, severity: critical}
            exp_annotations:
              summary: "Partitions that are not being read: 1."
              runbook_url: docs/runbook.md#funneldpaused

  - name: two processes report one partition, then its state triples
    interval: 5m
    input_series:
      - series: funneld_state_bytes{job="funneld", instance="a", partition="0"}
        values: 2147483648x320
      - series: funneld_state_bytes{job="funneld", instance="b", partition="0"}
        values: _x290 2200000000x40 6442450944x40
    alert_rule_test:
      - {alertname: FunneldStateGrowing, eval_time: 26h}
      - alertname: FunneldStateGrowing
        eval_time: 30h
        exp_alerts:
          - exp_labels: {job: funneld, severity: warning}
            exp_annotations:
              summary: "State has doubled in a day, to 6GiB."
              runbook_url: docs/runbook.md#funneldstategrowing

  - name: checkpoints stop
    interval: 1m
    input_series:
      - series: funneld_checkpoint_age_seconds{job="funneld", partition="0"}
        values: 0+60x30
    alert_rule_test:
      - {alertname: FunneldCheckpointStale, eval_time: 10m}
      - alertname: FunneldCheckpointStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: funneld, severity: warning}
            exp_annotations:
              summary: "A partition has had no checkpoint for 20m 0s."
              runbook_url: docs/runbook.md#funneldcheckpointstale

  - name: the log's start nears partition 0's checkpoint, while 1 works through a backlog and 2 is up to date
    interval: 1m
    input_series:
      - series: funneld_checkpoint_log_margin_records{job="funneld", partition="0"}
        values: 5000-10x200
      - series: funneld_behind{job="funneld", partition="0"}
        values: 1x200
      - series: funneld_checkpoint_log_margin_records{job="funneld", partition="1"}
        values: 0+1x200
      - series: funneld_checkpoint_log_margin_records{job="funneld", partition="2"}
        values: 2000-10x200
      - series: funneld_behind{job="funneld", partition="2"}
        values: 0x200
      - series: funneld_behind{job="funneld", partition="1"}
        values: 1x200
    alert_rule_test:
      - {alertname: FunneldCheckpointNearLogStart, eval_time: 130m}
      - alertname: FunneldCheckpointNearLogStart
        eval_time: 160m
        exp_alerts:
          - exp_labels: {job: funneld, partition: "0", severity: critical}
            exp_annotations:
              summary: "Kafka will soon delete records of partition 0 that no checkpoint holds."
              runbook_url: docs/runbook.md#funneldcheckpointnearlogstart

  - name: one reason is common, another rare
    interval: 1m
    input_series:
      - series: funneld_records_total{job="funneld"}
        values: 0+1000x30
      - series: funneld_rejected_total{job="funneld", reason="no_user"}
        values: 0+50x30
      - series: funneld_rejected_total{job="funneld", reason="future"}
        values: 0+1x30
    alert_rule_test:
      - alertname: FunneldRejectingEvents
        eval_time: 25m
        exp_alerts:
          - exp_labels: {job: funneld, reason: no_user, severity: warning}
            exp_annotations:
              summary: "5% of records are rejected as no_user."
              runbook_url: docs/runbook.md#funneldrejectingevents

  - name: the exchange is busy, then stands still
    interval: 1m
    input_series:
      - series: funneld_exchange_lag_records{job="funneld", partition="0"}
        values: 40x50
      - series: funneld_exchange_unsent_records{job="funneld", partition="0"}
        values: 2x50
      - series: funneld_exchange_sent_records_total{job="funneld"}
        values: 0+600x20 12000x30
    alert_rule_test:
      - {alertname: FunneldExchangeBacklog, eval_time: 20m}
      - alertname: FunneldExchangeBacklog
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: funneld, severity: warning}
            exp_annotations:
              summary: "Records that wait between partitions: 42."
              runbook_url: docs/runbook.md#funneldexchangebacklog

  - name: Redis fails over, then stays down
    interval: 1m
    input_series:
      - series: funneld_redis_up{job="funneld"}
        values: 1 0 0 1x6 0x10
    alert_rule_test:
      - {alertname: FunneldRedisDown, eval_time: 9m}
      - alertname: FunneldRedisDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: funneld, severity: warning}
            exp_annotations:
              summary: "The counts in Redis are not being updated."
              runbook_url: docs/runbook.md#funneldredisdown

  - name: a bad edit is mended, and the next is not
    interval: 1m
    input_series:
      - series: funneld_funnel_files_refused{job="funneld"}
        values: 0 1 1 0x6 1x10
    alert_rule_test:
      - {alertname: FunneldDefinitionsRefused, eval_time: 9m}
      - alertname: FunneldDefinitionsRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: funneld, severity: warning}
            exp_annotations:
              summary: "An edit of the funnels file was refused; the earlier definitions still run."
              runbook_url: docs/runbook.md#funnelddefinitionsrefused

  - name: a funnel is set aside and replaced, then two stay so
    interval: 1m
    input_series:
      - series: funneld_funnels_set_aside{job="funneld"}
        values: 0 1 1 0x6 2x10
    alert_rule_test:
      - {alertname: FunneldFunnelsSetAside, eval_time: 9m}
      - alertname: FunneldFunnelsSetAside
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: funneld, severity: warning}
            exp_annotations:
              summary: "Saved funnels that cannot be loaded, and are not counted: 2."
              runbook_url: docs/runbook.md#funneldfunnelssetaside

  - name: a backfill does not end
    interval: 1m
    input_series:
      - series: funneld_backfill_funnels{job="funneld", partition="0"}
        values: 2x70
    alert_rule_test:
      - {alertname: FunneldBackfillStuck, eval_time: 30m}
      - alertname: FunneldBackfillStuck
        eval_time: 65m
        exp_alerts:
          - exp_labels: {job: funneld, severity: warning}
            exp_annotations:
              summary: "Funnels that have awaited their backfill for an hour: 2."
              runbook_url: docs/runbook.md#funneldbackfillstuck
