route:
  receiver: team
  group_by: [alertname, cluster, namespace, env, environment, stream]

receivers:
  # Alerts show on Alertmanager's own page, and go nowhere else until you give this receiver a way to reach you:
  #   webhook_configs:
  #     - url: https://hooks.example.com/driftband
  - name: team

inhibit_rules:
  # The cause, and not each of its effects.
  # Under `equal`, list every label by which you tell deployments apart. One that neither alert has counts as equal.
  - source_matchers: ['alertname =~ "DriftbandDown|DriftbandLedgerDown|DriftbandWorkerStuck"']
    target_matchers: ['alertname =~ "DriftbandSettlingStuck|DriftbandOutcomesStale|DriftbandPredictionsStopped|DriftbandNotificationsFailing"']
    equal: [job, cluster, namespace, env, environment]
  # One incident sends one page: errors that change also make the intervals miss.
  - source_matchers: ['alertname = "DriftbandCoverageLow"']
    target_matchers: ['alertname = "DriftbandErrorsDrifted"']
    equal: [job, cluster, namespace, env, environment, stream]
