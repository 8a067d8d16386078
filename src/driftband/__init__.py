"""Prediction intervals that stay calibrated under drift."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from driftband.model.errors import ConflictError, DriftbandError, InputError, LimitError, SettingsError
from driftband.model.exceedance import exceedance

if TYPE_CHECKING:
    from driftband.analysis.summary import Summary
    from driftband.backtesting import Backtest, backtest
    from driftband.client.asynchronous import AsyncClient
    from driftband.client.connect import connect
    from driftband.client.connection import ServiceError
    from driftband.client.sync import Client
    from driftband.monitor import Monitor
    from driftband.tables.frames import to_hubverse

__version__ = "0.3.0"
__all__ = [
    "AsyncClient",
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
    "connect",
    "exceedance",
    "to_hubverse",
]

# Loaded on first use, because numba and polars each take longer to import than most programs can spare.
_MODULES = {
    "AsyncClient": "client.asynchronous",
    "Backtest": "backtesting",
    "Client": "client.sync",
    "Monitor": "monitor",
    "ServiceError": "client.connection",
    "Summary": "analysis.summary",
    "backtest": "backtesting",
    "connect": "client.connect",
    "to_hubverse": "tables.frames",
}


def _is_installed(name: str) -> bool:
    return _MODULES[name].startswith("client.") or find_spec(f"{__name__}.engine") is not None


def __dir__() -> list[str]:
    return sorted({*globals(), *filter(_is_installed, _MODULES)})


if not TYPE_CHECKING:  # Seeing a module `__getattr__`, a type checker would accept any misspelt name.

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if not _is_installed(name):
            raise ImportError(f"{name} needs the whole package, `driftband`; `driftband-client` has only the clients")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
