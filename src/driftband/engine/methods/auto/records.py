"""All that `auto` remembers, as numpy records."""

from typing import Any

import numpy as np

from driftband.model import limits

Record = Any  # One element of an array of records, as a kernel sees it.

EDGES = 80  # Of a histogram.
SHORT_SLOTS, LONG_SLOTS = 52, 336
LABEL_CELLS, NAME_CELLS = 1024, 64
FEATURES, KNOTS, SAMPLE = 64, 6, 24  # Features used; cells for each; values kept to rank a new one among.
STRETCHES = 20
FILLED = 0x7FF9_D157_B07E_0001  # No float that a ticket has ever held has these bits.
FITTED, POOLED, BY_SERIES, GIVEN, EXPERTS = range(5)
CONTEXTS = 4  # In which experts are judged apart; see `quantiles.compare_with_textbook`.


def _fields(names: str, kind: str = "f8") -> list[tuple[str, str]]:
    return [(name, kind) for name in names.split()]


def _signals(names: str, *parts: Any) -> np.dtype[np.void]:
    """A regression's inputs, which can be written by name and read together as `values`."""
    named: Any = np.dtype([*_fields(names, "f4"), *parts])
    layout: Any = dict(named.fields) | {"values": (("f4", named.itemsize // 4), 0)}
    signals: np.dtype[np.void] = np.dtype(layout)
    return signals


def by_signal(signals: np.dtype[np.void], **weights: float) -> Any:
    """A regression's weights, from those that are not zero."""
    record = np.zeros((), signals)
    for name, weight in weights.items():
        record[name] = weight
    return record["values"].astype(float)


def _filter(signals: np.dtype[np.void], *outputs: int) -> np.dtype[np.void]:
    size = signals["values"].shape[0]
    return np.dtype(
        [("weights", "f8", (*outputs, size)), ("covariance", "f8", (size, size)), ("gain", "f8", size), ("prior", "f8")]
    )


_SEASON = _fields("bias surprise last recent shape", "f4")
CENTRE_SIGNALS = _signals(
    "residual error bias slow_bias outcome near_outcome mean change growth shared band date slot_growth",
    ("short", _SEASON),
    ("long", _SEASON),
)
SCALE_SIGNALS = _signals(
    "constant youth pooled level near_level fast medium short long lead nearest band "
    "shared correction_size move_size season_size date"
    " skew move stretch bias correction error date_bias"  # These last have signs, so that the arms can lean.
)
LUMP_SIGNALS = _signals("constant share recent last streak slot level no_prediction labels shared youth onset")

SIZE = np.dtype(_fields("mean count smaller"))  # See `online.track`.
HISTOGRAM = np.dtype([("mass", "f4", EDGES)])  # At or below each edge.
RIVAL = np.dtype(_fields("total squares odds"))  # See `online.compare`.

SLOT = np.dtype(_fields("visits bias last recent shape size", "f4"))  # A point of a season; see `signals`.
REGIME = np.dtype(
    [
        *_fields("count mass born time misses factor"),
        *_fields("outcome residual error change"),  # The latest.
        *_fields("bias slow_bias mean prediction"),
        *_fields("level near_level magnitude variation spread fast medium slow"),
        ("surprises", SLOT, 2),  # How far the latest row lay from its slot in each season.
        ("slots", SLOT, SHORT_SLOTS),
    ]
)
# One for each series, horizon and group.
SERIES = np.dtype(
    [
        *_fields("learned count last time gap delay lead"),
        *_fields("belief streak patience episodes calm ordinary"),  # See `regimes`.
        *_fields("aside first_aside first_time last_time"),
        *_fields("outcome repeats repeat_rate surprise"),  # See `lump`.
        *_fields("zero_rows zero_share recent_zeros onsets chances exact_value exact_rows inexact inexact_streak"),
        ("slot_zeros", "f4", SHORT_SLOTS),
        *_fields("plain plain_count"),
        ("histogram", HISTOGRAM),
        ("regimes", REGIME, 2),
    ]
)
# One for each series and group: what its latest outcome showed, and its shortest horizon, for the others.
FAMILY = np.dtype(_fields("time aside horizon size"))

STRETCH = np.dtype(_fields("series rows first last first_time last_time"))
# What a pool has learned of errors, from senior regimes or from junior ones.
FIT = np.dtype(
    [
        *_fields("share bias excess near_zero"),
        *[(name, SIZE) for name in ("size", "residual", "level")],
        ("centre", _filter(CENTRE_SIGNALS)),
        ("quick", _filter(CENTRE_SIGNALS)),
        ("scale", _filter(SCALE_SIGNALS)),
        ("arms", _filter(SCALE_SIGNALS, 2)),
        ("rivals", RIVAL, 2),
        ("shape", HISTOGRAM),
        ("own", HISTOGRAM),
        ("slots", SLOT, LONG_SLOTS),
    ]
)
# One for each horizon and group.
POOL = np.dtype(
    [
        *_fields("learned fitted"),  # Outcomes, and those of them that were forecast at issue.
        *_fields("delay round"),  # Outcomes from a row's issue to its settling, and from one of a series' to its next.
        *_fields("negative largest largest_prediction"),  # See `quantiles`.
        *_fields("gross usual_gross odd away aside"),  # See `regimes` and `status`.
        *_fields("zero_share shared_zeros mean_error mean_size labelled"),  # See `lump` and `effects`.
        *_fields("factor pending since shortfall swing usual"),  # See `changes`.
        ("fits", FIT, 2),
        ("lump", _filter(LUMP_SIGNALS)),
        ("plain", HISTOGRAM),
        ("dates", SLOT, 366),
        ("stretch_count", "i8"),
        ("stretches", STRETCH, STRETCHES),
    ]
)
# One for each pool and probability.
QUANTILE = np.dtype([("feedback", "f8"), ("rivals", RIVAL, (CONTEXTS, EXPERTS))])

# One for each group whose rows bring labels or features.
CELL = np.dtype([("time", "f8"), *_fields("same_time rows count evidence shift size zeros", "f4")])
FEATURE = np.dtype([("name", "i8"), ("count", "i8"), ("sample", "f8", SAMPLE)])
INPUTS = np.dtype(
    [
        *_fields("rows values"),
        ("features", FEATURE, FEATURES),
        ("cells", CELL, LABEL_CELLS + NAME_CELLS + FEATURES * KNOTS),
    ]
)

# What a new model keeps of another's pools and series.
LENT_POOL = np.dtype([*_fields("learned negative residual level"), ("mass", "f4", EDGES)])
LENT_SERIES = np.dtype(_fields("size lowest highest"))

# A ticket is a TICKET and then an ANSWER for each probability.
TICKET = np.dtype(
    [
        ("stamp", "i8"),  # FILLED, unless the pool knew nothing at issue or an earlier release wrote the ticket.
        *_fields("learned series_learned born unit base centre scale plain atom"),
        *_fields("lump lead slow quick shift stretch factor own_centre own_scale textbook urgency importance", "f4"),
        ("arms", "f4", 2),
        ("centre_signals", CENTRE_SIGNALS),
        ("scale_signals", SCALE_SIGNALS),
        ("lump_signals", LUMP_SIGNALS),
        *_fields("regime junior context lump_fitted positive", "i2"),
    ]
)
ANSWER = np.dtype([("value", "f8"), ("experts", "f4", EXPERTS)])

# Not state: a prediction with the slots of its records, what is asked, and the cells that a row falls in.
ROW = np.dtype(
    _fields("time horizon prediction lower upper scale outcome") + _fields("pool series family inputs", "i4")
)
LEVEL = np.dtype([*_fields("needed minimum maximum"), *_fields("lower upper contain", "i8")])
_MOST_ACTIVE = 2 * limits.LABELS + 2 * FEATURES
WORK = np.dtype(
    [
        *_fields("count labels", "i8"),
        ("cells", "i8", _MOST_ACTIVE),
        ("shares", "f8", _MOST_ACTIVE),
        ("read", "f8", _MOST_ACTIVE),
        ("experts", "f8", EXPERTS),
    ]
)
