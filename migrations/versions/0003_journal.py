"""Bring a ledger of 0.2.0 up to date."""

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    pass
