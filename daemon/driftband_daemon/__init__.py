"""The driftband service: ledger, worker, API, metrics, alerts, page and command line."""
