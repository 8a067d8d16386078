"""Changes a stream's settings. They are those of the ledger's settings file, with what requests have set on top."""

import json
import re
from collections.abc import Mapping
from typing import Any

from msgspec.structs import asdict, replace
from sqlalchemy import Connection

from driftband.engine.calibrator import Calibrator
from driftband.model.config import with_values
from driftband.model.errors import ConflictError, DriftbandError, LimitError, SettingsError
from driftband.model.fields import Kind
from driftband.model.settings import STREAM_NAME, Span, StreamSettings, parent_of
from driftband_daemon.ledger import stored_settings, streams
from driftband_daemon.ledger.stored_settings import Content, Origin, SettingsChange
from driftband_daemon.ledger.streams import Head
from driftband_daemon.writes import rebuild
from driftband_daemon.writes.transaction import StreamTransaction

Overrides = dict[str, Any]
MOST_BYTES = 65_536  # Of the settings in a request, as JSON.


def set_up(connection: Connection, head: Head, name: str, now: int) -> None:
    """Give a new stream its first settings."""
    file = stored_settings.latest_file(connection)
    settings = file.content.stream(name)
    _add_first(connection, head, now, SettingsChange("created", file.number, {}, settings))
    _add_totals(connection, name, settings, now)


def refuse_total(name: str, head: Head | None) -> None:
    """Only its parent changes a total, or the two would disagree. Nor may a new stream, with no head, take its name."""
    if parent := head.total_of if head else parent_of(name):
        raise ConflictError(f"{name} is the name of a total, which follows the stream {parent}; send this to {parent}")


def under_file(file: Content, name: str, head: Head, overrides: Overrides) -> tuple[StreamSettings, Overrides]:
    """A stream's settings under this file, and the overrides that it keeps."""
    if head.total_of:  # Its overrides are all that its parent has given it.
        return with_values(StreamSettings(), overrides), overrides
    kept = {key: value for key, value in overrides.items() if _may_override(file, name, key)}
    try:
        return with_values(file.stream(name), kept) if kept else file.stream(name), kept
    except SettingsError as error:
        raise SettingsError(f"`defaults` do not fit what a request has set for the stream {name}: {error}") from None


def after_request(connection: Connection, name: str, values: Mapping[str, Any]) -> tuple[StreamSettings, Overrides]:
    """What a stream's settings and overrides would be with these values. None gives a key back to the file."""
    if len(json.dumps(values)) > MOST_BYTES:
        raise LimitError(f"a stream's settings take at most {MOST_BYTES:,} bytes")
    if "source" in values:
        raise SettingsError("`source` can be set only in the settings file")
    file = stored_settings.latest_file(connection).content
    settings, overrides = file.stream(name), Overrides()
    if streams.find(connection, name) is not None:
        *_, overrides, settings = stored_settings.latest_change(connection, streams.read(connection, name))
    from_file = {key: getattr(file.stream(name), key, None) for key, value in values.items() if value is None}
    settings = with_values(settings, {**values, **from_file})
    if not all(_may_override(file, name, key) for key in values):
        raise ConflictError(f"the settings file names the stream {name}; change it there, or take it out of the file")
    return settings, {key: value for key, value in {**overrides, **values}.items() if value is not None}


def apply_request(stream: StreamTransaction, values: Mapping[str, Any]) -> StreamSettings:
    return _change(stream, "request", *after_request(stream.connection, stream.name, values))


def follow_file(stream: StreamTransaction) -> StreamSettings:
    """Bring the stream into line with the ledger's file."""
    file = stored_settings.latest_file(stream.connection).content
    overrides = stored_settings.latest_change(stream.connection, stream.head).overrides
    return _change(stream, "file", *under_file(file, stream.name, stream.head, overrides))


def changed_by(connection: Connection, file: Content) -> list[str]:
    """The streams that this file would change. Refuses a file that does not suit one of them."""
    heads, names = streams.read_all(connection), []
    for name, latest in stored_settings.latest_changes(connection).items():
        if (parent := heads[name].total_of) and name in file.streams:
            raise SettingsError(f"`streams.{name}`: a total takes its settings from the stream {parent}")
        settings, overrides = under_file(file, name, heads[name], latest.overrides)
        if (settings, overrides) != (latest.settings, latest.overrides):
            _check_suits(connection, name, settings, heads[name].kind)
            names.append(name)
    return names


def _change(
    stream: StreamTransaction, origin: Origin, settings: StreamSettings, overrides: Overrides
) -> StreamSettings:
    connection, head = stream.connection, stream.head
    latest = stored_settings.latest_change(connection, head)
    if (settings, overrides) != (latest.settings, latest.overrides):
        _check_suits(connection, stream.name, settings, head.kind)
        change = SettingsChange(origin, stored_settings.latest_file_number(connection), overrides, settings)
        stream.entries.append(stored_settings.add_change(connection, head, stream.now, change))
        stream.configured = replace(stream.configured, streams={stream.name: settings})
        if settings.calibration() != latest.settings.calibration():
            rebuild.begin(stream, settings)
        _add_totals(connection, stream.name, settings, stream.now)
        for span in settings.spans():
            _change(stream.total(span), origin, *_of_total(settings, span))
    return settings


def _of_total(settings: StreamSettings, span: Span) -> tuple[StreamSettings, Overrides]:
    own, defaults = settings.of_total(span), StreamSettings()
    overrides = {key: value for key, value in asdict(own).items() if value != getattr(defaults, key)}
    return own, json.loads(json.dumps(overrides))


def _add_totals(connection: Connection, parent: str, settings: StreamSettings, now: int) -> None:
    """Make the streams of the totals that have none yet."""
    _check_suits(connection, parent, settings, None)
    for span in settings.spans():
        name, (own, overrides) = span.stream(parent), _of_total(settings, span)
        if streams.find(connection, name) is None and streams.create(connection, name):
            first = SettingsChange("created", stored_settings.latest_file_number(connection), overrides, own)
            head = streams.read(connection, name)
            head.total_of = parent
            _add_first(connection, head, now, first)


def _add_first(connection: Connection, head: Head, now: int, first: SettingsChange) -> None:
    stored_settings.add_version(connection, head.stream, 0, first.settings)
    stored_settings.add_change(connection, head, now, first)
    streams.save(connection, head)


def _may_override(file: Content, name: str, key: str) -> bool:
    """A reader of files records the `step` that it has inferred, for any stream whose section states none."""
    return name not in file.streams or (key == "step" and file.streams[name].step is None)


def _check_suits(connection: Connection, name: str, settings: StreamSettings, kind: Kind | None) -> None:
    """Refuse settings that cannot calibrate what the stream already holds."""
    for span in settings.spans():
        if not re.fullmatch(STREAM_NAME, total := span.stream(name)):
            raise SettingsError(f"`totals`: the stream {total} would have a name of over 64 characters; shorten {name}")
        if streams.find(connection, total) is not None and not streams.read(connection, total).total_of:
            raise SettingsError(f"`totals`: its stream would be {total}, and another has that name; delete that one")
    if kind:
        try:
            Calibrator(settings, kind)
        except DriftbandError as error:
            raise SettingsError(f"the settings for `streams.{name}` do not suit that stream: {error}") from None
