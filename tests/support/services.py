"""Real services for tests: in a thread of this process, which is quick, or as a process of their own."""

import os
import signal
import socket
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import httpx
import uvicorn

from driftband.model.config import parse
from driftband_daemon.app.service import Service
from driftband_daemon.http.app import create_app
from driftband_daemon.http.tokens import BUILT_IN, Tokens
from driftband_daemon.ledger.database import Database
from driftband_daemon.writes import rebuild
from tests.support.programs import eventually, free_port

DRIFTBAND = str(Path(sys.executable).with_name("driftband"))


def command(*arguments, cwd=None, **variables):
    """Run `driftband` to its end."""
    return subprocess.run(
        [DRIFTBAND, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        input="",
    )


def environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("DRIFTBAND_")} | variables


class Reachable:
    """Short ways to call the API. Each asserts that the call succeeds; `http` is for those that should not."""

    def _connect(self, port, token):
        self.url = f"http://127.0.0.1:{port}"
        headers = {"authorization": f"Bearer {token}"} if token else {}
        # No TLS is used, and loading the certificates would take longer than starting a service.
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, verify=False, trust_env=False)

    def get(self, path, **query):
        return _succeeded(self.http.get(path, params=query)).json()

    def post(self, path, body, **query):
        return _succeeded(self.http.post(path, json=body, params=query)).json()

    def predict(self, stream, rows):
        return self.post(f"/v1/streams/{stream}/predictions", rows)

    def observe(self, stream, rows, **query):
        return self.post(f"/v1/streams/{stream}/outcomes", rows, **{"wait": True} | query)

    def status(self, stream):
        return self.get(f"/v1/streams/{stream}")

    def history(self, stream, **query):
        return self.get(f"/v1/streams/{stream}/history", **{"limit": 10_000} | query)["items"]

    def rebuild(self, stream):
        self.post(f"/v1/streams/{stream}/rebuild", {})
        eventually(lambda: not self.status(stream)["rebuilding"])

    def metrics(self):
        """Each sample's value, by its name and labels as they are written."""
        lines = _succeeded(self.http.get("/metrics")).text.splitlines()
        return {line.rpartition(" ")[0]: float(line.rpartition(" ")[2]) for line in lines if not line.startswith("#")}


class ThreadService(Reachable):
    def __init__(self, database_url, settings="", role="all", token="", read_token="", metrics_token="", **variables):
        self.database_url, self.database = database_url, Database(database_url)
        settings = parse(tomllib.loads(settings)) if isinstance(settings, str) else settings
        self.service = Service(self.database, settings, role)
        assert self.service.try_to_open()
        self.service.prepare()
        listener = socket.create_server(("127.0.0.1", 0))
        tokens = Tokens()
        tokens.load(settings.tokens, dict(zip(BUILT_IN, (token, read_token, metrics_token), strict=True)) | variables)
        app = create_app(self.service, tokens)
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", ws="none"))
        self._connect(listener.getsockname()[1], token)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)
        self._thread.start()

    def rebuild(self, stream):
        """Without waiting for the worker's next turn."""
        self.post(f"/v1/streams/{stream}/rebuild", {})
        self.catch_up(stream)

    def catch_up(self, stream):
        """Finish the rebuild that is under way, and take in the revisions that wait."""
        while self.service.writer.run(stream, rebuild.step):
            pass
        self.service.writer.run(stream, rebuild.begin_if_idle)
        while self.service.writer.run(stream, rebuild.step):
            pass

    def reload(self, settings):
        self.service.reload(lambda: parse(tomllib.loads(settings)))

    def stop(self):
        if self._thread.is_alive():
            self.http.close()
            self.service.stopping.set()
            self._server.should_exit = True
            self._thread.join()
            self.service.close()
            self.database.close()


class ProcessService(Reachable):
    """`driftband serve`, or another command that takes `--port`, run in `folder`."""

    def __init__(self, folder, *arguments, port=None, program=DRIFTBAND, **variables):
        self.port = port or free_port()
        self.log = Path(folder, f"service-{self.port}.log")
        with self.log.open("a") as log:
            line = [program, *map(str, arguments), "--port", str(self.port)]
            self.process = subprocess.Popen(line, cwd=folder, env=environment(**variables), stdout=log, stderr=log)
        self._connect(self.port, variables.get("DRIFTBAND_TOKEN"))

    def wait_until_ready(self):
        eventually(self.is_ready, 240)
        return self

    def is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.http.get("/-/ready").status_code == 200
        except httpx.TransportError:
            return False

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.http.close()
        self.process.send_signal(how)
        return self.process.wait(60)


def _succeeded(response):
    assert response.status_code == 200, response.text
    return response
