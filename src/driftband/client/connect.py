"""A client on a ledger. It stands apart, since the service that it opens imports the client."""

import os
from importlib.util import find_spec

from driftband.client.sync import TURN_SECONDS, Client
from driftband.model.config import load
from driftband.model.errors import DriftbandError
from driftband.model.rows import to_path
from driftband.model.settings import Settings


def connect(database: str, config: str | os.PathLike[str] | None = None, *, wait: float = TURN_SECONDS) -> Client:
    """A client on a ledger in this process, with no server. Closing it finishes all that is due.

    database: `sqlite:///FILE` or `postgresql://USER@HOST/NAME`. Given a service's address, this is `Client`.
    config: A settings file. Without one the ledger keeps its settings, and no sink or receiver is written to.
    wait: Seconds to wait for another job that has the SQLite file open.
    """
    if str(database).lower().startswith(("http://", "https://")):
        return Client(database)
    if not find_spec("driftband_daemon"):
        raise DriftbandError("a ledger needs the whole package, `driftband`; `driftband-client` has only the clients")
    settings = Settings(has_file=False) if config is None else load(to_path(config))
    from driftband_daemon.app import local  # Only now: the rest of the library needs no database and no server.

    return local.connect(str(database), settings, wait)
