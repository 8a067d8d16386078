"""Rows that wait on disk for the service: a folder of JSON Lines files, which several processes may share.

Each process appends to a file of its own, and takes no lock that another could hold. A sender claims a file by renaming
it, and only then reads it. So a line is safe if its file still had its name after the write. If not, the line is
written again.
"""

import logging
import os
import re
import secrets
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from driftband.model.errors import DriftbandError

if sys.platform != "win32":
    import fcntl

FILE_BYTES = 2**20  # A file is delivered in one go.
_NAME = re.compile(r"(?P<stem>\d{20}-[0-9a-f]{8})(\.\w+)?\.jsonl")
_POLL_SECONDS = 0.05
_descriptors: set[int] = set()  # Of the folders that this process has locked.

log = logging.getLogger("driftband.client")


class Entry(msgspec.Struct, omit_defaults=True):
    """One line. Later versions must go on reading it."""

    stream: str
    route: Literal["predictions", "outcomes"]
    rows: list[msgspec.Raw]
    revise: bool = False


class Spool:
    def __init__(self, folder: str | os.PathLike[str], most_bytes: int) -> None:
        self.folder, self._most_bytes = Path(folder).expanduser().absolute(), most_bytes
        self._current: tuple[Path, int] | None = None  # The file that is being written, and by which process.
        self._unsynced: set[Path] = set()
        self._adding: dict[int, threading.RLock] = {}  # By process, since a fork may copy a lock that is held.
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            # A folder that cannot be written should fail now, and not in an outage. No sender claims this name.
            self._create(f"{secrets.token_hex(4)}.probe").unlink()
            self.measure()
        except OSError as error:
            raise DriftbandError(f"the spool {self.folder} cannot be used: {error.strerror}") from None

    def add(self, entry: Entry) -> None:
        """Raises `OSError` if the spool or the disk is full. It does not wait for the disk; `sync` does."""
        line = b"\n" + msgspec.json.encode(entry) + b"\n"  # The first newline ends any line that was cut short.
        with self._adding.setdefault(os.getpid(), threading.RLock()):  # So that the files are filled in their order.
            self._append(line)

    def _append(self, line: bytes) -> None:
        if self.bytes + len(line) > self._most_bytes:
            raise OSError(f"it holds its limit of {self._most_bytes:,} bytes")
        while True:
            current = self._current
            if current is None or current[1] != os.getpid():
                self._current = current = self._create(), os.getpid()
            with suppress(FileNotFoundError):
                with os.fdopen(os.open(current[0], os.O_WRONLY | os.O_APPEND), "ab") as file:
                    file.write(line)
                if current[0].stat().st_size >= FILE_BYTES:
                    self._current = None
                self._unsynced.add(current[0])
                self.bytes += len(line)
                return
            self._current = None

    def set_aside(self, entry: Entry) -> None:
        """Keep rows that the service has rejected, for a person to mend, up to the spool's limit."""
        descriptor = os.open(self.folder / "rejected.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        with os.fdopen(descriptor, "ab") as file:
            if os.fstat(descriptor).st_size < self._most_bytes:
                file.write(msgspec.json.encode(entry) + b"\n")

    def sync(self) -> None:
        for path in list(self._unsynced):
            self._unsynced.discard(path)
            with suppress(FileNotFoundError), path.open("r+b") as file:
                os.fsync(file.fileno())

    def measure(self) -> bool:
        """Count the bytes anew, since other processes add and deliver too. Returns whether there is any file."""
        sizes = []
        for path, _ in self._files():
            with suppress(FileNotFoundError):
                sizes.append(path.stat().st_size)
        self.bytes = sum(sizes)
        return bool(sizes)

    def holds_files(self) -> bool:
        return bool(self._files())

    def claim(self) -> Iterator[tuple[Path, list[Entry]]]:
        """Each file with its entries, oldest first. Senders that overlap repeat rows, but lose none."""
        for path, name in self._files():
            try:
                claimed = path.replace(path.with_name(f"{name['stem']}.claimed.jsonl"))
                lines = claimed.read_bytes().splitlines()
            except FileNotFoundError:
                continue
            yield claimed, list(_decode(lines, claimed))

    def release(self, path: Path, left: Sequence[Entry]) -> None:
        """Keep only these entries of a claimed file."""
        if left:
            self.write_whole(path.name, msgspec.json.Encoder().encode_lines(left))
        else:
            path.unlink(missing_ok=True)

    def write_whole(self, name: str, content: bytes) -> None:
        """Replace a file in the folder, whole or not at all."""
        partial = self._create(f"{secrets.token_hex(4)}.partial")
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self.folder / name)
        finally:
            partial.unlink(missing_ok=True)

    def _create(self, name: str | None = None) -> Path:
        path = self.folder / (name or f"{time.time_ns():020}-{secrets.token_hex(4)}.jsonl")
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # A cleaner of temporary files may have removed it.
        path.touch(0o600, exist_ok=False)
        return path

    def _files(self) -> list[tuple[Path, re.Match[str]]]:
        return [(path, name) for path in sorted(self.folder.glob("*.jsonl")) if (name := _NAME.fullmatch(path.name))]


def _decode(lines: list[bytes], path: Path) -> Iterator[Entry]:
    decoder = msgspec.json.Decoder(Entry)
    for line in filter(None, lines):
        try:
            yield decoder.decode(line)
        except ValueError:
            log.error("%s has a line that a crash or a full disk cut short: %.200r", path, line)


@contextmanager
def lock_folder(folder: Path, seconds: float) -> Iterator[bool]:
    """A lock between processes and threads, which the system releases when its holder dies.

    Yields whether the caller may go on, after waiting up to so long. It always may where folders cannot be locked.
    """
    if sys.platform == "win32":
        yield True
        return
    _descriptors.add(descriptor := os.open(folder, os.O_RDONLY))
    try:
        end = time.monotonic() + seconds
        while not (taken := _take(descriptor)) and time.monotonic() < end:
            time.sleep(_POLL_SECONDS)
        yield taken
    finally:
        with suppress(OSError):  # Closing alone would not do, if a process was forked just after the open.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        _descriptors.discard(descriptor)
        os.close(descriptor)


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Any other error means a file system without such locks.
        return not isinstance(error, BlockingIOError)
    return True


def _close_inherited() -> None:
    """A forked process shares its parent's locks, and would keep them for as long as it lives."""
    while _descriptors:
        os.close(_descriptors.pop())


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited)
