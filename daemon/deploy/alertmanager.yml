route:
  receiver: team
  group_by: [alertname, stream]

receivers:
  # Alerts show on Alertmanager's own page, and go nowhere else until you give this receiver a way to reach you:
  #   webhook_configs:
  #     - url: https://hooks.example.com/driftband
  - name: team

inhibit_rules:
  # The cause, and not each of its effects.
  - source_matchers: ['alertname =~ "DriftbandDown|DriftbandLedgerDown|DriftbandWorkerStuck"']
    target_matchers: ['alertname =~ "DriftbandSettlingStuck|DriftbandOutcomesStale|DriftbandNotificationsFailing"']
    equal: [job]
  - source_matchers: ['alertname = "DriftbandCoverageLow"']
    target_matchers: ['alertname =~ "DriftbandErrorsDrifted|DriftbandGroupCoverageLow"']
    equal: [job, stream]
