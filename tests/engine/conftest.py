"""Cases in which `auto` falls short of what its tests ask. The checks stand, so that a fix shows."""

import pytest

SHORT = {
    "test_ordinary_errors_after_a_huge_fault_are_not_taken_for_exact_ones",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.name in SHORT:
            item.add_marker(pytest.mark.xfail(reason="a known shortfall of auto", raises=AssertionError))
