"""How the engine's loops are compiled.

They allocate nothing, and get every array from Python: numba frees an array of its own making after its last mention,
even while a record taken from it is still in use.
"""

import contextlib
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def jit(function: FunctionT) -> FunctionT:
    """Compile a function that kernels call. No fast-math: its results would vary with the processor."""
    return cast(FunctionT, numba.njit(error_model="numpy", nogil=True)(function))


def kernel(function: FunctionT) -> FunctionT:
    """Compile a function that Python calls, and keep the machine code on disk where that is possible."""
    compiled: Any = jit(function)
    with contextlib.suppress(RuntimeError):  # Neither the package nor the home folder is writable.
        compiled.enable_caching()
        # numba checks only the kernel's own file, and would run stale copies of functions from the others.
        compiled._cache._cache_file._source_stamp = _fingerprint(function)
    return cast(FunctionT, compiled)


def _fingerprint(function: Callable[..., Any]) -> str:
    """A hash of the function's module and of every module whose compiled functions it can reach."""
    sources: dict[str, bytes] = {}
    waiting = [inspect.getmodule(function)]
    while waiting:
        module = waiting.pop()
        if module and module.__file__ and module.__name__ not in sources:
            sources[module.__name__] = Path(module.__file__).read_bytes()
            for value in vars(module).values():
                if numba.extending.is_jitted(value):
                    waiting.append(inspect.getmodule(value.py_func))
                elif isinstance(value, ModuleType) and value.__name__.startswith("driftband."):
                    waiting.append(value)
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()
