"""A user's first job, end to end. `.ci/run` also lists installs on the lowest dependencies and the newest Python."""

import os
import subprocess

import numpy as np
import polars as pl
import pytest

from tests.support.services import DRIFTBAND, environment
from tests.support.streams import hour

INSTALLS = os.environ.get("DRIFTBAND_INSTALLS", str(DRIFTBAND)).split(os.pathsep)


@pytest.mark.slow
@pytest.mark.parametrize("program", INSTALLS)
def test_the_service_and_the_commands_work(program, postgres_url, launch, tmp_path):
    def run(*arguments):
        finished = subprocess.run(
            [program, *arguments], cwd=tmp_path, env=environment(), capture_output=True, text=True
        )
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    outcomes = np.random.default_rng(0).normal(size=300)
    past = pl.DataFrame({"time": list(map(hour, range(300))), "prediction": 0.0, "outcome": outcomes})
    past.write_csv(tmp_path / "past.csv")
    assert "backtest" in run("--help")
    run("backtest", "past.csv", "--out", "result.csv", "--report", "report.html")
    assert pl.read_csv(tmp_path / "result.csv")["covered_90"].mean() > 0.85

    service = launch("serve", program=program)
    run("import", "past.csv", "--stream", "s", "--url", service.url)
    assert service.stop() == 0
    run("copy", "driftband.db", postgres_url)

    service = launch("serve", "--database", postgres_url, program=program)
    assert service.predict("s", {"time": hour(300), "prediction": 0})["status"] == "ready"
    service.observe("s", {"time": hour(300), "outcome": 0})
    assert service.metrics()['driftband_settled_total{stream="s"}'] == 301
    assert "301" in run("status", "--url", service.url)
    for path in ("/", "/openapi.json", "/runbook", "/v1/streams/s/history?format=csv", "/v1/streams/s/coverage"):
        assert service.http.get(path).status_code == 200, path
