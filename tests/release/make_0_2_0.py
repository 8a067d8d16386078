"""Makes the fixtures in `0.2.0/`: what that release stored, what it was sent, and what it answered.

Run it with the released code and the released test helpers, never with today's. It needs PostgreSQL's programs.

    git worktree add ../released 4dc2c41
    PYTHONPATH=. uv run --directory ../released python "$PWD/tests/release/make_0_2_0.py"
"""

import json
import lzma
import signal
import subprocess
import tempfile
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import driftband
from tests.release.make import fill, go_on, rows
from tests.support.postgres import Postgres
from tests.support.programs import eventually, free_port
from tests.support.services import ProcessService

FOLDER = Path(__file__).with_name("0.2.0")
ANSWERS = {"quantiles": [0.1, 0.5, 0.9], "totals": [[1, 3]], "joint": [1, 3]}
STREAMS = {
    "numbers": {"levels": [0.8, 0.9], "timezone": "Europe/Paris"},
    "classes": {},
    "rolling-classes": {"method": "rolling"},
    "models": {},
    "models-rolling": {"method": "rolling"},
    "runs": ANSWERS,
    "runs-rolling": ANSWERS | {"method": "rolling"},
    "runs-totals": {"method": "rolling", "totals": [[1, 3]]},
    "corrected": {"method": "rolling"},
    "cut": {},
    "cut-rolling": {"method": "rolling"},
    "broken": {"method": "split", "window": 100},
    "accepted": {"method": "rolling"},
    "backlog": {"method": "rolling"},
}
MONITORS = ["numbers", "classes", "models-rolling", "runs", "runs-rolling", "runs-totals", "corrected"]
ERASED = "jo@example.com"


def hour(step):
    return next(rows("numbers", step, 1))[1]["time"]


def day(number):
    return (date(2024, 1, 1) + timedelta(days=number)).isoformat()


def run(number):
    """One day's predictions for two series, three days ahead."""
    return [
        {"series": series, "issued_at": day(number), "time": day(number + horizon), "horizon": horizon}
        | {"prediction": 100 + (number + horizon) % 5}
        for series in ("north", "süd")
        for horizon in (1, 2, 3)
    ]


def actuals(number):
    errors = np.random.default_rng(number).normal(0, 2, 2).round(2).tolist()
    return [
        {"series": series, "time": day(number), "outcome": 100 + number % 5 + error}
        for series, error in zip(("north", "süd"), errors, strict=True)
    ]


def fill_runs(predict, observe):
    """As `fill`. The last three runs are left partly settled."""
    for number in range(100):
        replies = predict(run(number))
        observe(actuals(number + 1))
    observe(actuals(103))
    return {
        "sent": {"predictions": run(99), "replies": replies},
        "sent_outcomes": actuals(100),
        "outcomes_of_pending": actuals(101) + actuals(102),
        "predictions_of_early": run(100),
        "next": [(prediction, None) for prediction in run(101)],
    }


def fill_models(name, predict, observe):
    """The model `v2` joins halfway, and predicts every target from then on."""

    def predict_both(sent):
        replies = predict(sent)
        if sent[0]["time"] >= hour(200):
            predict([row | {"model": "v2", "prediction": row["prediction"] + 0.5} for row in sent])
        return replies

    record = fill(name, predict_both, observe)
    record["next"] += [(prediction | {"model": "v2"}, outcome) for prediction, outcome in record["next"]]
    return record


def fill_and_correct(name, predict, observe, void):
    """All that both the service and a `Monitor` can do."""
    if name.startswith("runs"):
        record = fill_runs(predict, observe)
        observe(actuals(50)[0] | {"outcome": 90}, revise=True)
        void(series="north", issued_from=day(60), issued_to=day(61))
        void(series="süd", start=day(70), end=day(71), only="outcomes")
        return record
    record = fill_models(name, predict, observe) if name.startswith("models") else fill(name, predict, observe)
    if name == "corrected":
        for step, values in ((100, [95, 96]), (101, [97])):
            for value in values:
                observe(next(rows(name, step, 1))[1] | {"outcome": value}, revise=True)
        void(start=hour(120), end=hour(130), reason="a broken run")
        predict([prediction | {"prediction": 100} for prediction, _ in rows(name, 120, 4)])
        void(start=hour(140), end=hour(150), only="outcomes", reason="sent in cents")
        observe([outcome | {"outcome": outcome["outcome"] + 1} for _, outcome in rows(name, 140, 4)])
        void(start=hour(160), end=hour(164), only="predictions")
    return record


