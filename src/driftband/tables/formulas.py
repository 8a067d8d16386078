"""Keeps text in a CSV file from running as a formula when a spreadsheet opens it."""

import re

# Both patterns are also run by polars, so they keep to the syntax that its engine shares with Python's.
FORMULA = r"^(?:[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])"
NUMBER = r"^ *[+-](?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|inf) *$"


def defuse(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run. Signed numbers stay as they are.

    >>> defuse("=1+1"), defuse("-1.5"), defuse("-inf")
    ("'=1+1", '-1.5', '-inf')
    """
    return f"'{text}" if re.match(FORMULA, text) and not re.fullmatch(NUMBER, text) else text
