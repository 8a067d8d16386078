# Alerting rules for driftband, scraped as the job `driftband`. docs/alerting.md has a runbook section for each.
# Every replica exports the same figures from the ledger, so each rule takes them once, with max.
groups:
  - name: driftband-streams
    rules:
      # Read through last_over_time, so that a restart of the service does not look like a recovery.
      - record: stream:driftband_alarm:max
        expr: max by (job, stream, alarm) (driftband_alarm)

      # The alarms have already weighed their evidence. The minute lets episodes in an import go by.
      - alert: DriftbandCoverageLow
        expr: last_over_time(stream:driftband_alarm:max{alarm="coverage"}[15m]) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            The intervals of {{ $labels.stream }} miss more often than their level allows.
            {{- range printf "max by (level) (driftband_coverage_ratio{job=%q, stream=%q})" $labels.job $labels.stream | query | sortByLabel "level" }}
            Recent coverage is {{ .Value | humanizePercentage }} at level {{ .Labels.level }}.{{ end }}
          runbook: docs/alerting.md#driftbandcoveragelow

      - alert: DriftbandErrorsDrifted
        expr: last_over_time(stream:driftband_alarm:max{alarm="drift"}[15m]) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            The errors of {{ $labels.stream }} have changed.
            {{- range printf "max by (level) (driftband_interval_width{job=%q, stream=%q})" $labels.job $labels.stream | query | sortByLabel "level" }}
            Recent width is {{ .Value | printf "%.4g" }} at level {{ .Labels.level }}.{{ end }}
          runbook: docs/alerting.md#driftbanderrorsdrifted

      - alert: DriftbandGroupCoverageLow
        expr: last_over_time(stream:driftband_alarm:max{alarm="group"}[15m]) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          # The group's name is users' text, and stays out of a summary that Alertmanager may paste into markup.
          summary: >-
            A horizon, label value or series of {{ $labels.stream }} is under-covered; driftband status names it.
            {{- range printf "min by (level) (driftband_group_coverage_ratio{job=%q, stream=%q})" $labels.job $labels.stream | query | sortByLabel "level" }}
            The lowest exported group covers {{ .Value | humanizePercentage }} at level {{ .Labels.level }}.{{ end }}
          runbook: docs/alerting.md#driftbandgroupcoveragelow

      - alert: DriftbandOutcomesStale
        expr: last_over_time(stream:driftband_alarm:max{alarm="stale"}[15m]) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            Outcomes of {{ $labels.stream }} have stopped settling.
            {{- range printf "time() - max(driftband_last_settled_timestamp_seconds{job=%q, stream=%q})" $labels.job $labels.stream | query }}
            The last settled {{ .Value | humanizeDuration }} ago.{{ end }}
          runbook: docs/alerting.md#driftbandoutcomesstale

      - alert: DriftbandOutcomesUnmatched
        expr: |
          max by (job, stream) (driftband_unmatched_outcomes)
          and (
            # Nothing has ever matched, although there are predictions.
            max by (job, stream) (driftband_unmatched_outcomes) > 0
            and max by (job, stream) (driftband_predictions_total) > 0
            and max by (job, stream) (driftband_settled_total) == 0
            or
            # Or the day's growth is more than one in ten. The minimum leaves out those that were only early.
            max by (job, stream) (min_over_time(driftband_unmatched_outcomes[15m]))
            - min by (job, stream) (min_over_time(driftband_unmatched_outcomes[1d]))
            > 10 + 0.1 * (
              max by (job, stream) (driftband_settled_total)
              - min by (job, stream) (min_over_time(driftband_settled_total[1d]))
            )
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | printf "%.0f" }} outcomes of {{ $labels.stream }} match no prediction.'
          runbook: docs/alerting.md#driftbandoutcomesunmatched

      - alert: DriftbandIntervalsUnbounded
        # A young stream warms up by design, so it must first have settled twice what its level needs.
        expr: |
          max by (job, stream, level) (driftband_unbounded_ratio) > 0.5
          and (
            max by (job, stream, level) (1 - driftband_target_coverage_ratio)
            * on (job, stream) group_left max by (job, stream) (driftband_settled_total)
          ) > 4
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the recent intervals of {{ $labels.stream }} are unbounded at level
            {{ $labels.level }}, so its coverage says little.
          runbook: docs/alerting.md#driftbandintervalsunbounded

      - alert: DriftbandSourceFailing
        expr: max by (job, stream) (driftband_source_up) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pulls from the SQL source of {{ $labels.stream }} have failed for 15 minutes or more.
          runbook: docs/alerting.md#driftbandsourcefailing

  - name: driftband-service
    rules:
      - alert: DriftbandDown
        expr: max by (job) (up{job="driftband"}) == 0 or absent(up{job="driftband"})
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No replica of driftband has answered a scrape for 3 minutes or more.
          runbook: docs/alerting.md#driftbanddown

      - alert: DriftbandReplicaDown
        expr: up{job="driftband"} == 0 and on (job) max by (job) (up) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The replica {{ $labels.instance }} has not answered for 10 minutes or more, while others do.
          runbook: docs/alerting.md#driftbandreplicadown

      - alert: DriftbandLedgerDown
        expr: count by (job) (driftband_ledger_up == 0)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value }} of the replicas cannot read the ledger.'
          runbook: docs/alerting.md#driftbandledgerdown

      - alert: DriftbandWorkerStuck
        # The task `watch` runs every 15 seconds whatever the settings, and writes to the ledger.
        expr: |
          time() - max by (job) (driftband_task_last_success_timestamp_seconds{task="watch"}) > 120
          or 0 * max by (job) (driftband_ledger_up)
          unless max by (job) (driftband_task_last_success_timestamp_seconds{task="watch"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ if $value }}No worker has finished its round for {{ $value | humanizeDuration }}.
            {{- else }}No replica has a working worker.{{ end }}
          runbook: docs/alerting.md#driftbandworkerstuck

      - alert: DriftbandSettlingStuck
        # Outcomes wait and none has settled. That is normal for as long as `settle_every`, unless settling fails.
        expr: |
          max by (job, stream) (driftband_backlog_predictions) > 0
          unless max by (job, stream) (changes(driftband_settled_total[5m])) > 0
          unless (
            max by (job, stream) (driftband_backlog_predictions)
            and on (job) (
              time() - max by (job) (driftband_task_last_success_timestamp_seconds{task="settle"})
              < 300 + max by (job) (driftband_task_interval_seconds{task="settle"})
            )
            unless sum by (job, stream) (increase(driftband_task_errors_total{task="settle"}[1h])) > 0
          )
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value | printf "%.0f" }} predictions of {{ $labels.stream }} have their outcome but do not settle.'
          runbook: docs/alerting.md#driftbandsettlingstuck

      - alert: DriftbandNotificationsFailing
        expr: |
          max by (job, receiver) (driftband_outbox_notifications) > 0
          or max by (job, receiver) (driftband_outbox_notifications)
          and sum by (job, receiver) (increase(driftband_notification_failures_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The receiver {{ $labels.receiver }} is not taking notifications, and {{ $value | printf "%.0f" }} wait.
          runbook: docs/alerting.md#driftbandnotificationsfailing

      - alert: DriftbandReloadFailed
        expr: driftband_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} refused its settings file 5 minutes ago or more, and runs on the old settings.'
          runbook: docs/alerting.md#driftbandreloadfailed