def keyless(count, seed, times=False):
    errors = np.random.default_rng(seed).normal(0, 2, count).round(2).tolist()
    return [
        {"prediction": 100 + place % 7, "outcome": round(100 + place % 7 + error, 2)}
        | ({"issued_at": day(place)} if times else {})
        for place, error in enumerate(errors)
    ]


def tables():
    """What is imported or seeded, by stream: the call, the rows, and how many of them the release was given."""
    blank = keyless(40, 2)
    blank[5]["outcome"] = None
    return {
        "imported-long": ("import_frame", keyless(160, 1), 150),
        "imported-short": ("import_frame", blank, 30),
        "seeded": ("seed", keyless(40, 3), 30),
        "seeded-timed": ("seed", keyless(40, 4, times=True), 30),
    }


def settings_file(retain=""):
    lines = ["[worker]", 'settle_every = "1d"']  # Only `wait=true` settles, so a backlog stays.
    for name, settings in STREAMS.items():
        lines += [f"[streams.{name}]", *(f"{key} = {json.dumps(value)}" for key, value in settings.items())]
        if retain and name.startswith("cut"):
            lines.append(f'retain = "{retain}"')
    return "\n".join(lines) + "\n"


def fill_ledger(service, client):
    def calls(name):
        return partial(service.predict, name), partial(service.observe, name)

    records = {}
    for name in STREAMS:
        if name.startswith("cut"):
            pairs = rows(name, 0, 200, year=2020)
            kinds = ("prediction", "outcome")
            client.replay(name, [{"at": row["time"], k: row} for p in pairs for k, row in zip(kinds, p, strict=True)])
        records[name] = fill_and_correct(name, *calls(name), partial(client.void, name))

    client.unvoid("corrected", client.void("corrected", start=hour(180), end=hour(190), reason="by mistake")["id"])
    for key in ({"id": ERASED}, {"series": ERASED, "time": hour(0)}):
        client.predict("corrected", key | {"prediction": 1})
        client.observe("corrected", key | {"outcome": 2})
    client.erase("corrected", id=ERASED)
    client.erase("corrected", series=ERASED)
    service.rebuild("corrected")

    for start in range(406, 506, 10):
        predictions, outcomes = zip(*rows("accepted", start, 10), strict=True)
        client.predict("accepted", list(predictions))
        client.observe("accepted", [row | {"outcome": row["outcome"] + 50} for row in outcomes])
    assert client.accept("accepted")
    records["accepted"]["next"] = list(rows("accepted", 506, 2))

    # Its pending rows were sent in the first zone, and their outcomes come in the second.
    client.configure("configured", method="rolling", levels=[0.8], timezone="America/New_York")
    records["configured"] = fill("configured", *calls("configured"))
    client.configure("configured", method="aci", levels=[0.8, 0.95])
    client.configure("configured", timezone="Asia/Kolkata")

    for name, (call, table, count) in tables().items():
        client.configure(name, method="rolling")
        getattr(client, call)(name, table[:count] if call == "seed" else pl.DataFrame(table[:count]))
    return records


