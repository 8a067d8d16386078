"""Stored predictions from and into the columns of the table `predictions`."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from driftband.engine.batch import Predictions, given
from driftband.model.fields import MAPPINGS, OF_PREDICTION
from driftband.stream.columns import mappings, spread, to_column, to_integers
from driftband.stream.stored import OWN_COLUMNS, PENDING, Stored
from driftband_daemon.ledger import schema

COLUMNS = (*OWN_COLUMNS, *(field.name for field in OF_PREDICTION))
_REQUIRED = {column.name for column in schema.predictions.columns if not column.nullable}
_INTEGERS = ("number", "edition", "warming", "settled_before", "void")


def from_columns(table: Mapping[str, Sequence[Any]]) -> Stored:
    """From the values of each of `COLUMNS`: one for each row, or one for all."""
    count = len(table["number"])
    arrays = {name: np.fromiter(table[name], object) for name in ("revised", "learned", "issued")}
    arrays |= {name: np.array(table[name], np.int64) for name in _INTEGERS}
    arrays |= {"missed": to_integers(table["missed"], PENDING), "seed": np.array(table["seed"], bool)}
    arrays |= {field.name: to_column(field.name, table[field.name]) for field in OF_PREDICTION if not field.prefix}
    columns: dict[str, Any] = {
        name: part if len(part) == count else part.repeat(count) for name, part in arrays.items()
    }
    for name in MAPPINGS:
        documents = [document or "null" for document in table[name]] if any(table[name]) else []
        columns[name] = spread(name, msgspec.json.decode(f"[{','.join(documents)}]"))
    own = [columns.pop(name) for name in OWN_COLUMNS]
    return Stored(Predictions(**columns), *own)


def to_columns(stored: Stored) -> dict[str, Any]:
    """For an insert. Where its column allows it, a field that a row does not give is NULL."""
    batch, columns = stored.predictions, {name: getattr(stored, name) for name in (*_INTEGERS, "seed", "issued")}
    for name, values in vars(batch).items():
        if name in MAPPINGS:
            if values:
                columns[name] = [row and msgspec.json.encode(row).decode() for row in mappings(batch, name)]
        elif name in _REQUIRED or (present := given(name, values)).all():
            columns[name] = values
        elif present.any():
            columns[name] = np.where(present, values, np.array(None))
    return columns
