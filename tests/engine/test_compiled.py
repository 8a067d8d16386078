import importlib
import pkgutil

import numba

from driftband import engine

ALLOCATING = {"array", "copy", "empty", "empty_like", "full", "full_like", "ones", "ones_like", "zeros", "zeros_like"}


def test_compiled_code_makes_no_array_that_could_be_freed_under_one_of_its_records():
    modules = [
        importlib.import_module(found.name) for found in pkgutil.walk_packages(engine.__path__, "driftband.engine.")
    ]
    functions = {
        value.py_func for module in modules for value in vars(module).values() if numba.extending.is_jitted(value)
    }
    assert len(functions) > 50
    assert [function.__name__ for function in functions if ALLOCATING & set(function.__code__.co_names)] == []
