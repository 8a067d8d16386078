"""Commands that read a file of predictions."""


def backtest() -> None:
    """Replay a file without a database and print a summary."""
