"""How the engine's loops are compiled.

They run without numba's memory manager, so they cannot allocate: Python passes in every array. There is no fast-math,
because its results would vary with the processor.

This module uses numba's private classes, which is why `pyproject.toml` caps numba's version. With its public
options alone, compiling took twice as long, loading five times as long, and the loops ran about a tenth slower.
"""

import contextlib
import functools
import gc
import hashlib
import inspect
import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

import numba
from numba.core import codegen, compiler, event, registry
from numba.core.types.functions import BaseFunction
from numba.core.types.misc import VarArg, unliteral
from numba.core.typing import templates
from numba.cpython.builtins import do_minmax
from numba.extending import lower_builtin, type_callable

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_UNUSED_PASSES = {
    *("WithLifting", "InlineClosureLikes", "MakeFunctionToJitFunction", "InlineInlinables", "InlineOverloads"),
    *("RewriteSemanticConstants", "DeadBranchPrune", "FindLiterallyCalls", "LiteralUnroll"),
    "NopythonRewrites",  # Of array expressions.
    "IRLegalization",  # It marks where each variable is freed, and nothing here is allocated.
}
_INNER: set[Callable[..., Any]] = set()


def kernel(function: FunctionT) -> FunctionT:
    """Compile a function that Python calls, and keep the machine code on disk where that is possible."""
    compiled: Any = numba.jit(nogil=True, pipeline_class=_Pipeline, **_OPTIONS)(function)
    compiled.compile = _collector_paused()(compiled.compile)
    with contextlib.suppress(RuntimeError):  # Neither the package nor the home folder is writable.
        compiled.enable_caching()
        # numba checks only the kernel's own file, and would run stale copies of functions from the others.
        # Its version is checked before the rest of the index is unpickled, which fails if a class has been renamed.
        compiled._cache._cache_file._version += _fingerprint(function)
        compiled._cache._cache_file._source_stamp = None  # It may be the file's time, which a container image rounds.
        compiled._cache.load_overload = functools.partial(_load, compiled._cache)
    return cast(FunctionT, compiled)


def jit(function: FunctionT) -> FunctionT:
    """Let kernels call a function, with positional arguments. Called from Python, it stays plain Python.

    `numba.njit` would optimise it and make machine code for it, then do both again in each of its callers, and all of
    that once more for each constant argument. Here it is only translated, and is optimised as part of the kernel.
    """
    translate = functools.cache(functools.partial(_translate, function))

    def typer(*arguments: Any) -> Any:
        return translate(tuple(map(unliteral, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = translate(signature.args)
        context.add_linking_libs([result.library, *result.library._linking_libraries])
        return context.call_internal(builder, result.fndesc, signature, arguments)

    cast(Any, typer).pysig = inspect.signature(function)
    type_callable(function)(lambda context: typer)
    lower_builtin(function, VarArg(numba.types.Any))(call)
    _INNER.add(function)
    return function


def unchecked(compiled: FunctionT, *arguments: Any) -> FunctionT:
    """The kernel for arguments of exactly these types, without the check of types that takes 2 µs of each call."""
    return cast(FunctionT, cast(Any, compiled).compile(tuple(map(numba.typeof, arguments))))


@contextlib.contextmanager
def on_compile(started: Callable[[], object]) -> Iterator[None]:
    """Call `started` whenever numba begins to compile, which it does only for a kernel that is not on disk."""
    handlers = {"on_start": lambda self, _: started(), "on_end": lambda self, _: None}
    with event.install_listener("numba:compile", type("Listener", (event.Listener,), handlers)()):
        yield


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes millions of objects that stay in use, and scanning them would take a tenth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _load(cache: Any, signature: Any, context: Any) -> Any:
    """Read a kernel from disk without first loading numba's compiler and scipy, which take a third of a second."""
    with cache._guard_against_spurious_io_errors():
        return cache._load_overload(signature, context)


_Compiler: Any = compiler.CompilerBase
_Function: Any = BaseFunction
_Record: Any = numba.types.Record


class _Pipeline(_Compiler):  # type: ignore[misc]
    """numba's compiler, without the passes for features that kernels do not use."""

    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [entry for entry in manager.passes if entry[0].__name__ not in _UNUSED_PASSES]
        manager.finalize()
        return [manager]

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """numba would find the type of `a + b` afresh at every place, and spell out each record at every pass.

        The caller holds numba's compiler lock, so no other thread compiles with these patches.
        """
        outer = _Function.get_call_type, _Record.__repr__
        _Function.get_call_type, _Record.__repr__ = _call_type, _record_name
        try:
            return super().compile_extra(function)
        finally:
            _Function.get_call_type, _Record.__repr__ = outer


def _record_name(record: Any) -> str:
    return str(record.name)


def _call_type(function: Any, context: Any, arguments: Any, keywords: Any) -> Any:
    if keywords:
        return _find_call_type(function, context, arguments, keywords)
    return _known_call_type(function, context, tuple(arguments))


_find_call_type = _Function.get_call_type
_known_call_type = functools.cache(functools.partial(_find_call_type, kws={}))


_Library: Any = codegen.JITCodeLibrary


class _Unoptimised(_Library):  # type: ignore[misc]
    """A function's LLVM code as translated. What it calls is linked into the kernel, and not into it."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._linking_libraries: list[Any] = list(dict.fromkeys(self._linking_libraries))
        self._finalized = True


def _inline(choose: Callable[..., Any], comparison: Callable[..., Any]) -> Callable[..., Any]:
    """A stand-in for `min` or `max` of numbers, which numba would compile as a function for each mix of types."""

    def stand_in(*values: Any) -> Any:
        return choose(*values)

    def generic(self: Any, arguments: Any, _: Any) -> Any:
        kinds = list(map(unliteral, arguments))
        return self.context.unify_types(*kinds)(*kinds)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return do_minmax(context, builder, signature.args, values, comparison)

    template = type(choose.__name__, (templates.AbstractTemplate,), {"key": stand_in, "generic": generic})
    templates.infer_global(stand_in, numba.types.Function(template))
    lower_builtin(stand_in, VarArg(numba.types.Any))(generate)
    return stand_in


_INLINE = {"min": _inline(min, operator.lt), "max": _inline(max, operator.gt)}


def _translate(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    target, flags = registry.cpu_target, compiler.Flags()
    target.options.parse_as_flags(flags, _OPTIONS | {"no_cpython_wrapper": True})
    flags.no_compile = True
    flags.forceinline = any(type(kind) is numba.types.Array for kind in arguments)  # Each is passed as seven values.
    library = _Unoptimised(target.target_context.codegen(), function.__qualname__)
    inlined = FunctionType(function.__code__, function.__globals__ | _INLINE, closure=function.__closure__)
    return compiler.compile_extra(
        target.typing_context, target.target_context, inlined, arguments, None, flags, {}, library, _Pipeline
    )


def _fingerprint(function: Callable[..., Any]) -> str:
    """A hash of this module, the function's, and every module whose compiled functions it can reach."""
    sources: dict[str, bytes] = {}
    waiting = [inspect.getmodule(function), inspect.getmodule(kernel)]
    while waiting:
        module = waiting.pop()
        if module and module.__file__ and module.__name__ not in sources:
            sources[module.__name__] = Path(module.__file__).read_bytes()
            for value in vars(module).values():
                if numba.extending.is_jitted(value):
                    waiting.append(inspect.getmodule(value.py_func))
                elif inspect.isfunction(value) and value in _INNER:
                    waiting.append(inspect.getmodule(value))
                elif isinstance(value, ModuleType) and value.__name__.startswith("driftband."):
                    waiting.append(value)
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()
