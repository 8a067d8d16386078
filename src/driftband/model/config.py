"""Reads settings from TOML or from keywords, with errors that name the key."""

import difflib
import json
import math
import operator
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from driftband.model.errors import SettingsError
from driftband.model.rows import plain
from driftband.model.settings import (
    HUB_QUANTILES,
    STREAM_NAME,
    STREAM_PATTERN,
    Pattern,
    Problem,
    Section,
    Settings,
    SinkSettings,
    SourceSettings,
    StreamSettings,
    TokenSettings,
    combined,
    matching,
    read_level,
)

SectionT = TypeVar("SectionT", bound=Section)
_SECTIONS = {field.name: field.type for field in msgspec.structs.fields(Settings) if isinstance(field.default, Section)}
# Where each key belongs, for one that is written under the wrong heading or under none.
_HOMES = {key: f"{name}.{key}" for name, kind in _SECTIONS.items() for key in kind.__struct_fields__}
_OF_STREAM = (*StreamSettings.__struct_fields__, "sink")


def load(path: Path | None) -> Settings:
    """The settings in a file; with no path, those in `config.toml` here if there is one, or the defaults."""
    if path is None:
        path = Path("config.toml")
        if not path.exists():
            return Settings(has_file=False)
    try:
        return parse(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path}: not UTF-8, which TOML requires; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, SettingsError) as error:
        raise SettingsError(f"{path}: {error}") from None


def parse(document: Mapping[str, Any]) -> Settings:
    _check_keys(document, [*_SECTIONS, "streams", "tokens", "revision"], "")
    if type(revision := document.get("revision", 0)) is not int or revision < 0:
        raise SettingsError("`revision` is a whole number from 0, without quotes")
    for key in _table(document.get("defaults", {}), "defaults.").keys() & {"source", "sink"}:
        raise SettingsError(f"`defaults.{key}`: a {key} belongs to one stream; put it under [streams.<name>.{key}]")
    defaults = _stated(StreamSettings(), document.get("defaults", {}), "defaults.")
    streams = _table(document.get("streams", {}), "streams.")
    for name in streams:
        if not re.fullmatch(STREAM_PATTERN, name):
            raise SettingsError(f"`streams.{name}`: a stream's name matches {STREAM_NAME}, and a pattern also has *")
        for key, value in _table(streams[name], f"streams.{name}.").items():
            if isinstance(value, Mapping) and not difflib.get_close_matches(key, _OF_STREAM):
                cure = f'if that is a stream\'s name, write [streams."{name}.{key}"]'
                raise SettingsError(f"unknown setting `streams.{name}.{key}`; {cure}")
    patterns = _patterns(defaults, {name: streams.pop(name) for name in list(streams) if "*" in name})
    streams = {name: dict(values) for name, values in streams.items()}
    sinks = {name: values.pop("sink") for name, values in streams.items() if "sink" in values}
    others = {name: kind for name, kind in _SECTIONS.items() if name != "defaults"}
    return Settings(
        **{name: _section(kind, document.get(name, {}), f"{name}.") for name, kind in others.items()},
        revision=revision,
        defaults=defaults,
        patterns=patterns,
        streams={name: _on_top(defaults, patterns, name, values) for name, values in streams.items()},
        sinks={name: _section(SinkSettings, values, f"streams.{name}.sink.") for name, values in sinks.items()},
        tokens={name: _token(name, values) for name, values in _table(document.get("tokens", {}), "tokens.").items()},
    )


def stream_settings(base: StreamSettings | None = None, /, **values: Any) -> StreamSettings:
    """Checked settings for one stream: `base`, or the defaults, with `values` on top. None leaves a value as it is.

    >>> stream_settings(method="aci", levels=[95, 0.8]).levels
    (0.8, 0.95)
    """
    if not isinstance(base, StreamSettings | None):
        raise SettingsError(f"give settings as keywords, such as method='aci', not as {base!r:.60}")
    try:  # They may hold numpy's numbers, as `minimum=y.min()` does.
        given = {key: value for key, value in plain(values).items() if value is not None}
    except TypeError as error:
        raise SettingsError(f"a setting cannot be read: {error}") from None
    return with_values(base or StreamSettings(), given)


def with_values(base: StreamSettings, values: Mapping[str, Any]) -> StreamSettings:
    """As `stream_settings`, but None is a value like any other."""
    return _stream(base, values, "")


def to_total(total: Any) -> tuple[int, int]:
    """One range of horizons, as `(1, 7)`, `[[1, 7]]` or `"1:7"`."""
    with suppress(TypeError, ValueError, LookupError):
        ends: Any = list(map(int, total.split(":"))) if isinstance(total, str) else total
        first, last = map(operator.index, ends[0] if len(ends) == 1 else ends)
        return first, last
    example = "1:7" if isinstance(total, str) else "(1, 7); for several, give `totals`"
    raise SettingsError(f"{total!r:.40} is not a range of horizons; give the first and the last, as in {example}")


