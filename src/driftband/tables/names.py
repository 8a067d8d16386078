"""Columns' names, compared as people mean them."""

import difflib
import re
from collections.abc import Sequence

from driftband.model.errors import InputError
from driftband.tables.table import quote

_NAMELESS = re.compile(r"|index|(?:index_)?level_[0-9]+|unnamed_[0-9]+|column_[0-9]+")


def plain(name: str) -> str:
    """A header without regard to case or spacing: `Issued At` and `issuedAt` are `issued_at`."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_nameless(name: str) -> bool:
    """Whether it is what a program calls a saved index."""
    return bool(_NAMELESS.fullmatch(plain(name)))


def alike(wanted: str, names: Sequence[str]) -> list[str]:
    key = plain(wanted).replace("_", "")  # Capitals throughout hide where words end.
    return [name for name in names if name == wanted] or [name for name in names if plain(name).replace("_", "") == key]


def find(wanted: str, names: Sequence[str]) -> str:
    if len(found := alike(wanted, names)) != 1:
        raise InputError(f"there is no column {quote(wanted)}; {nearest(wanted, names)}")
    return found[0]


def nearest(wanted: str, names: Sequence[str]) -> str:
    return f"the nearest is {quote((difflib.get_close_matches(wanted, names, n=1, cutoff=0) or [''])[0])}"


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quote, names[:20])) + (", ..." if len(names) > 20 else "")
