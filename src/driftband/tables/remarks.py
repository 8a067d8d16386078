"""What was assumed about a table, as lines for a terminal."""

from collections.abc import Sequence

from driftband.tables.table import quote


def assumptions(order: Sequence[str], notes: Sequence[str], passed_through: Sequence[str]) -> list[str]:
    if passed_through:
        names = ", ".join(quote(name) if name.strip() else "one without a name" for name in passed_through)
        notes = [*notes, f"Columns that are not ours and were not used: {names}."]
    return section("Order of events", order) + section("Reading", notes)


def section(title: str, entries: Sequence[str]) -> list[str]:
    return ["", title, *(f"  {_printable(entry)}" for entry in entries)] if entries else []


def _printable(text: str) -> str:
    """Text that may hold a user's labels, with what a terminal would act on escaped."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
