"""Forecasting libraries' frames: what their columns are called, which are models, and which belong to a model."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from driftband.model.errors import InputError
from driftband.model.settings import StreamSettings, percent, quantile_column
from driftband.tables.cells import holds_numbers
from driftband.tables.table import find, is_nameless, listed, plain, quote
from driftband.tables.timestamps import holds_dates


class Library(NamedTuple):
    signs: tuple[str, ...]  # Any of these sets of columns shows that a frame is the library's.
    names: Mapping[str, str]  # Its columns, and our fields. A `cutoff` and a `y` may be added to any library's frame.


NIXTLA = Library((), {"unique_id": "series", "ds": "time", "yhat": "prediction"})  # And Prophet. See `_is_nixtla`.
_AMAZON = {"item_id": "series", "timestamp": "time", "target": "outcome"}
_CHRONOS = Library(("predictions target_name",), _AMAZON | {"id": "series", "predictions": "prediction"})
_AUTOGLUON = Library(("item_id timestamp mean",), _AMAZON | {"mean": "prediction"})
_SKFORECAST = Library(
    ("pred fold", "pred level", "pred index"),
    {"level": "series", "pred": "prediction", "lower_bound": "prediction_lower", "upper_bound": "prediction_upper"},
)
_SKTIME = Library(("quantiles",), {"level": "series"})  # Also skforecast's quantiles, and a pandas series of outcomes.
_ADDED = {"cutoff": "issued_at", "y": "outcome"}

# In Nixtla's frames, `Net-lo-90` is an end of a band, and `Net-q-5` and `Net-ql0.05` are quantiles.
_QUANTILE = re.compile(r"(.+?)[-_ ](?:(lo|hi)[-_ ]|ql?[-_ ]?)([0-9]+(?:\.[0-9]+)?)", re.IGNORECASE)
# In the others, they are `0.05`, `q_0.05`, `p_5`, or with a variable's name `sales_0.05` or `('sales', '0.05')`.
_SHARE = re.compile(r"(?:q_|(.*?)[_ ']|)(0[.,][0-9]+)'?\)?|p_([0-9]{1,2}(?:\.[0-9]+)?)")
_PART = re.compile(r"(.+)[-_ ](?:median|lower|upper|loc|scale|df)", re.IGNORECASE)


def recognise(names: Sequence[str], named: Mapping[str, str], asked: Collection[str]) -> Library | None:
    """The library of a table of predictions. `named` are the fields found so far, and the user `asked` for some."""
    words = set(map(plain, names)) | ({"quantiles"} if sum(bool(_SHARE.fullmatch(n)) for n in names) > 1 else set())
    if "ds" not in words and ("prediction" in asked or "prediction" not in named):
        for library in (_CHRONOS, _AUTOGLUON, _SKFORECAST, _SKTIME):
            if any(words.issuperset(sign.split()) for sign in library.signs):
                return library
    return NIXTLA if _is_nixtla(names, named, asked) else None


def of_outcomes(names: Sequence[str], named: Mapping[str, str], asked: Collection[str]) -> Library | None:
    """As `recognise`, for a table of outcomes alone."""
    if _is_nixtla(names, named, asked):
        return NIXTLA
    if "outcome" not in named and {"timestamp", "target"} <= set(map(plain, names)):
        return _CHRONOS
    return None if named.keys() & {"id", "time"} or "outcome" in named.keys() - asked else _SKTIME


def fields_of(library: Library, frame: pl.DataFrame, unused: Sequence[str], named: Collection[str]) -> dict[str, str]:
    """The fields that are not yet `named`, and their columns. Several that make one field are joined by `+`.

    All but Nixtla's keep a pandas index, which may have any names. It ends with the time, and the rest is the series.
    """
    aliases = {**_ADDED, **library.names}
    found = {aliases[plain(name)]: name for name in unused if plain(name) in aliases}
    found = {field: name for field, name in found.items() if field not in named}
    rest = [name for name in unused if name not in found.values()]
    if library is not NIXTLA and "time" not in named:
        if "time" not in found and len(dated := [name for name in rest if holds_dates(frame[name])]) == 1:
            found["time"] = dated[0]
        if "time" in found and "series" not in (*named, *found):
            index = [name for name in unused[: unused.index(found["time"])] if name in rest and name != "fold"]
            index = [name for name in index if not (_SHARE.fullmatch(name) or _counts_rows(frame[name]))]
            found |= {"series": "+".join(index)} if index else {}
    return found


def find_model(frame: pl.DataFrame, names: Sequence[str], library: Library) -> str | None:
    """The one model among these columns, if there is any. Raises `InputError` if there are several."""
    quantiles = _quantiles(names, library)
    points = [name for name in names if name not in quantiles and not is_nameless(name) and holds_figures(frame[name])]
    models = [name for name in points if _owner(name) not in set(map(plain, points)) and library is NIXTLA]
    owners = {plain(name) for name in models} | set(map(_owner, models))
    models += [name for name, (owner, share) in quantiles.items() if share == 0.5 and owner not in owners]
    if len(models) > 1:
        raise InputError(
            f"there are several models: {listed(models)}; pick one with --model, or several by repeating it "
            f"(in Python, model={models[0]!r} or model={models[:2]!r})"
        )
    if quantiles and not models and library is not NIXTLA:
        raise InputError(f"there is no median among {listed(list(quantiles))}; ask the model for its 0.5 quantile too")
    return models[0] if models else None


def model_columns(
    names: Sequence[str], model: str, settings: StreamSettings, library: Library
) -> tuple[dict[str, str], bool]:
    """The columns of one model's prediction, band and quantiles, and whether that band is `off_level`."""
    by_plain, quantiles = {plain(name): name for name in names}, _quantiles(names, library)
    medians = [by_plain.get(f"{plain(model)}_median"), *(n for n, q in quantiles.items() if q == (plain(model), 0.5))]
    point = find(model if plain(model) in by_plain else next(filter(None, medians), model), names)
    owner = quantiles[point][0] if point in quantiles else plain(point).removesuffix("_median")
    own = {share: name for name, (whose, share) in quantiles.items() if whose in (owner, "")}
    shares, off_level = choose_band(own, settings, with_quantiles=library is not NIXTLA)
    ends = {
        f"prediction_{end}": by_plain[f"{owner}_{end}"] for end in ("lower", "upper") if f"{owner}_{end}" in by_plain
    }
    return {"prediction": point} | ends | {field: own[share] for field, share in shares.items()}, off_level


