"""Settings belong to the ledger: no replica changes them by accident, and requests can."""

import json
import math
from datetime import UTC, datetime, timedelta

import pytest
from structlog.testing import capture_logs
from typer.testing import CliRunner

from driftband import Client, DriftbandError
from driftband.model.config import load
from driftband_daemon.app.cli import app
from driftband_daemon.jobs import maintenance
from driftband_daemon.writes import configure
from tests.support.programs import eventually, free_port
from tests.support.streams import ROLLING, bounds, sql, teach

pytestmark = pytest.mark.slow
UPPER = ROLLING + '[streams.s]\nlevels = [0.8]\nsides = "upper"\nrecent = 5\n'
OLD, NEW = ROLLING + "levels = [0.5]", ROLLING + "levels = [0.8]"


@pytest.fixture
def saved(tmp_path):
    """The settings of a file that has just been written."""

    def saved(text):
        (tmp_path / "saved.toml").write_text(text)
        return load(tmp_path / "saved.toml")

    return saved


@pytest.fixture
def no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return load(None)


def put(service, values, stream="s"):
    return service.http.put(f"/v1/streams/{stream}/settings", json=values)


def levels(service, stream="s"):
    return service.get(f"/v1/streams/{stream}/settings")["levels"]


def changes(service, stream="s"):
    return [
        (item["origin"], item["changed"]) for item in service.get(f"/v1/streams/{stream}/settings/changes")["items"]
    ]


def disagrees(service):
    return service.metrics()["driftband_settings_disagree"] == 1


def test_a_replica_without_a_file_changes_nothing_and_follows_the_ledger_s(database_url, start, no_file):
    first = start(UPPER + "[streams.later]\nlevels = [0.7]")
    teach(first, range(1, 10))
    before = first.get("/v1/streams/s/settings"), changes(first)
    first.stop()

    bare = start(no_file)
    assert (bare.get("/v1/streams/s/settings"), changes(bare)) == before
    assert bounds(bare.predict("s", {"prediction": 0})) == [[None, 8]]
    assert bare.predict("later", {"prediction": 0})["intervals"][0]["level"] == 0.7
    assert bare.service.settings.stream("s").recent == 5
    assert not disagrees(bare)


def test_a_replica_without_a_file_queues_notifications_for_the_others(start, no_file):
    start(f'[defaults]\nmethod = "split"\nwindow = 20\n[notify]\nwebhook = ["http://127.0.0.1:{free_port()}/"]').stop()
    bare = start(no_file)
    teach(bare, range(20))
    teach(bare, [100] * 200, prefix="far")
    assert "coverage" in bare.status("s")["alarms"]
    assert sql(bare, "SELECT receiver FROM outbox")[0][0].startswith("webhook-")


@pytest.mark.parametrize("text", [OLD, "[server]\nport = 1"], ids=["earlier", "blank"])
def test_a_fresh_copy_of_an_old_file_takes_nothing_back_until_its_revision_is_raised(
    database_url, start, saved, text, tmp_path
):
    def check():
        arguments = ["check", "--config", str(tmp_path / "saved.toml"), "--database", database_url]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    service = start(OLD)
    teach(service, range(1, 10))
    service.reload(NEW)
    service.stop()

    old = start(saved(text))
    with capture_logs() as logged:
        old.service.reload(lambda: saved(text))
    assert (levels(old), levels(old, "new"), disagrees(old)) == ([0.8], [0.8], True)
    old.stop()
    [warning] = [entry["cause"] for entry in logged if entry["event"] == "settings_not_adopted"]
    assert "put `revision = 1` on its first line" in warning
    assert warning in check()

    wanted = list(saved(text).defaults.levels)
    for file in (f"revision = 1\n{text}", text, NEW):  # The last is now the old replica's.
        back = start(saved(file))
        assert (levels(back), disagrees(back)) == (wanted, file == NEW)
        back.stop()
    assert "`revision = 2`" in check()


