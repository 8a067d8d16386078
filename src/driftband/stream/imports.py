"""Recognises a table that was imported or seeded before, when its rows have neither `id` nor `time`.

Such a row's id is a name for its table and its place there (`id_at`). The name is a hash of the table's first rows as
they were first sent. That hash changes when a short table grows or a blank outcome is filled, so the stream compares
the first rows with those that it holds, and gives the name that they already have.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from driftband.engine.arrays import Flags, Integers
from driftband.engine.batch import Outcomes, Predictions, given
from driftband.model.fields import KEY
from driftband.model.rows import NAME_LENGTH
from driftband.stream.deduplicate import differences
from driftband.stream.events import Events
from driftband.stream.store import Lookup


def earlier_name(
    store: Lookup, first: Events, at_places: Callable[[set[str]], Integers], seed: bool = False
) -> str | None:
    """The name of the stored table that agrees with these first rows wherever both have one. The longest wins.

    `at_places` gives the numbers of the predictions whose ids are a name followed by one of these endings.
    """
    ours = first.predictions
    if not len(ours) or len(store.by_key(ours)[0]):  # It is stored under its own name.
        return None
    row_at = {id[NAME_LENGTH:]: row for row, id in enumerate(ours.id.tolist())}
    if not len(numbers := at_places(set(row_at))):
        return None
    stored = store.load(numbers)
    theirs = stored.predictions[stored.seed == seed]
    ours = ours[np.array([row_at[id[NAME_LENGTH:]] for id in theirs.id.tolist()], np.int64)]
    unlike = _unlike_predictions(ours, theirs) | _unlike_outcomes(store, ours, first.outcomes, theirs)

    # A table may have corrected its void rows. If they are all void, its correction is another table.
    names, live = np.array([id[:NAME_LENGTH] for id in theirs.id.tolist()]), stored.void[stored.seed == seed] == 0
    telling = ~unlike | live | ~np.isin(names, names[live])
    tables: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    for id, agrees in zip(theirs.id[telling].tolist(), (~unlike[telling]).tolist(), strict=True):
        places = tables[id[:NAME_LENGTH]]
        places[id] = agrees or places.get(id, False)  # A void row may stand beside its correction.
    agreeing = (name for name, places in tables.items() if all(places.values()))
    return max(agreeing, key=lambda name: len(tables[name]), default=None)


def _unlike_predictions(ours: Predictions, theirs: Predictions) -> Flags:
    # A stored prediction always has an `issued_at`, also if none was sent.
    ours = ours.replace(issued_at=np.where(given("issued_at", ours.issued_at), ours.issued_at, theirs.issued_at))
    keys = [getattr(ours, field) != getattr(theirs, field) for field in ("series", *KEY)]
    flags: Flags = np.logical_or.reduce(keys + [unlike for _, unlike in differences(ours, theirs)])
    return flags


def _unlike_outcomes(store: Lookup, ours: Predictions, outcomes: Outcomes, theirs: Predictions) -> Flags:
    """An outcome that is blank on either side agrees with any, and so does one that was revised or voided."""
    sent, found = dict(zip(outcomes.id.tolist(), outcomes.outcome.tolist(), strict=True)), store.find_outcomes(theirs)
    found, unlike = found.only((found.void == 0) & (found.revisions == 0)), np.zeros(len(ours), bool)
    pairs = zip(ours.id[found.rows].tolist(), found.outcome.tolist(), strict=True)
    unlike[found.rows] = [sent.get(id, outcome) != outcome for id, outcome in pairs]
    return unlike