def refuse_retain_in_minutes(values: Mapping[str, Any], prefix: str = "") -> None:
    """`1m` is easily meant as a month, and what `retain` has deleted does not come back."""
    if isinstance(text := values.get("retain"), str) and (found := re.fullmatch(r"([0-9]+\.?[0-9]*) ?[mM]", text)):
        cure = f'write "{found[1]}mo" for months, or "{float(found[1]) * 60:.12g}s" for minutes'
        raise SettingsError(f"`{prefix}retain`: {text!r} could mean minutes or months; {cure}")


def _patterns(defaults: StreamSettings, sections: Mapping[str, Mapping[str, Any]]) -> tuple[Pattern, ...]:
    """The more a pattern spells out, the later it applies. Equals apply in the file's order."""
    patterns: list[Pattern] = []
    for text in sorted(sections, key=lambda text: len(text.replace("*", ""))):
        values = sections[text]
        for key in values.keys() & {"source", "sink"}:
            raise SettingsError(f"`streams.{text}.{key}`: a {key} belongs to one stream, and not to a pattern")
        checked = _on_top(defaults, patterns, text, values)
        own = {key: value if isinstance(value, dict) else getattr(checked, key) for key, value in values.items()}
        patterns.append(Pattern(text, json.loads(json.dumps(own))))  # As it will come back from the ledger.
    return tuple(patterns)


def _on_top(
    defaults: StreamSettings, patterns: Iterable[Pattern], name: str, values: Mapping[str, Any]
) -> StreamSettings:
    return _stated(defaults, combined([*matching(patterns, name), values]), f"streams.{name}.")


def _token(name: str, values: object) -> TokenSettings:
    if not re.fullmatch(STREAM_NAME, name) or name.startswith("DRIFTBAND_"):
        raise SettingsError(
            f"`tokens.{name}`: a token's name matches {STREAM_NAME}, and does not start with DRIFTBAND_"
        )
    return _section(TokenSettings, values, f"tokens.{name}.")


def _stated(base: StreamSettings, values: Mapping[str, Any], prefix: str) -> StreamSettings:
    """For a section of the file. Settings that come back from a ledger must open, and are spared these checks."""
    refuse_retain_in_minutes(values, prefix)
    settings = _stream(base, values, prefix)
    tails, level = 2 if (settings.score, settings.sides) == ("signed", "both") else 1, settings.levels[-1]
    needed = math.ceil(tails / (1 - Fraction(str(level)))) - 1
    if settings.window < needed and settings.method not in ("auto", "given"):
        raise SettingsError(f"`{prefix}window`: the level {level} needs at least {needed}, or it is never bounded")
    return settings


def _stream(base: StreamSettings, values: object, prefix: str) -> StreamSettings:
    merged = msgspec.structs.asdict(base) | _table(values, prefix)
    if merged["quantiles"] == "hub":
        merged["quantiles"] = HUB_QUANTILES
    merged |= {key: [merged[key]] for key in ("levels", "quantiles") if type(merged[key]) in (int, float)}
    if isinstance(ends := merged["totals"], list | tuple) and ends and isinstance(ends[0], int):  # One range alone.
        merged["totals"] = [ends]
    if not isinstance(merged["source"], SourceSettings | None):
        merged["source"] = _section(SourceSettings, merged["source"], f"{prefix}source.")
    settings = _section(StreamSettings, merged, prefix)
    levels = tuple(sorted(map(read_level, settings.levels)))
    quantiles = tuple(sorted(map(read_level, settings.quantiles)))
    return msgspec.structs.replace(settings, levels=levels, quantiles=quantiles, totals=tuple(sorted(settings.totals)))


def _section(kind: type[SectionT], values: object, prefix: str) -> SectionT:
    table = _table(values, prefix)
    _check_keys(table, kind.__struct_fields__, prefix)
    try:
        section = msgspec.convert(table, kind)
        section.check()
    except msgspec.ValidationError as error:
        text, _, path = str(error).partition(" - at `$.")
        key = re.split(r"[\[`]", path)[0]
        raise SettingsError(f"`{(prefix + key).rstrip('.')}`: {text}{_choices(kind, key)}") from None
    except Problem as problem:
        raise SettingsError(f"`{prefix}{problem.key}`: {problem.text}") from None
    return section


def _choices(kind: type[Section], key: str) -> str:
    for field in msgspec.structs.fields(kind):
        if field.name == key:
            info = msgspec.inspect.type_info(field.type)
            for option in info.types if isinstance(info, msgspec.inspect.UnionType) else (info,):
                if isinstance(option, msgspec.inspect.LiteralType):
                    return f"; choose from {', '.join(map(str, option.values))}"
    return ""


def _table(values: object, prefix: str) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise SettingsError(f"`{prefix[:-1]}` must be a table, as in [{prefix[:-1]}]")
    return dict(values)


def _check_keys(table: Mapping[str, Any], known: Sequence[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            nearest = prefix + difflib.get_close_matches(key.lower(), known, n=1, cutoff=0)[0]
            if not difflib.get_close_matches(key.lower(), known, cutoff=0.8):
                nearest = _HOMES.get(key, nearest)
            raise SettingsError(f"unknown setting `{prefix}{key}`; the nearest known one is `{nearest}`")
