"""A request's query and JSON body as typed values, with errors that name the row and the field."""

import codecs
import re
from functools import cache
from typing import Any, TypeVar, get_args, get_origin
from urllib.parse import parse_qsl

import msgspec
import numpy as np

from driftband.model import limits
from driftband.model.errors import InputError, LimitError
from driftband.model.records import explain
from driftband_daemon.base.errors import MalformedError
from driftband_daemon.reads.filters import Query

QueryT = TypeVar("QueryT", bound=Query)
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)|NaN|Infinity', re.DOTALL)


def parse_query(text: bytes, kind: type[QueryT], keep_blanks: bool) -> QueryT:
    """A blank parameter counts as absent, except with `keep_blanks`: a blank filter must not widen a deletion."""
    labels: dict[str, str] = {}
    values: dict[str, Any] = {"labels": labels} if "labels" in kind.__struct_fields__ else {}
    for name, value in parse_qsl(text.decode(errors="replace"), keep_blank_values=True):
        if "\0" in name + value:
            raise MalformedError("holds a NUL character", field=name)
        if name.startswith("label_") and "labels" in values:
            labels[name.removeprefix("label_")] = value
        elif name in values:
            raise MalformedError("is given twice", field=name)
        elif value or keep_blanks or name == "series":  # An empty series asks for the rows that have none.
            values[name] = value
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        cause = explain(error)
        raise MalformedError(cause.problem, field=cause.field) from None


def parse_body(body: bytes, kind: Any, skipping: bool) -> Any:
    too_many = LimitError(f"a batch can have at most {limits.BATCH_ROWS:,} rows; send smaller batches")
    # Before parsing, which would take 40 times the body's size for a list of `{}`. A row seldom has over ten objects.
    if len(body) > 2**20 and body.count(b"{") > 10 * limits.BATCH_ROWS:
        raise too_many
    body, lists = (
        body.removeprefix(codecs.BOM_UTF8),
        [one for one in (kind, *get_args(kind)) if get_origin(one) is list],
    )
    try:
        # A row's type stops the decoder at the first wrong value. Other bodies may hold values of any type and depth.
        rows = _decode(body if lists else _decodable(body), kind)
    except InputError:
        body = _decodable(body)  # So that the fault is traced to its row and field.
        rows = _decode_each(body, kind, get_args(lists[0])[0]) if skipping else _decode(body, kind)
    if isinstance(rows, list) and len(rows) > limits.BATCH_ROWS:
        raise too_many
    return rows


def _decodable(body: bytes) -> bytes:
    """The body with what a decoder cannot pass over replaced by values that their fields refuse.

    Python writes NaN and Infinity, which are not JSON; they become a number out of range. Lists and objects that are
    nested too deep are emptied.
    """
    text = np.frombuffer(body.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    outside = ~np.logical_xor.accumulate(text == ord('"'))
    opens, closes = (outside & ((text == one) | (text == other)) for one, other in (b"[{", b"]}"))
    depth = np.cumsum(opens.view(np.int8) - closes.view(np.int8), dtype=np.int32)
    body = np.frombuffer(body, np.uint8)[depth - opens <= limits.DEPTH].tobytes()
    return _STRING_OR_NAN.sub(lambda found: found[1] or b"1e999", body) if re.search(b"NaN|Infinity", body) else body


def _decode_each(body: bytes, kind: Any, row_kind: Any) -> Any:
    """Like `_decode`, but a row that cannot be decoded is left in its place as an `InputError`."""

    def decode(row: bytes) -> Any:
        try:
            return _decode(row, row_kind)
        except InputError as error:
            return InputError(error.problem, field=error.field)

    if not body.lstrip().startswith(b"["):
        _decode(body, msgspec.Raw)  # Broken JSON is refused whole, since it is not known where its rows end.
        return _decode(body, kind) if get_origin(kind) is list else decode(body)
    rows = _decode(body, list[msgspec.Raw])
    return rows if len(rows) > limits.BATCH_ROWS else [decode(bytes(row)) for row in rows]


def _decode(body: bytes, kind: Any) -> Any:
    try:
        return _decoder(kind).decode(body)
    except msgspec.ValidationError as error:
        cause = explain(error)
        if cause.problem == "Number out of range":
            cause.problem = "must be a finite number"
        raise cause from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MalformedError(f"the body is not JSON in UTF-8: {error}") from None


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind)