def test_a_replica_whose_file_was_not_adopted_deletes_nothing(database_url, start):
    def kept(file):
        service = start(file, role="api")
        maintenance.delete_old_rows(service.service.writer, service.service.schedule.task("retain"), 2**60)
        count = len(service.history("s"))
        service.stop()
        return count

    teach(service := start(OLD), range(1, 10))
    service.stop()
    start(retaining := OLD + '\nretain = "1d"', role="api").stop()
    assert (kept(OLD), kept(retaining)) == (9, 0)


def test_only_a_replica_that_is_up_to_date_goes_back_by_an_edit(postgres_url, start):
    start(ROLLING + "levels = [0.6]").stop()
    old = start(OLD)
    teach(old, range(1, 10))
    new = start(NEW)
    old.reload(OLD)
    old.reload(ROLLING + "levels = [0.6]")
    assert (levels(new), disagrees(old), disagrees(new)) == ([0.8], True, False)
    assert bounds(old.predict("s", {"prediction": 0})) == [[-8, 8]]

    new.reload(OLD)
    eventually(lambda: levels(old) == [0.5])
    assert changes(new)[1:] == [("file", {"levels": [0.8]}), ("file", {"levels": [0.5]})]


def test_an_adoption_that_was_cut_short_is_finished(start, monkeypatch, no_file):
    service = start(OLD)
    teach(service, range(1, 10))
    with monkeypatch.context() as patch:
        patch.setattr(configure, "follow_file", lambda stream: None)
        service.reload(NEW)
        service.stop()
    bare = start(no_file)
    eventually(lambda: levels(bare) == [0.8])


def test_a_request_configures_a_stream_that_the_file_does_not_name(database_url, start):
    service = start(ROLLING)
    teach(service, range(1, 10))
    assert put(service, {"levels": [80], "maximum": 5}).json()["levels"] == [0.8]
    assert bounds(service.predict("s", {"prediction": 0})) == [[-8, 5]]
    assert put(service, service.get("/v1/streams/s/settings"), "twin").json() == service.get("/v1/streams/s/settings")
    put(service, {"maximum": None})
    put(service, {"levels": [0.8]})
    service.stop()

    service = start(ROLLING + "window = 100")
    assert bounds(service.predict("s", {"prediction": 0})) == [[-8, 8]]
    service.reload(ROLLING + "window = 100\n[streams.s]")
    assert [change for change in changes(service) if change[1]] == [
        ("created", {"method": "rolling"}),
        ("request", {"levels": [0.8], "maximum": 5}),
        ("request", {"maximum": None}),
        ("file", {"window": 100}),
        ("file", {"levels": [0.9]}),
    ]


def test_a_recorded_step_outlives_a_file_that_states_none(start):
    service = start(UPPER)
    assert put(service, {"step": "1h"}).json()["levels"] == [0.8]
    service.reload(UPPER + "window = 100")
    assert service.get("/v1/streams/s/settings")["step"] == "1h"
    service.reload(UPPER + 'step = "1d"')
    assert (service.get("/v1/streams/s/settings")["step"], put(service, {"step": "1h"}).status_code) == ("1d", 409)


def test_retention_that_a_request_sets_runs(start):
    service = start(ROLLING)
    teach(service, range(1, 10))
    put(service, {"retain": "500ms"})
    eventually(lambda: not service.history("s"))


@pytest.mark.parametrize(
    ("stream", "values", "status", "words"),
    [
        ("s", {"window": 9}, 409, "change it there"),
        ("t", {"levles": [0.8]}, 422, "`levels`"),
        ("t", {"levles": None}, 422, "`levels`"),
        ("t", {"minimum": 2, "maximum": 1}, 422, "not below"),
        ("t", {"score": "aps"}, 422, "do not suit"),
        ("t", {"source": {"url": "sqlite://", "predictions": "", "outcomes": ""}}, 422, "only in the settings file"),
        ("new", {"timezone": "Mars"}, 422, "IANA"),
        ("new", {"group_by": ["x" * 70_000]}, 413, "at most"),
        ("new", [], 422, "object"),
    ],
)
def test_a_bad_request_changes_nothing(start, stream, values, status, words):
    service = start(UPPER)
    teach(service, [1], "t")
    response = put(service, values, stream)
    assert (response.status_code, words in response.json()["detail"]) == (status, True), response.text
    assert [item["stream"] for item in service.get("/v1/streams")["items"]] == ["t"]
    assert len(changes(service, "t")) == 1