def make_ledger(folder, url, save):
    def serve(settings):
        (folder / "config.toml").write_text(settings)
        return ProcessService(folder, "serve", "--database", url).wait_until_ready()

    service = serve(settings_file())
    try:
        with driftband.Client(service.url) as client:
            records = fill_ledger(service, client)
            settings = settings_file(retain=f"{(datetime.now(UTC) - datetime(2022, 1, 1, tzinfo=UTC)).days}d")
            (folder / "config.toml").write_text(settings)
            service.process.send_signal(signal.SIGHUP)
            eventually(lambda: all(len(service.history(name)) == 404 for name in ("cut", "cut-rolling")))
            eventually(lambda: not any(status["rebuilding"] for status in client.streams()))
            # The cut stays, and no later one follows, however much later the tests run.
            (folder / "config.toml").write_text(settings := "revision = 1\n" + settings_file())
            service.process.send_signal(signal.SIGHUP)
            eventually(lambda: client.settings("cut-rolling").retain is None)
            service.observe("backlog", records["backlog"]["outcomes_of_pending"], wait=False)
            stored = {
                status["stream"]: {
                    "status": status,
                    "history": service.history(status["stream"]),
                    "coverage": client.coverage(status["stream"]),
                    "voids": client.voids(status["stream"]),
                    "settings_changes": client.settings_changes(status["stream"]),
                    "rebuild": client.rebuild(status["stream"], start=False),
                }
                for status in client.streams()
            }
            alerts = client.alerts()
        assert stored["backlog"]["status"]["backlog"] == 4
        assert "coverage" in stored["broken"]["status"]["alarms"]
        counters = ("driftband_predictions_total", "driftband_settled_total", "driftband_misses_total")
        metrics = {sample: value for sample, value in service.metrics().items() if sample.startswith(counters)}
        write("openapi.json.xz", json.dumps(service.get("/openapi.json")).encode())
        service.stop()
        save()
        service = serve(settings)
        for name, record in records.items():
            go_on(record, partial(service.predict, name), partial(service.observe, name))
        after = {status["stream"]: status for status in service.get("/v1/streams")["items"]}
    finally:
        service.stop()
    answers = {"settings": settings, "streams": records, "stored": stored, "after": after}
    return answers | {"alerts": alerts, "counters": metrics}


def make_monitor(name):
    monitor = driftband.Monitor(**STREAMS[name])
    record = fill_and_correct(name, monitor.predict, monitor.observe, monitor.void) | {"status": monitor.status()}
    save_monitor(name, monitor)
    go_on(record, monitor.predict, monitor.observe)
    record["after"] = monitor.status()
    if name.startswith("runs"):
        record["total_after"] = monitor.status(total=(1, 3))
    if name == "corrected":  # A correction that reaches back to before the file was saved.
        record["revision"] = next(rows(name, 300, 1))[1] | {"outcome": 200}
        monitor.observe(record["revision"], revise=True)
        record["reply_after_revision"] = monitor.predict(id="last", series="north", horizon=1, prediction=100)
    return record


def make_importing_monitors():
    for name, (call, table, count) in tables().items():
        if call == "import_frame":
            (monitor := driftband.Monitor(method="rolling")).import_frame(pl.DataFrame(table[:count]))
            save_monitor(name, monitor)


def make_spool():
    """Rows that were sent while no service was up."""
    predictions, outcomes = zip(*rows("numbers", 0, 6), strict=True)
    with tempfile.TemporaryDirectory() as folder:
        with driftband.Client(f"http://127.0.0.1:{free_port()}", deadline=1, spool=folder) as client:
            client.predict("spooled", list(predictions))
            client.observe("spooled", list(outcomes))
            client.observe("spooled", outcomes[0] | {"outcome": 1}, revise=True)
        files = {path.name: path.read_text() for path in Path(folder).iterdir()}
    write("spool.json.xz", json.dumps(files).encode())
    return {"predictions": predictions, "outcomes": [1, *(row["outcome"] for row in outcomes[1:])]}


def save_monitor(name, monitor):
    with tempfile.TemporaryDirectory() as folder:
        monitor.save(Path(folder, "saved"))
        write(f"{name}.driftband.xz", Path(folder, "saved").read_bytes())


def write(name, data):
    (FOLDER / name).write_bytes(lzma.compress(data))


def main():
    FOLDER.mkdir(exist_ok=True)
    answers = {"monitors": {name: make_monitor(name) for name in MONITORS}, "spool": make_spool(), "tables": tables()}
    make_importing_monitors()
    with tempfile.TemporaryDirectory() as name, closing(Postgres()) as server:
        folder = Path(name)
        dump = ["pg_dump", "--no-owner", "--no-privileges", "--rows-per-insert=1000", server.url]
        file = folder / "ledger.db"
        answers |= {
            "sqlite": make_ledger(folder, f"sqlite:///{file}", lambda: write("ledger.sqlite.xz", file.read_bytes())),
            "postgres": make_ledger(folder, server.url, lambda: write("ledger.sql.xz", subprocess.check_output(dump))),
        }
    write("answers.json.xz", json.dumps(answers).encode())


if __name__ == "__main__":
    main()
