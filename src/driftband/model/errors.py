"""Errors whose message is written for the user: shown as they are, never as a traceback."""

from collections.abc import Sequence


class DriftbandError(Exception):
    """Something the user can put right. The message names the cause."""


class SettingsError(DriftbandError, ValueError):
    """A setting is unknown or has a bad value."""


class InputError(DriftbandError, ValueError):
    """A prediction or an outcome cannot be taken. `row` counts from 0 within the batch.

    Where several rows fail the same check, `rows` lists them all, and `row` is the first. `problem` may then be given
    as a list, with each row's own details.
    """

    def __init__(
        self,
        problem: str | Sequence[str],
        *,
        field: str | None = None,
        row: int | None = None,
        rows: Sequence[int] = (),
    ) -> None:
        self.problem, self._each = (problem, ()) if isinstance(problem, str) else (problem[0], problem)
        self.field, self.rows = field, rows if row is None else [row]
        super().__init__(self.problem)

    def problems(self) -> Sequence[str]:
        """That of each of `rows`."""
        return self._each or [self.problem] * len(self.rows)

    @property
    def row(self) -> int | None:
        return self.rows[0] if self.rows else None

    def __str__(self) -> str:
        place = [f"row {self.row}"] if self.row is not None else []
        place += [f"field `{self.field}`"] if self.field else []
        return f"{', '.join(place)}: {self.problem}" if place else self.problem


class ConflictError(InputError):
    """The key is taken by different content."""


class BehindCutError(ConflictError):
    """The row is from the time whose rows `retain` has deleted."""


class LimitError(InputError):
    """The input is past one of the limits in `driftband.model.limits`."""


def plural(count: int, noun: str) -> str:
    """For a message: "1 row", "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