def test_the_client_and_the_command_configure_too(database_url, start, tmp_path, monkeypatch):
    def run(*arguments):
        return CliRunner().invoke(app, ["settings", "s", *arguments], catch_exceptions=False).stdout

    monkeypatch.chdir(tmp_path)
    service = start(ROLLING)
    teach(service, range(1, 10))
    with Client(service.url) as client:
        assert client.configure("s", sides="upper", minimum=0) == client.settings("s")
        assert 'timezone = "Asia/Tokyo"' in run("levels=[0.8]", "timezone=Asia/Tokyo", "--url", service.url)
        assert json.loads(run("minimum=", "--database", database_url, "--json"))["sides"] == "upper"
        assert client.settings("s").minimum == -math.inf
        assert bounds(client.predict("s", prediction=0)) == [[None, 8]]
        assert json.loads(run("--changes", "--database", database_url, "--json"))["items"] == client.settings_changes(
            "s"
        )
    assert "levels = [0.8]" in run("--changes", "--url", service.url)
    with pytest.raises(DriftbandError, match="`window`"):
        run("window=many", "--database", database_url)


def test_patterns_reach_old_and_new_streams_on_a_replica_without_the_file(start, no_file):
    first = start(OLD)
    first.predict("eta.old", {"prediction": 1})
    first.reload(OLD + '\n[streams."eta.*"]\nlevels = [80]\nalert_labels = {team = "eta"}')
    first.stop()
    service = start(no_file)
    service.predict("eta.new", {"prediction": 1})
    assert [levels(service, name) for name in ("eta.old", "eta.new", "eta.unborn", "s")] == [[0.8]] * 3 + [[0.5]]
    assert service.metrics()['driftband_predictions_total{stream="eta.new",team="eta"}'] == 1
    assert put(service, {"levels": [0.7]}, "eta.new").json()["levels"] == [0.7]
    assert put(service, {"levels": None}, "eta.new").json()["levels"] == [0.8]


def test_a_request_cannot_retain_minutes_but_a_ledger_that_does_goes_on(start):
    service = start(OLD)
    assert '"1mo" for months, or "60s"' in put(service, {"retain": "1m"}).json()["detail"]
    service.service.writer.run("s", lambda stream: configure.apply_request(stream, {"retain": "1m"}), create=True)
    service.reload(NEW)
    assert put(service, {"window": 9}).json().items() >= {"retain": "1m", "levels": [0.8]}.items()


def test_check_says_what_a_file_would_change_and_delete(start, database_url, tmp_path):
    def check(*options):
        arguments = ["check", "--config", str(tmp_path / "next.toml"), "--database", database_url, *options]
        return CliRunner().invoke(app, arguments).stdout

    def rows(days, **fields):
        return [{"time": (datetime.now(UTC) - timedelta(day)).isoformat(), "id": day} | fields for day in days]

    service = start(OLD)
    for name in ("s", "same"):
        service.predict(name, rows([90, 50, 45, 40, 20, 1], prediction=0))
        service.observe(name, [row | {"known_at": row["time"]} for row in rows([50, 45, 40, 20, 1], outcome=1)])
    (tmp_path / "next.toml").write_text(text := OLD + '\n[streams.s]\nretain = "1mo"\nminimum = 0')
    old, new = {"minimum": None, "retain": None}, {"minimum": 0, "retain": "1mo"}
    assert json.loads(check("--json"))["changes"] == [
        {"stream": "s", "old": old, "new": new, "rebuilds": True, "deletes": 3}
    ]
    assert 's: retain from null to "1mo"\n  s would be rebuilt.\n  s would have 3 rows deleted' in check()
    assert len(service.history("s")) == 6
    service.reload(text)
    eventually(lambda: not service.status("s")["rebuilding"])
    service.reload(text)  # Which starts the jobs afresh.
    eventually(lambda: len(service.history("s")) == 3)
    assert "They change 0 streams" in check()
