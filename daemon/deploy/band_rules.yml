# Optional: for streams with `export_bands`, or a source with `predictions`. The window suits a step of about a minute.
groups:
  - name: driftband-bands
    rules:
      # Every replica exports the same gauges.
      - record: driftband:outside_band
        expr: max without (instance, pod, node) (driftband_outside_band)
      - alert: DriftbandOutsideBand
        # A 90% band misses one step in ten by design, so only a run of misses says anything.
        expr: avg_over_time(driftband:outside_band[10m]) > 0.6 and driftband:outside_band offset 10m and driftband:outside_band
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A series of {{ $labels.stream }} was outside its {{ $labels.level }} band for {{ $value | humanizePercentage }} of the last 10 minutes.
