"""Runs a service as this process: its socket, its signals, and the order in which it starts and stops."""

import errno
import gc
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import structlog
import uvicorn
from prometheus_client import disable_created_metrics

from driftband.model.errors import DriftbandError
from driftband.model.settings import ServerSettings, Settings
from driftband_daemon.app.service import Service
from driftband_daemon.http.app import create_app
from driftband_daemon.http.guard import is_loopback
from driftband_daemon.http.routes import Role
from driftband_daemon.http.tokens import Tokens
from driftband_daemon.ledger.database import Database
from driftband_daemon.ledger.sqlite import Ownership

log = structlog.get_logger()


def serve(
    load: Callable[[], Settings],
    role: Role = "all",
    on_ready: Callable[[str], None] | None = None,
    on_stopped: Callable[[], None] = lambda: None,
) -> None:
    """Serve until SIGTERM or SIGINT. SIGHUP calls `load` again. `on_ready` gets the address, in its own thread."""
    tokens = Tokens()

    def load_with_tokens() -> Settings:
        """Tokens do not wait for the ledger to adopt the file, so one can be withdrawn during an outage."""
        settings = load()
        tokens.load(settings.tokens)
        return settings

    settings = load_with_tokens()
    with ExitStack() as stack:
        database = Database(settings.database.url)
        if database.path and role != "all":
            raise DriftbandError(f"--role {role} needs PostgreSQL, since a SQLite file takes only one service")
        listener = stack.enter_context(_listen(settings.server.host, settings.server.port, tokens))
        url = _address(listener)
        if database.path:
            stack.callback(Ownership(database.path, url).release)
        stack.callback(database.close)
        service = Service(database, settings, role)
        stack.callback(service.close)
        opened, failures = service.try_to_open(), []

        def prepare() -> None:
            try:
                if not opened and not service.wait_to_open():
                    return
            except Exception as error:
                failures.append(error)
                server.should_exit = True
                return
            service.prepare()
            gc.freeze()  # Or each full collection would stall requests to walk all that numba has loaded.
            gc.set_threshold(20_000)  # A batch makes thousands of objects, which go away without a collection.
            log.info("ready", url=url, database=str(database), role=role)
            if on_ready:
                on_ready(url)

        disable_created_metrics()  # type: ignore[no-untyped-call]
        config = uvicorn.Config(
            create_app(service, tokens),
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=15,
        )
        server = _Server(config, service, load_with_tokens)
        server.take_signals()
        log.info("starting", url=url, note="the first start compiles the kernels, which takes up to a minute")
        threading.Thread(target=prepare, name="prepare", daemon=True).start()
        server.run([listener])
    if failures:
        raise failures[0]
    log.info("stopped")
    on_stopped()
    if not service.ready.is_set():
        os._exit(0)  # A compilation cannot be interrupted, and may crash an interpreter that shuts down under it.


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, load: Callable[[], Settings]) -> None:
        super().__init__(config)
        self._service, self._load = service, load

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # uvicorn's version raises the signal again at the end, so the exit status would not be 0.

    def take_signals(self) -> None:
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGINT, self._stop)
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, self._reload)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])

    async def on_tick(self, counter: int) -> bool:
        if counter % 50 == 0:
            self._service.schedule.follow_clock()
        return await super().on_tick(counter)

    def _stop(self, *_: object) -> None:
        if not self.should_exit:  # A second signal may interrupt `set`, whose lock it would then wait for.
            self.should_exit = True
            self._service.stopping.set()

    def _reload(self, *_: object) -> None:
        threading.Thread(target=self._service.reload, args=[self._load], name="reload", daemon=True).start()


def _listen(host: str, port: int, tokens: Tokens) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        family, *_, address = min(addresses, key=lambda found: found[0] != socket.AF_INET)
        if not tokens and not is_loopback(str(address[0])):
            raise DriftbandError(f"listening on {address[0]} needs a token: set DRIFTBAND_TOKEN to a long random text")
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise DriftbandError(f"port {port} on {host} is already in use; choose another with --port") from None
        raise DriftbandError(f"cannot listen on {host} port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return ServerSettings(host=host, port=port).url()
