"""The command that streams JSON Lines into the service: it reads them in batches, and sends them as events."""

import codecs
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING, Annotated, Any, cast

import msgspec
import typer

from driftband.model.errors import DriftbandError, InputError, plural
from driftband.model.fields import OF_OUTCOME
from driftband.model.rows import is_keyless, name_keyless
from driftband.model.settings import parent_of
from driftband_daemon.app.cli.options import OnEither
from driftband_daemon.app.cli.output import plain

if TYPE_CHECKING:
    from driftband.client.sync import Client

READ_BYTES = 2**19  # A batch is whatever has arrived, up to this much.
LINE_BYTES = 2**20
_GZIP = b"\x1f\x8b"


@dataclass(kw_only=True)
class _Options(OnEither):
    # Not from the environment: while a service restarts, this would take its SQLite file and keep it.
    database: Annotated[str | None, typer.Option(metavar="URL", help="A ledger, in place of the service.")] = None


def ingest(
    options: _Options,
    file: Annotated[Path, typer.Argument(help="JSON Lines, or - for standard input.", allow_dash=True)],
    stream: Annotated[str | None, typer.Option(metavar="NAME", help="For lines that have no `stream`.")] = None,
    revise: Annotated[bool, typer.Option("--revise", help="Let an outcome correct an earlier one.")] = False,
) -> None:
    """Send each line, a prediction or an outcome or both, to the service or a ledger, in order and as it arrives.

    A bad line is reported and skipped. While the service is away, it waits and reads no further.
    """
    from driftband.client.batches import stream_path

    if stream is not None:
        stream_path(stream)
    totals = Counter(predictions=0, outcomes=0, duplicates=0, rejected=0)
    try:
        source = nullcontext(sys.stdin.buffer) if str(file) == "-" else file.open("rb")
    except OSError as error:
        raise DriftbandError(f"{file}: {error.strerror}") from None
    with source as opened, options.client("fill", retries=0) as client:
        for batch in _batches(cast(BufferedReader, opened)):
            totals.update(_send(client, batch, stream, revise))
    text = (
        "Stored {predictions:,} predictions and {outcomes:,} outcomes; "
        "{duplicates:,} were there already, and {rejected:,} lines were rejected."
    )
    options.show(dict(totals), text.format(**totals))


def _batches(source: BufferedReader) -> Iterator[list[tuple[int, bytes]]]:
    """Numbered lines. Nothing is read while a batch is being sent, so a full pipe holds the producer back."""
    rest, number = b"", 1
    while chunk := source.read1(READ_BYTES):
        if number == 1 and (rest + chunk).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, _GZIP)):
            raise DriftbandError("the input is UTF-16 or compressed, and not JSON Lines in UTF-8; use iconv or zcat")
        *lines, rest = (rest + chunk).split(b"\n")
        rest = rest[: LINE_BYTES + 1]  # Enough to be refused.
        yield list(enumerate(lines, number))
        number += len(lines)
    yield [(number, rest)]


def _send(client: "Client", lines: list[tuple[int, bytes]], default: str | None, revise: bool) -> Counter[str]:
    from driftband.client.connection import ServiceError

    streams: defaultdict[str, list[tuple[int, dict[str, Any]]]] = defaultdict(list)
    problems: dict[int, str] = {}
    for number, line in lines:
        if line.strip():
            try:
                stream, events = _read(line, default)
            except InputError as error:
                problems[number] = str(error)
            else:
                streams[stream] += [(number, event) for event in events]
    totals: Counter[str] = Counter()
    for stream, numbered in streams.items():
        try:
            reply = _send_until_answered(client, stream, [event for _, event in numbered], revise)
        except ServiceError as error:
            if stream == default or not (error.status == 409 and parent_of(stream)):
                raise
            problems |= {number: str(error) for number, _ in numbered}  # Lines for a total must not block the pipe.
            continue
        for rejected in reply.pop("rejected"):
            problems.setdefault(numbered[rejected["row"]][0], rejected["detail"])
        if void := reply.get("void"):
            _warn(f"{plural(void, 'row')} repeated a voided value, and stayed void; use --revise, or undo the void")
        totals.update(reply)
    texts = dict(lines) if problems else {}
    for number, problem in sorted(problems.items()):
        _warn(f"line {number}: {problem}: {texts[number][:1000].decode(errors='replace').strip()}")
    return totals + Counter(rejected=len(problems))


def _read(line: bytes, default: str | None) -> tuple[str, list[dict[str, Any]]]:
    """A line's stream and events. The service checks their fields."""
    from driftband.client.batches import stream_path

    if len(line) > LINE_BYTES:
        raise InputError(f"is longer than {LINE_BYTES:,} bytes")
    try:
        row = msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise InputError(f"is not a JSON object ({error})") from None
    named = row.pop("stream", None)
    if (stream := default if named is None else named) is None:
        raise DriftbandError("name the stream with --stream, or give each line a `stream`")
    stream_path(stream)
    if isinstance(row.get("prediction"), dict) or isinstance(row.get("outcome"), dict):
        return stream, [row]
    if row.get("prediction") is None and row.get("probabilities") is None and "outcome" in row:
        return stream, [{"outcome": row}]
    if is_keyless(row):
        name_keyless([row])
    outcome = {field.name: row[field.name] for field in OF_OUTCOME if field.name in row}
    prediction = {name: value for name, value in row.items() if name not in ("outcome", "known_at")}
    return stream, [{"prediction": prediction}, *([{"outcome": outcome}] if row.get("outcome") is not None else [])]


def _send_until_answered(client: "Client", stream: str, events: list[dict[str, Any]], revise: bool) -> dict[str, Any]:
    from driftband.client.connection import RETRIED, ServiceError

    waited = False
    while True:
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*stayed void")  # `_send` says so, with this command's option.
                return client.ingest(stream, events, revise=revise)
        except ServiceError as error:
            if error.status not in (None, *RETRIED):
                raise
            if not waited:
                _warn(f"waiting for the service: {error}")
            waited = True
            sleep(1)


def _warn(text: str) -> None:
    print(f"driftband: {plain(text)}", file=sys.stderr)
