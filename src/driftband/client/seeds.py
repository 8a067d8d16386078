"""Sends records that carry their outcomes as seeds, under ids by which the service knows them again."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from driftband.client.batches import encode, if_stream_exists, post, stream_path, total
from driftband.client.check import check_outcomes
from driftband.client.connection import Request, Steps
from driftband.model.rows import FIRST_ROWS, Row, content_name, id_at, is_keyless

_OF_OUTCOME = ("outcome", "known_at")


def prediction_of(row: Row) -> Row:
    return {key: value for key, value in row.items() if key not in _OF_OUTCOME}


def send_seeds(stream: str, rows: list[Row]) -> Steps[Row]:
    predictions = list(map(prediction_of, rows))
    outcomes = [{key: row[key] for key in ("series", "id", "time", *_OF_OUTCOME) if key in row} for row in rows]
    pairs = [({"prediction": one}, {"outcome": other}) for one, other in zip(predictions, outcomes, strict=True)]
    keyless = [place for place, row in enumerate(rows) if is_keyless(row)]

    def give_ids(name: str) -> None:
        for place in keyless:
            predictions[place]["id"] = outcomes[place]["id"] = id_at(name, place)

    give_ids(content_name(rows[:FIRST_ROWS]))
    check_outcomes(outcomes)
    first = list(chain.from_iterable(pairs[place] for place in keyless[:FIRST_ROWS]))
    if name := (yield from earlier_name(stream, first, seed=True)):
        give_ids(name)
    replies = yield from post(f"{stream_path(stream)}/events", pairs, {"seed": True}, [])
    return total(replies, "predictions", "outcomes", "duplicates")


def earlier_name(stream: str, first: Sequence[Any], *, seed: bool = False) -> Steps[str | None]:
    """The name under which the stream holds the table that begins with these events, if that is not their own."""

    def ask() -> Steps[Row]:
        return dict((yield Request("POST", f"{stream_path(stream)}/recognise", {"seed": seed or None}, encode(first))))

    return (yield from if_stream_exists(ask(), {})).get("name") if first else None
