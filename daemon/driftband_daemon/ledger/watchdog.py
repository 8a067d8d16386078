"""Keeps a slow transaction on PostgreSQL alive, and cuts the connections to a frozen server.

The server ends a write whose client falls silent, so a write that is only busy in Python sends empty statements.
The other way round, a frozen server still acknowledges packets, so TCP never times out. But a live server answers
BEGIN at once, however slow its queries are. When it does not, every open connection is cut. A pooler also holds BEGIN
back while its pool is full, so behind one only the unanswered connection is cut.
"""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

ROUND_SECONDS = 0.5


class Watched:
    """One open transaction."""

    def __init__(self, connection: psycopg.Connection[Any], direct: bool) -> None:
        self._connection, self._pinging = connection, threading.Lock()
        self.direct = direct
        self.since, self.answered, self.keep_alive = time.monotonic(), False, False

    def begun(self, *, keep_alive: bool) -> None:
        self.answered, self.keep_alive = True, keep_alive

    def may_commit(self) -> bool:
        """Stop the pings. If one has met an error, COMMIT would roll back without a word."""
        with self._pinging:
            self.keep_alive = False
            return self.is_idle()

    def is_idle(self) -> bool:
        return self._connection.pgconn.transaction_status == TransactionStatus.INTRANS

    def ping(self) -> None:
        with self._pinging, suppress(psycopg.Error):
            if self.keep_alive:
                self._connection.execute("", prepare=False)

    def cut(self) -> None:
        """Make whatever waits on the connection fail."""
        with (
            suppress(OSError, psycopg.Error),
            socket.fromfd(self._connection.fileno(), socket.AF_INET, socket.SOCK_STREAM) as duplicate,
        ):
            duplicate.shutdown(socket.SHUT_RDWR)


class Watchdog:
    def __init__(self, answer_seconds: float) -> None:
        self._answer_seconds = answer_seconds
        self._open: set[Watched] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._loop, name="watchdog", daemon=True).start()

    @contextmanager
    def watch(self, connection: psycopg.Connection[Any], *, direct: bool) -> Iterator[Watched]:
        """`direct` says that the connection is known to lead to the server itself, and not to a pooler."""
        self._open.add(watched := Watched(connection, direct))
        try:
            yield watched
        finally:
            watched.keep_alive = False
            self._open.remove(watched)

    def close(self) -> None:
        self._closed.set()

    def _loop(self) -> None:
        while not self._closed.wait(ROUND_SECONDS):
            ages = {watched: time.monotonic() - watched.since for watched in self._open.copy()}
            unanswered = [each for each, age in ages.items() if not each.answered and age > self._answer_seconds]
            frozen = any(watched.direct for watched in unanswered)
            for watched, age in ages.items():
                if frozen or watched in unanswered:
                    watched.cut()
                elif watched.keep_alive and age > ROUND_SECONDS and watched.is_idle():
                    threading.Thread(target=watched.ping, name="ping", daemon=True).start()
