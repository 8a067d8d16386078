"""Prediction intervals that stay calibrated under drift."""

from importlib import import_module
from typing import TYPE_CHECKING

from driftband.errors import ConflictError, DriftbandError, InputError, LimitError, SettingsError

if TYPE_CHECKING:
    from driftband.client import Client
    from driftband.connection import ServiceError
    from driftband.frame_backtest import Backtest, backtest
    from driftband.monitor import Monitor
    from driftband.summary import Summary

__all__ = [
    "Backtest",
    "Client",
    "ConflictError",
    "DriftbandError",
    "InputError",
    "LimitError",
    "Monitor",
    "ServiceError",
    "SettingsError",
    "Summary",
    "backtest",
]

# Loaded on first use, because numba and polars each take longer to import than most programs can spare.
_MODULES = {
    "Backtest": "frame_backtest",
    "Client": "client",
    "Monitor": "monitor",
    "ServiceError": "connection",
    "Summary": "summary",
    "backtest": "frame_backtest",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