def choose_band(
    offered: Iterable[float], settings: StreamSettings, *, with_quantiles: bool
) -> tuple[dict[str, float], bool]:
    """Of a model's quantiles, those nearest to the ends of a band at the highest level, by the fields that they give.

    The flag is `off_level`: the band is only the nearest. The method `given` issues it as it is, and so refuses that.
    """
    offered, level, given = sorted(offered), max(settings.levels), settings.method == "given"
    tail = 1 - level if given and settings.sides != "both" else (1 - level) / 2
    sides = {"lower": [share for share in offered if share < 0.5], "upper": [share for share in offered if share > 0.5]}
    ends = {
        end: min((round(abs(min(share, 1 - share) - tail), 9), share) for share in side)
        for end, side in sides.items()
        if side
    }
    off_level = any(distance for end, (distance, _) in ends.items() if settings.sides in (end, "both"))
    if given and off_level:
        bands = [percent(round(1 - 2 * share, 9)) for share in sides["lower"] if round(1 - share, 9) in offered]
        has = f"its quantiles are {', '.join(f'{share:g}' for share in offered)}"
        has += f", which make bands at {'%, '.join(bands)}%" if bands and settings.sides == "both" else ""
        raise InputError(
            f"the method `given` scores the model's own band, and it has none at {percent(level)}%: {has}. "
            "Choose such a level with --level (in Python, levels=)"
        )
    shares = {f"prediction_{end}": share for end, (_, share) in ends.items()}
    if with_quantiles and settings.quantiles:  # Only a stream that issues quantiles has a use for the rest.
        shares |= {f"prediction_{quantile_column(share)}": share for share in offered}
    return shares, off_level


def refuse_flag(column: pl.Series, beside_outcomes: bool) -> None:
    """A column such as `holiday` is no model. Only a frame that has no outcomes may hold a forecast of 0.0 and 1.0."""
    values = set(column.cast(pl.String).drop_nulls().str.to_lowercase().unique().head(5))
    if values and values <= {"0", "1", "true", "false", *("0.0", "1.0") * beside_outcomes}:
        raise InputError(
            f"there is no column of predictions: {quote(column.name)} holds only yes or no, and there is no `cutoff`. "
            f"Give the model's forecasts, or if these are they, --model {column.name} (in Python, model=)"
        )


def holds_figures(column: pl.Series) -> bool:
    """As `holds_numbers`, but loosely: it is enough that one of the first cells is a number in any spelling."""
    if column.dtype != pl.String:
        return column.dtype.is_numeric() or column.dtype == pl.Null
    cells = column.drop_nulls().head(1000)
    return cells.is_empty() or cells.str.contains(r"^[^\pL:/]*[0-9][^\pL:/\-]*(?:[eE][-+]?[0-9]+)?-?$").any()


def _is_nixtla(names: Sequence[str], named: Mapping[str, str], asked: Collection[str]) -> bool:
    unused = {plain(name) for name in names if name not in named.values()}
    has_ds = plain(named["time"]) == "ds" if "time" in named else "ds" in unused
    return has_ds or "cutoff" in unused or ("time" in asked and bool(unused & {"ds", "unique_id"}))


def _counts_rows(column: pl.Series) -> bool:
    return is_nameless(column.name) and holds_numbers(column) and column.is_unique().all()


def _quantiles(names: Sequence[str], library: Library) -> dict[str, tuple[str, float]]:
    """The columns that are quantiles: of which model, or "" if they do not say, and at which probability."""
    found = {}
    for name in names:
        if library is not NIXTLA and (parts := _SHARE.fullmatch(name.strip())):
            share = float(parts[2].replace(",", ".")) if parts[2] else float(parts[3]) / 100
            found[name] = plain(parts[1] or ""), share
        elif parts := _QUANTILE.fullmatch(name.strip()):
            number = float(parts[3])
            of_band = 0.5 + number / (200 if (parts[2] or "").lower() == "hi" else -200)
            found[name] = plain(parts[1]), round(of_band if parts[2] else number if number < 1 else number / 100, 9)
    return found


def _owner(name: str) -> str | None:
    return plain(parts[1]) if (parts := _PART.fullmatch(name.strip())) else None
