"""Tables for people, JSON for scripts, and progress bars. Users' text is never printed as markup or terminal codes."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from rich.progress import Progress


def print_json(content: object) -> None:
    print(json.dumps(msgspec.to_builtins(content), indent=2))


def show(as_json: bool, content: object, text: str) -> None:
    """A command's result, for a script or for a person."""
    if as_json:
        print_json(content)
    else:
        say(text)


def plain(text: str) -> str:
    """Control characters, but for the line break, spelled out."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(text: str) -> None:
    """What the terminal's encoding lacks is spelled out too."""
    encoding = sys.stdout.encoding or "utf-8"
    print(plain(text).encode(encoding, "backslashreplace").decode(encoding))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for index, name in enumerate(columns):
        is_number = any(isinstance(row[index], int | float) or str(row[index]).endswith("%") for row in rows)
        table.add_column(Text(name), justify="right" if is_number else "left")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    Console(width=10_000).print(table)  # A line that wraps is better than a number that is cut short.


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else plain(str(value))


@contextmanager
def progress_bar(title: str, total: int | None = None, *, long: bool = True) -> Iterator[Callable[[int], None]]:
    """Yields a function that is told how much more has been done. With no total, the bar only shows activity."""
    if not (long and sys.stderr.isatty()):
        yield lambda done: None
        return
    bars = _display()
    with ExitStack() as stack:
        if not bars.tasks:  # A bar opened inside another joins its display.
            stack.enter_context(bars)
        task = bars.add_task(title, total=total)
        stack.callback(bars.remove_task, task)
        yield lambda done: bars.advance(task, done)


@contextmanager
def compile_progress() -> Iterator[None]:
    """Shows activity from the moment that a kernel turns out not to be compiled yet."""
    from driftband.engine.compiled import on_compile

    with ExitStack() as stack:
        title = "Compiling, only on the first run"
        with on_compile(cache(lambda: stack.enter_context(progress_bar(title)))):
            yield


@cache
def _display() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    return Progress(console=Console(stderr=True), transient=True)
