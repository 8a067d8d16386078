# Alerting rules for driftband, scraped as the job `driftband`. docs/alerting.md has a runbook section for each.
# Every replica exports the same figures from the ledger, so each rule takes them once. It drops only the labels in which
# replicas differ: instance, pod and node. If yours differ in another, add it to each of those lists.
groups:
  - name: driftband-streams
    rules:
      - record: stream:driftband_alarm:max
        expr: max without (instance, pod, node) (driftband_alarm)
      - record: stream:driftband_alarm_severity:max
        expr: max without (instance, pod, node) (driftband_alarm_severity)
      - record: subject:driftband_alert:max
        expr: max without (instance, pod, node) (driftband_alert)
      - record: subject:driftband_alert_start:max
        expr: max without (instance, pod, node) (driftband_alert_start_timestamp_seconds)

      # The alarms have already weighed their evidence, so their alerts have no `for`.
      - record: subject:driftband_alert:active
        expr: |
          # Through last_over_time, so that a restart of the service does not look like a recovery.
          last_over_time(subject:driftband_alert:max[15m]) == 1
          # For a minute after it is first seen, even if it began and ended between two scrapes.
          or (
            subject:driftband_alert_start:max > bool 0
            unless subject:driftband_alert_start:max == last_over_time(subject:driftband_alert_start:max[15m] offset 1m)
          )
          # While the service is older than these rules, and exports only its alarms.
          or (
            last_over_time(stream:driftband_alarm:max[15m]) == 1
            unless ignoring (subject) last_over_time(subject:driftband_alert:max[15m])
          )

      # Its value is the severity that the stream's settings give it: 1 for a warning, 2 for critical, and -1 if the
      # service is older than these rules. An alarm that is off has 0, and is left out.
      - record: subject:driftband_alert:severity
        expr: |
          (
            subject:driftband_alert:active * ignoring (subject) group_left last_over_time(stream:driftband_alarm_severity:max[15m])
            or -subject:driftband_alert:active
          ) != 0

      # In a summary, $own selects the alert's own evidence. Its subject is users' text, and Alertmanager may paste a
      # summary into markup, so some characters are replaced.
      - alert: DriftbandCoverageLow
        expr: subject:driftband_alert:severity{alarm="coverage"}
        labels:
          severity: '{{ if eq $value 1.0 }}warning{{ else }}critical{{ end }}'
        annotations:
          summary: >-
            The intervals of {{ $labels.stream }} have missed more often than their level allows
            {{- with $labels.subject }} for {{ . | reReplaceAll "[<>@\\[\\]]" "_" }}{{ end }}.
            {{- $own := "" }}{{ range $name, $value := $labels }}{{ if ne $name "__name__" }}
            {{- $own = printf "%s%s=%q," $own $name $value }}{{ end }}{{ end }}
            {{- range printf "max(driftband_alert_coverage_ratio{%s})" $own | query }}
            When it fired, coverage was {{ .Value | humanizePercentage }}{{ end }}
            {{- range printf "max(driftband_alert_outcomes{%s})" $own | query }}
            over {{ .Value | printf "%.0f" }} outcomes.{{ end }}
            {{- range printf "max(driftband_alert_began_timestamp_seconds{%s})" $own | query }}
            It began at about {{ (.Value | toTime).Format "2006-01-02 15:04" }} UTC.{{ end }}
          runbook: http://127.0.0.1:8790/runbook#driftbandcoveragelow
          runbook_url: http://127.0.0.1:8790/runbook#driftbandcoveragelow

      - alert: DriftbandErrorsDrifted
        expr: subject:driftband_alert:severity{alarm="drift"}
        labels:
          severity: '{{ if eq $value 2.0 }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: >-
            The errors of {{ $labels.stream }} have changed
            {{- with $labels.subject }} for {{ . | reReplaceAll "[<>@\\[\\]]" "_" }}{{ end }}.
            {{- $own := "" }}{{ range $name, $value := $labels }}{{ if ne $name "__name__" }}
            {{- $own = printf "%s%s=%q," $own $name $value }}{{ end }}{{ end }}
            {{- range printf "max(driftband_alert_error_size_ratio{%s})" $own | query }}
            When it fired, they were {{ .Value | printf "%.3g" }} times their usual size.{{ end }}
            {{- range printf "max(driftband_alert_error_bias_ratio{%s})" $own | query }}
            Their bias was {{ .Value | printf "%+.1f" }} usual errors.{{ end }}
            {{- range printf "max(driftband_alert_began_timestamp_seconds{%s})" $own | query }}
            It began at about {{ (.Value | toTime).Format "2006-01-02 15:04" }} UTC.{{ end }}
          runbook: http://127.0.0.1:8790/runbook#driftbanderrorsdrifted
          runbook_url: http://127.0.0.1:8790/runbook#driftbanderrorsdrifted

      - alert: DriftbandGroupCoverageLow
        expr: subject:driftband_alert:severity{alarm="group"}
        labels:
          severity: '{{ if eq $value 2.0 }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: >-
            Coverage of {{ $labels.stream }} has fallen
            {{- with $labels.subject }} for {{ . | reReplaceAll "[<>@\\[\\]]" "_" }}{{ end }}.
            {{- $own := "" }}{{ range $name, $value := $labels }}{{ if ne $name "__name__" }}
            {{- $own = printf "%s%s=%q," $own $name $value }}{{ end }}{{ end }}
            {{- range printf "max(driftband_alert_coverage_ratio{%s})" $own | query }}
            When it fired, coverage was {{ .Value | humanizePercentage }}{{ end }}
            {{- range printf "max(driftband_alert_outcomes{%s})" $own | query }}
            over {{ .Value | printf "%.0f" }} outcomes.{{ end }}
            {{- range printf "max(driftband_alert_began_timestamp_seconds{%s})" $own | query }}
            It began at about {{ (.Value | toTime).Format "2006-01-02 15:04" }} UTC.{{ end }}
          runbook: http://127.0.0.1:8790/runbook#driftbandgroupcoveragelow
          runbook_url: http://127.0.0.1:8790/runbook#driftbandgroupcoveragelow

      - alert: DriftbandOutcomesOverdue
        expr: subject:driftband_alert:severity{alarm="overdue"}
        labels:
          severity: '{{ if eq $value 2.0 }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: >-
            Outcomes of {{ $labels.stream }} are overdue
            {{- with $labels.subject }} for {{ . | reReplaceAll "[<>@\\[\\]]" "_" }}{{ end }}.
            {{- $own := "" }}{{ range $name, $value := $labels }}{{ if ne $name "__name__" }}
            {{- $own = printf "%s%s=%q," $own $name $value }}{{ end }}{{ end }}
            {{- range printf "max(driftband_alert_overdue_ratio{%s})" $own | query }}
            When it fired, {{ .Value | humanizePercentage }} of the latest predictions had none.{{ end }}
            {{- range printf "max(driftband_alert_began_timestamp_seconds{%s})" $own | query }}
            It began at about {{ (.Value | toTime).Format "2006-01-02 15:04" }} UTC.{{ end }}
          runbook: http://127.0.0.1:8790/runbook#driftbandoutcomesoverdue
          runbook_url: http://127.0.0.1:8790/runbook#driftbandoutcomesoverdue

      - alert: DriftbandPredictionsStopped
        expr: subject:driftband_alert:severity{alarm="idle"}
        labels:
          severity: '{{ if eq $value 2.0 }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: Predictions for {{ $labels.stream }} have stopped coming.
          runbook: http://127.0.0.1:8790/runbook#driftbandpredictionsstopped
          runbook_url: http://127.0.0.1:8790/runbook#driftbandpredictionsstopped

      - alert: DriftbandOutcomesStale
        expr: subject:driftband_alert:severity{alarm="stale"}
        labels:
          severity: '{{ if eq $value 2.0 }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: >-
            Outcomes of {{ $labels.stream }} have stopped settling.
            {{- $own := "" }}{{ range $name, $value := $labels }}{{ if not (match "^(__name__|alarm|subject)$" $name) }}
            {{- $own = printf "%s%s=%q," $own $name $value }}{{ end }}{{ end }}
            {{- range printf "time() - max(driftband_last_settled_timestamp_seconds{%s})" $own | query }}
            The last settled {{ .Value | humanizeDuration }} ago.{{ end }}
          runbook: http://127.0.0.1:8790/runbook#driftbandoutcomesstale
          runbook_url: http://127.0.0.1:8790/runbook#driftbandoutcomesstale

      - alert: DriftbandOutcomesUnmatched
        expr: |
          max without (instance, pod, node) (driftband_unmatched_outcomes)
          and (
            # Nothing has ever matched, although there are predictions.
            max without (instance, pod, node) (driftband_unmatched_outcomes) > 0
            and max without (instance, pod, node) (driftband_predictions_total) > 0
            and max without (instance, pod, node, model) (driftband_settled_total) == 0
            or
            # Or the day's growth is more than one in ten. The minimum leaves out those that were only early.
            max without (instance, pod, node) (min_over_time(driftband_unmatched_outcomes[15m]))
            - min without (instance, pod, node) (min_over_time(driftband_unmatched_outcomes[1d]))
            > 10 + 0.1 * sum without (model) (
              max without (instance, pod, node) (driftband_settled_total)
              - min without (instance, pod, node) (min_over_time(driftband_settled_total[1d]))
            )
          )
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | printf "%.0f" }} outcomes of {{ $labels.stream }} match no prediction.'
          runbook: http://127.0.0.1:8790/runbook#driftbandoutcomesunmatched
          runbook_url: http://127.0.0.1:8790/runbook#driftbandoutcomesunmatched

      - alert: DriftbandIntervalsUnbounded
        # A young stream warms up by design, so it must first have settled twice what its level needs.
        expr: |
          max without (instance, pod, node) (driftband_unbounded_ratio) > 0.5
          and (
            max without (instance, pod, node) (1 - driftband_target_coverage_ratio)
            * max without (instance, pod, node) (driftband_judged_total)
          ) > 4
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the recent intervals of {{ $labels.stream }} are unbounded at level
            {{ $labels.level }}, so its coverage says little.
          runbook: http://127.0.0.1:8790/runbook#driftbandintervalsunbounded
          runbook_url: http://127.0.0.1:8790/runbook#driftbandintervalsunbounded

      - alert: DriftbandRepliesDegraded
        expr: max without (instance, pod, node) (driftband_served_ratio) > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            For {{ $value | humanizePercentage }} of the recent predictions of {{ $labels.stream }}, the app used its
            fallback, and never saw the interval that is judged.
          runbook: http://127.0.0.1:8790/runbook#driftbandrepliesdegraded
          runbook_url: http://127.0.0.1:8790/runbook#driftbandrepliesdegraded

      - alert: DriftbandSourceFailing
        expr: max without (instance, pod, node) (driftband_source_up) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pulls from the source of {{ $labels.stream }} have failed for 15 minutes or more.
          runbook: http://127.0.0.1:8790/runbook#driftbandsourcefailing
          runbook_url: http://127.0.0.1:8790/runbook#driftbandsourcefailing

  - name: driftband-service
    rules:
      - alert: DriftbandDown
        expr: max without (instance, pod, node) (up{job="driftband"}) == 0 or absent(up{job="driftband"})
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No replica of driftband has answered a scrape for 3 minutes or more.
          runbook: http://127.0.0.1:8790/runbook#driftbanddown
          runbook_url: http://127.0.0.1:8790/runbook#driftbanddown

      - alert: DriftbandReplicaDown
        expr: up{job="driftband"} == 0 and ignoring (instance, pod, node) max without (instance, pod, node) (up{job="driftband"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The replica {{ $labels.instance }} has not answered for 10 minutes or more, while others do.
          runbook: http://127.0.0.1:8790/runbook#driftbandreplicadown
          runbook_url: http://127.0.0.1:8790/runbook#driftbandreplicadown

      - alert: DriftbandLedgerDown
        expr: count without (instance, pod, node) (driftband_ledger_up == 0)
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value }} of the replicas cannot read the ledger.'
          runbook: http://127.0.0.1:8790/runbook#driftbandledgerdown
          runbook_url: http://127.0.0.1:8790/runbook#driftbandledgerdown

      - alert: DriftbandWorkerStuck
        # The task `watch` runs every 15 seconds whatever the settings, and writes to the ledger.
        expr: |
          time() - max without (instance, pod, node, task) (driftband_task_last_success_timestamp_seconds{task="watch"}) > 120
          or 0 * max without (instance, pod, node) (driftband_ledger_up)
          unless max without (instance, pod, node, task) (driftband_task_last_success_timestamp_seconds{task="watch"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ if $value }}No worker has finished its round for {{ $value | humanizeDuration }}.
            {{- else }}No replica has a working worker.{{ end }}
          runbook: http://127.0.0.1:8790/runbook#driftbandworkerstuck
          runbook_url: http://127.0.0.1:8790/runbook#driftbandworkerstuck

      - alert: DriftbandSettlingStuck
        # Outcomes wait and none has settled. That is normal for as long as `settle_every`, unless settling fails.
        expr: |
          max without (instance, pod, node) (driftband_backlog_predictions) > 0
          unless max without (instance, pod, node, model) (changes(driftband_settled_total[5m])) > 0
          unless (
            max without (instance, pod, node) (
              driftband_backlog_predictions and on (job, instance) (
                time() - driftband_task_last_success_timestamp_seconds{task="settle"}
                < 300 + driftband_task_interval_seconds{task="settle"}
              )
            )
            unless max without (instance, pod, node) (
              driftband_backlog_predictions
              and on (job, instance, stream) increase(driftband_task_errors_total{task="settle"}[1h]) > 0
            )
          )
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: '{{ $value | printf "%.0f" }} predictions of {{ $labels.stream }} have their outcome but do not settle.'
          runbook: http://127.0.0.1:8790/runbook#driftbandsettlingstuck
          runbook_url: http://127.0.0.1:8790/runbook#driftbandsettlingstuck

      - alert: DriftbandNotificationsFailing
        expr: |
          max without (instance, pod, node) (driftband_outbox_notifications) > 0
          or max without (instance, pod, node) (driftband_outbox_notifications)
          and sum without (instance, pod, node) (increase(driftband_notification_failures_total[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The receiver {{ $labels.receiver }} is not taking notifications, and {{ $value | printf "%.0f" }} wait.
          runbook: http://127.0.0.1:8790/runbook#driftbandnotificationsfailing
          runbook_url: http://127.0.0.1:8790/runbook#driftbandnotificationsfailing

      - alert: DriftbandNotificationsRefused
        expr: sum without (instance, pod, node) (increase(driftband_notifications_refused_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: The receiver {{ $labels.receiver }} has refused a notification for good within the last hour.
          runbook: http://127.0.0.1:8790/runbook#driftbandnotificationsrefused
          runbook_url: http://127.0.0.1:8790/runbook#driftbandnotificationsrefused

      - alert: DriftbandSettingsDisagree
        # Long enough for a rolling update to end.
        expr: driftband_settings_disagree == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The settings file of {{ $labels.instance }} is not the one that the ledger follows.
          runbook: http://127.0.0.1:8790/runbook#driftbandsettingsdisagree
          runbook_url: http://127.0.0.1:8790/runbook#driftbandsettingsdisagree

      - alert: DriftbandReloadFailed
        expr: driftband_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} refused its settings file 5 minutes ago or more, and runs on the old settings.'
          runbook: http://127.0.0.1:8790/runbook#driftbandreloadfailed
          runbook_url: http://127.0.0.1:8790/runbook#driftbandreloadfailed
