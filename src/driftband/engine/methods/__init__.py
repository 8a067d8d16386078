"""The methods, each in the module that bears its name and exports it as `METHOD`."""

import importlib

from driftband.engine.method import Method


def find(name: str) -> type[Method]:
    """Imported on demand, so that a stream loads only its own kernels."""
    method: type[Method] = importlib.import_module(f"{__name__}.{name}").METHOD
    return method
