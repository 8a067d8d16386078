"""Runs a source's two queries, into frames of text."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import msgspec
import polars as pl
from sqlalchemy import text

from driftband.model.settings import SourceSettings, seconds
from driftband.tables.cells import as_text
from driftband.tables.column_mapping import field_of
from driftband.tables.table import plain
from driftband_daemon.sources.source import InterruptedPullError, SourceError
from driftband_daemon.sources.sql.connections import Opened, connect, describe, read_url
from driftband_daemon.sources.sql.rows import UPDATED_AT
from driftband_daemon.sources.sql.spill import Result

FETCH_ROWS = 20_000
# A parameter, or else a colon that is none: in quotes, in a comment, in a cast.
_COLONS = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|((?<![:\w\\]):[A-Za-z_]\w*)|\\?:""", re.DOTALL)


class Fetch:
    """Fills `results` with the columns that are ours. A `sample` has only the first rows."""

    def __init__(
        self, source: SourceSettings, zone: str, since: Mapping[str, int], results: Mapping[str, Result], sample: bool
    ) -> None:
        self.doing = "connecting"
        self._source, self._zone, self._since, self._results, self._sample = source, zone, since, results, sample
        self._opened: Opened | None = None
        self._aborted = False

    def run(self) -> None:
        url = read_url(self._source)
        try:
            self._opened = opened = connect(url, self._zone, seconds(self._source.timeout))
            with closing(opened):
                opened.begin()
                for query, since in self._since.items():
                    self._read(opened, query, since)
        except Exception as error:
            raise SourceError(f"{self.doing} failed: {describe(error, url)}") from None

    def abort(self) -> None:
        """From another thread."""
        self._aborted = True
        if self._opened:
            self._opened.abort()

    def _read(self, opened: Opened, query: str, since: int) -> None:
        self._check_wanted()
        self.doing, kept = f"the `{query}` query", self._results[query]
        statement = text(_escape(getattr(self._source, query)))
        streaming = opened.connection.execution_options(stream_results=True)
        with streaming.execute(statement, {"since": opened.bound(since)}) as result:
            places, codes = _ours(list(result.keys())), [column[1] for column in result.cursor.description]
            kept.empty = pl.DataFrame(schema=dict.fromkeys(places, pl.String))
            for rows in result.partitions(FETCH_ROWS):
                self._check_wanted()
                columns = list(zip(*rows, strict=True))
                values = {name: opened.values(columns[place], codes[place]) for name, place in places.items()}
                kept.append(pl.DataFrame({name: _texts(column) for name, column in values.items()}))
                if self._sample:
                    break

    def _check_wanted(self) -> None:
        if self._aborted:
            raise InterruptedPullError


def uses_since(query: str) -> bool:
    return ":since" in _COLONS.findall(query)


def _escape(query: str) -> str:
    """SQLAlchemy would take even the `:00` of a literal for a parameter."""
    return _COLONS.sub(lambda found: found[1] or re.sub(r"\\?:", r"\\:", found[0]), query)


def _ours(names: Sequence[str]) -> dict[str, int]:
    """The place of each column that names a field."""
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        if field := UPDATED_AT if plain(name) == UPDATED_AT else field_of(name):
            if (key := name if "." in field else field) in places:
                raise SourceError(f"it returns two columns named `{key}`")
            places[key] = place
    return places


def _texts(values: Sequence[Any]) -> pl.Series:
    """Cells as a file would hold them, so that both are read by the same rules. True is 1, as SQLite has it."""
    types = set(map(type, values)) - {type(None)}
    if types == {float}:
        return as_text(pl.Series(values, dtype=pl.Float64), "")
    if types != {str}:
        builtins = msgspec.to_builtins(values, enc_hook=str, str_keys=True)
        values = [None if value is None else _text(value) for value in builtins]
    return pl.Series(values, dtype=pl.String)


def _text(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(int(value) if isinstance(value, bool) else value)
