"""Figures, tables and what was assumed in reading, as lines for a terminal."""

from collections.abc import Sequence

from driftband.tables.table import quote


def assumptions(order: Sequence[str], notes: Sequence[str], passed_through: Sequence[str]) -> list[str]:
    if passed_through:
        names = ", ".join(quote(name) if name.strip() else "one without a name" for name in passed_through)
        notes = [*notes, f"Columns that are not ours and were not used: {names}."]
    return section("Order of events", order) + section("Reading", notes)


def section(title: str, entries: Sequence[str]) -> list[str]:
    return ["", title, *(f"  {printable(entry)}" for entry in entries)] if entries else []


def align(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table, with its columns set to the right."""
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return ["".join(map(str.rjust, row, widths)) for row in rows]


def figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, ",.0f" if form == ".4g" and 1e3 <= abs(value) < 1e12 else form)


def printable(text: str) -> str:
    """Text that may hold a user's labels, with what a terminal would act on escaped."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
