"""A Prometheus, a VictoriaMetrics and an Alertmanager of the tests' own, on loopback."""

import subprocess
from pathlib import Path

import httpx
import yaml

from tests.support.programs import eventually, free_port, require


class _Server:
    def _start(self, folder, program, config, *arguments, port=None):
        Path(folder).mkdir(parents=True, exist_ok=True)
        name, address = Path(program).name, f"127.0.0.1:{port or free_port()}"
        settings, self.log = Path(folder, f"{name}.yml"), Path(folder, f"{name}.log")
        settings.write_text(yaml.safe_dump(config))
        options = (
            [f"--config.file={settings}", f"--web.listen-address={address}"]
            if config
            else [f"-httpListenAddr={address}"]
        )
        self.url = f"http://{address}"
        self.http = httpx.Client(base_url=self.url, timeout=60, verify=False, trust_env=False)
        with self.log.open("a") as log:
            self._process = subprocess.Popen([program, *options, *arguments], stdout=log, stderr=log)
        try:
            eventually(self._is_ready)
        except BaseException:
            self.close()
            raise

    def _is_ready(self):
        assert self._process.poll() is None, self.log.read_text()
        try:
            return self.http.get("/-/ready").status_code == 200
        except httpx.TransportError:
            return False

    def close(self):
        self.http.close()
        self._process.kill()
        self._process.wait()


class Prometheus(_Server):
    """Scrapes `targets` (URLs, or host:port) every second as the job `driftband`, and evaluates the file `rules`.

    It takes up its targets some five seconds after it starts, so wait for results with `eventually`.
    """

    def __init__(self, folder, targets, rules=None, alertmanager=None, token=None, arguments=(), every=None):
        job = {"job_name": "driftband", "static_configs": _static(targets)}
        config = {
            "global": {"scrape_interval": every or "1s", "evaluation_interval": every or "500ms"},
            "scrape_configs": [job | ({"authorization": {"credentials": token}} if token else {})],
            "rule_files": [str(rules)] if rules else [],
            "alerting": {"alertmanagers": [{"static_configs": _static([alertmanager])}] if alertmanager else []},
        }
        storage = f"--storage.tsdb.path={Path(folder, 'prometheus-data')}"
        self._start(
            folder,
            require("prometheus", package="prometheus"),
            config,
            storage,
            "--rules.alert.resend-delay=1s",
            *arguments,
        )

    def query(self, expression):
        """The samples of an instant query, each as `{"metric": labels, "value": [time, text]}`."""
        response = self.http.post("/api/v1/query", data={"query": expression})
        assert response.status_code == 200, response.text
        return response.json()["data"]["result"]


class VictoriaMetrics(_Server):
    def __init__(self, folder, series, arguments=()):
        """`series` is as for `fill`."""
        program = require("victoria-metrics", package="victoria-metrics")
        self._start(folder, program, None, f"-storageDataPath={Path(folder, 'victoria-data')}", *arguments)
        lines = (f"{name} {value} {int(time) * 1000}\n" for name, samples in series.items() for time, value in samples)
        self.http.post("/api/v1/import/prometheus", content="".join(lines)).raise_for_status()
        self.http.get("/internal/force_flush").raise_for_status()


class Alertmanager(_Server):
    """Passes each alert on by itself, and at once, to the URL `webhook`, unless `config` says otherwise."""

    def __init__(self, folder, webhook=None, port=None, config=None):
        config = config or {
            "route": {"receiver": "test", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"},
            "receivers": [{"name": "test", "webhook_configs": [{"url": webhook}] if webhook else []}],
        }
        program = require("prometheus-alertmanager", "alertmanager", package="prometheus-alertmanager")
        storage = f"--storage.path={Path(folder, 'alertmanager-data')}"
        self._start(folder, program, config, storage, "--cluster.listen-address=", port=port)

    def alerts(self):
        """Those that fire."""
        return self.http.get("/api/v2/alerts").json()


def _static(targets):
    return [{"targets": [getattr(target, "url", target).removeprefix("http://") for target in targets]}]


def fill(folder, series):
    """Write blocks for a `Prometheus` in this folder. `series` maps a selector to its (seconds, value) pairs."""
    text = Path(folder, "samples.txt")
    lines = (f"{name} {value} {time}\n" for name, samples in series.items() for time, value in samples)
    text.write_text("".join(lines) + "# EOF\n")
    command = [require("promtool", package="prometheus"), "tsdb", "create-blocks-from", "--max-block-duration=10000h"]
    subprocess.run([*command, "openmetrics", text, Path(folder, "prometheus-data")], check=True, capture_output=True)
