"""A line in the table of fields is all that a new field takes, besides the migration that adds its column."""

import subprocess
import sys

import pytest

PROGRAM = """
import sqlite3
from importlib.machinery import SourceFileLoader

lines = "".join(f'Field("new_{type}", "{type}", "prediction"),' for type in ("integer", "text", "time", "number"))
get_code = SourceFileLoader.get_code

def with_new_fields(loader, name):
    if name != "driftband.model.fields":
        return get_code(loader, name)
    return compile(loader.get_source(name).replace('Field("weight"', lines + 'Field("weight"'), loader.path, "exec")

SourceFileLoader.get_code = with_new_fields

import polars as pl, pytest, driftband
from driftband_daemon.app.cli import app

app(["migrate", "--database", "sqlite:///ledger.db"], standalone_mode=False)
with sqlite3.connect("ledger.db") as ledger:
    for name, type in (("integer", "BIGINT"), ("text", "TEXT"), ("time", "BIGINT"), ("number", "DOUBLE")):
        ledger.execute(f"ALTER TABLE predictions ADD new_{name} {type}")

sent = {"new_integer": 5, "new_text": "a", "new_time": "2027-01-04T09:00:00Z", "new_number": 0.5}
other = {"new_integer": 0, "new_text": "b", "new_time": "2027-01-05", "new_number": 2}
bad = {"new_integer": -1, "new_text": "a\\0", "new_time": "soon", "new_number": float("inf")}
frame = pl.DataFrame([{"id": "framed", "prediction": 1} | sent, {"id": "blank", "prediction": 1}])

with driftband.connect("sqlite:///ledger.db") as client:
    client.configure("s", method="rolling")
    monitor = driftband.Monitor(method="rolling")
    for predict in (monitor.predict, lambda rows: client.predict("s", rows)):
        for id in ("first", "second", "second"):
            predict({"id": id, "prediction": 1} | sent)
        predict(frame)
        predict([{"id": "framed", "prediction": 1} | sent, {"id": "blank", "prediction": 1}])
        for name in sent:
            with pytest.raises(driftband.DriftbandError, match=f"{name}.*differs"):
                predict({"id": "second", "prediction": 1} | sent | {name: other[name]})
            with pytest.raises(driftband.DriftbandError, match=name):
                predict({"id": "bad", "prediction": 1, name: bad[name]})
    assert [{name: item[name] for name in sent if name in item} for item in client.history("s")] == [sent] * 3 + [{}]

monitor.save("saved")
monitor = driftband.Monitor.load("saved")
monitor.predict({"id": "second", "prediction": 1} | sent)
assert monitor.status()["predictions"] == 4
"""


@pytest.mark.slow
def test_a_new_field_of_each_type_is_checked_kept_compared_and_shown(tmp_path):
    finished = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
