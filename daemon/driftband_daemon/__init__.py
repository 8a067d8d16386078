"""The driftband service: ledger, worker, API, metrics, alerts, page and command line."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
_IN_CHECKOUT = _PACKAGE.parent.name == "daemon"
_ROOT = _PACKAGE.parents[1] if _IN_CHECKOUT else _PACKAGE

# Files of the repository that the installed package carries too.
RULES_FILE = (_PACKAGE.parent if _IN_CHECKOUT else _PACKAGE) / "deploy" / "rules.yml"
RUNBOOK_FILE = _ROOT / "docs" / "alerting.md"
MIGRATIONS_FOLDER = _ROOT / "migrations"
