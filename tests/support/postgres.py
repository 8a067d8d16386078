"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
from sqlalchemy import make_url

from tests.support.programs import eventually, free_port, require

_USER = "postgres" if os.geteuid() == 0 else None  # The servers refuse to run as root.


class Postgres:
    def __init__(self):
        self._programs = Path(require("initdb", package="postgresql")).resolve().parent
        self._folder = Path(tempfile.mkdtemp(prefix="driftband-postgres-"))
        if _USER:
            shutil.chown(self._folder, _USER)
        self._port = free_port()
        self.url = f"postgresql://driftband@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "--username=driftband", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()

    def start(self):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c max_connections=200"
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "--options", options)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "--wait", "--mode", mode)

    def process(self):
        return int((self._folder / "data/postmaster.pid").read_text().split()[0])

    @contextmanager
    def frozen(self):
        """Stop this server's processes where they are. Its sockets stay open, and nothing answers."""
        main = self.process()
        os.kill(main, signal.SIGSTOP)
        children = subprocess.run(["pgrep", "-P", str(main)], capture_output=True, check=True).stdout.split()
        try:
            for child in children:
                os.kill(int(child), signal.SIGSTOP)
            yield
        finally:
            for process in (*children, main):
                os.kill(int(process), signal.SIGCONT)

    def close(self):
        if (self._folder / "data/postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [self._programs / program, "--pgdata", self._folder / "data", *arguments]
        subprocess.run(command, user=_USER, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


@contextmanager
def pgbouncer(server_url, connections):
    """The URL of a PgBouncer in transaction mode, which shares so many connections to that server."""
    program, url, port = require("pgbouncer", package="pgbouncer"), make_url(server_url), free_port()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        settings = Path(folder, "pgbouncer.ini")
        settings.write_text(
            f"[databases]\n{url.database} = host={url.host} port={url.port} user={url.username}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {connections}\nserver_round_robin = 1\n"
        )
        with subprocess.Popen([program, "--quiet", settings], user=_USER) as process:
            try:
                eventually(lambda: _listens(port))
                yield url.set(port=port).render_as_string()
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def empty_ledger(server_url):
    """The URL of a schema of its own on that server. Unlike a database, a schema works on Citus too."""
    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    url = make_url(server_url).update_query_dict({"options": f"-csearch_path={schema}"})
    try:
        yield url.render_as_string(hide_password=False)
    finally:
        with psycopg.connect(server_url, autocommit=True) as connection:
            connection.execute(f"DROP SCHEMA {schema} CASCADE")
