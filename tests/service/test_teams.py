"""Several teams on one service."""

import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter

import pandas as pd
import pytest
from structlog.testing import capture_logs

from driftband import Client
from driftband.model.errors import SettingsError
from driftband.model.settings import TokenSettings
from driftband_daemon.http import app
from driftband_daemon.http.tokens import Tokens
from driftband_daemon.reads import audit
from driftband_daemon.writes import writer
from tests.support.programs import eventually
from tests.support.streams import ROLLING, hour, sql, teach

RIGHTS = ("read", "write", "admin")
TEAMS = ROLLING + "".join(
    f'[tokens.{name}]\nenv = "{name.upper()}"\nstreams = ["{team}.*"]\ncan = "{can}"\n'
    for name, team, can in [*((f"eta_{can}", "eta", can) for can in RIGHTS), ("secret_team", "secret", "admin")]
)
VALUES = {f"ETA_{can.upper()}": f"t-{can}" for can in RIGHTS} | {"SECRET_TEAM": "t-other"}
ADMIN_ONLY = {("put", "/v1/streams/{stream}/settings"), ("delete", "/v1/streams/{stream}")}


def ask(service, token, method, path, **options):
    return service.http.request(method, path, headers={"authorization": f"Bearer {token}"}, **options)


def routes(service):
    return [(method, path) for path, methods in service.get("/openapi.json")["paths"].items() for method in methods]


def test_every_route_checks_the_stream_and_the_right(start):
    service = start(TEAMS, token="root", **VALUES)
    for name in ("eta.a", "secret.a"):
        teach(service, [1], name)
    for method, path in routes(service):
        if "{stream}" not in path:
            assert method == "get", f"say here who may {method} {path}"
            continue
        url = re.sub(r"{(?!stream)\w+}", "1", path)
        there, absent = (
            ask(service, "t-admin", method, url.format(stream=name), json={}) for name in ("secret.a", "secret.b")
        )
        assert (there.status_code, there.text) == (403, absent.text), path
        needed = "read" if method == "get" else "admin" if (method, path) in ADMIN_ONLY else "write"
        for can in RIGHTS:
            reply = ask(service, f"t-{can}", method, url.format(stream="eta.a"), json={})
            assert (reply.status_code == 403) == (RIGHTS.index(can) < RIGHTS.index(needed)), (can, method, path)
    assert service.status("secret.a")["settled"] == 1


def test_no_list_shows_another_team(start, database_url):
    # The name of this total matches `eta.*`, but its parent's does not.
    settings = TEAMS + '[streams."*"]\noutcome_within = "1ms"\n[streams.eta]\ntotals = [[1, 2]]\n'
    service = start(settings + '[streams."eta.a"]\ntotals = [[1, 3]]', token="root", **VALUES)
    for name in ("eta.a", "secret.a", "eta"):
        service.predict(name, {"time": hour(1), "issued_at": hour(0), "horizon": 1, "prediction": 1})
    assert ask(service, "t-other", "put", "/v1/streams/secret.a/settings", json={"recent": 9}).status_code == 200
    eventually(lambda: len({alert["stream"] for alert in service.get("/v1/alerts")["items"]}) == 3)
    for _, path in routes(service):
        if "{" not in path and path != "/openapi.json":
            everything, own = service.http.get(path).text, ask(service, "t-read", "get", path)
            assert own.status_code == 200
            assert not re.search(r'secret|"eta"|eta\.total', own.text), path
            assert ("secret" in everything) == (not path.startswith("/-/")), path

    def items(path, **query):
        return ask(service, "t-read", "get", path, params=query).json()

    assert [each["stream"] for each in items("/v1/streams")["items"]] == ["eta.a", "eta.a.total-1-3"]
    assert (items("/v1/page/overview")["streams"], items("/v1/page/overview")["pending"]) == (2, 1)
    page = items("/v1/alerts", limit=1)
    assert ([alert["stream"] for alert in page["items"]], page["next_cursor"]) == (["eta.a"], None)
    assert items("/v1/alerts", stream="secret.a") == items("/v1/alerts", stream="secret.b")
    assert items("/v1/streams/eta.total-1-2")["status"] == 403
    assert 'driftband_predictions_total{stream="eta.a"} 1' in ask(service, "t-read", "get", "/metrics").text
    counted = 'driftband_request_errors_total{code="403",route="/v1/alerts",token="eta_read"}'
    assert service.metrics()[counted] == 2


def test_a_token_that_writes_can_send_frames_but_change_no_step(start):
    service = start(TEAMS, **VALUES)
    days = pd.date_range("2027-01-01", periods=3)
    with Client(service.url, token="t-write") as client:
        client.predict("eta.a", pd.DataFrame({"unique_id": "a", "ds": days, "Naive": 1.0}))
        assert client.settings("eta.a").step == "1d"
    assert ask(service, "t-write", "put", "/v1/streams/eta.a/settings", json={"step": "1h"}).status_code == 403
    assert service.http.get("/v1/streams").status_code == 401


def loaded(named=(), **variables):
    tokens = Tokens()
    tokens.load({name: TokenSettings(env=name.upper(), streams=("*",)) for name in named}, variables)
    return tokens


def test_each_value_of_a_token_works():
    tokens = loaded(["a"], DRIFTBAND_TOKEN=" new, old,\n", A="1,2")
    found = [tokens.find(value) for value in (b"new", b"old", b"1", b"2", b"1,2", b"", b"1,3")]
    assert [grant and grant.name for grant in found] == ["DRIFTBAND_TOKEN"] * 2 + ["a"] * 3 + [None] * 2


def test_a_password_that_happens_to_hold_a_comma_is_one_value():
    tokens = loaded(DRIFTBAND_TOKEN="x,9f!Qz#7rT0@kLm")
    assert tokens.find(b"x,9f!Qz#7rT0@kLm")
    assert not tokens.find(b"x")


@pytest.mark.parametrize(
    ("named", "variables", "message"),
    [
        ([], {"DRIFTBAND_METRICS_TOKEN": "a"}, "needs DRIFTBAND_TOKEN"),
        ([], {"DRIFTBAND_READ_TOKEN": "a"}, "needs DRIFTBAND_TOKEN"),
        ([], {"DRIFTBAND_TOKEN": "a", "DRIFTBAND_METRICS_TOKEN": "a"}, "must differ"),
        ([], {"DRIFTBAND_TOKEN": " , "}, "has no value"),
        (["a"], {"DRIFTBAND_TOKEN": "x,y", "A": "y,z"}, "must differ"),
        (["a"], {"DRIFTBAND_TOKEN": "x"}, "the token a has no value"),
    ],
)
def test_tokens_that_are_missing_or_shared_are_refused(named, variables, message):
    with pytest.raises(SettingsError, match=message):
        loaded(named, **variables)


def test_a_reload_withdraws_a_token_but_never_the_last(launch, tmp_path):
    def reload(text, event):
        (tmp_path / "config.toml").write_text(text)
        service.process.send_signal(signal.SIGHUP)
        eventually(lambda: event in service.log.read_text())
        return [ask(service, token, "get", "/v1/streams").status_code for token in ("t-read", "t-other", "none")]

    (tmp_path / "config.toml").write_text(TEAMS)
    service = launch("serve", **VALUES)
    assert reload(TEAMS.partition("[tokens.secret_team]")[0], "settings_reloaded") == [200, 401, 401]
    assert reload(ROLLING, "reload_failed") == [200, 401, 401]
    assert not any(value in service.log.read_text() for value in VALUES.values())


def test_the_audit_trail_says_who_did_what_and_outlives_the_stream(start, database_url):
    def act(token, method, path, **options):
        assert ask(service, token, method, f"/v1/streams/eta.a{path}", **options).status_code == 200

    service = start(TEAMS + '[streams."eta.*"]\ntotals = [[1, 2]]\noutcome_within = "1ms"', token="root", **VALUES)
    teach(service, [1, 2], "eta.a", series="Jane", issued_at=hour(0), horizon=3)
    service.predict("eta.a", {"prediction": 0, "issued_at": hour(0), "horizon": 3})
    eventually(lambda: service.get("/v1/alerts", firing=True)["items"])
    with capture_logs() as logs:
        act("t-write", "post", "/accept", json={}, params={"alarm": "overdue"})
        act("t-write", "post", "/void", json={"series": "Jane", "reason": "Jane asked"})
        act("t-write", "delete", "/void/1")
        act("t-admin", "put", "/settings", json={"recent": 9})
        act("t-admin", "delete", "", params={"series": "Jane"})
        act("root", "delete", "")
    trail = ask(service, "t-read", "get", "/v1/audit").json()["items"]
    own = [item for item in reversed(trail) if item["stream"] == "eta.a"]
    assert [{key: item[key] for key in item.keys() - {"at", "stream"}} for item in own] == [
        {"actor": "eta_write", "action": "accept", "alarm": "overdue"},
        {"actor": "eta_write", "action": "void", "id": 1, "predictions": 2, "outcomes": 0},
        {"actor": "eta_write", "action": "unvoid", "id": 1},
        {"actor": "eta_admin", "action": "settings", "origin": "request", "changed": {"recent": 9}},
        {"actor": "eta_admin", "action": "erase", "predictions": 2, "outcomes": 2},
        {"actor": "DRIFTBAND_TOKEN", "action": "delete"},
    ]
    who = itemgetter("stream", "action", "actor")
    assert sorted(who(line) for line in logs if line["event"] == "audit") == sorted(map(who, trail))
    assert "Jane" not in str(trail) + str(logs)
    assert ask(service, "t-other", "get", "/v1/audit").json()["items"] == []
    with Client(service.url, token="t-read") as client:
        assert client.audit(stream="eta.a", actor="eta_admin", action="erase") == [own[4]]
    pages = [service.get("/v1/audit", limit=2)]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(service.get("/v1/audit", limit=2, cursor=cursor))
    assert [item for page in pages for item in page["items"]] == trail


def test_a_flood_of_writes_is_refused_and_another_team_goes_ahead_of_it(start, monkeypatch):
    def send(token, stream):
        path, rows = f"/v1/streams/{stream}/predictions", [{"prediction": 1}] * 10
        return pool.submit(ask, service, token, "post", path, json=rows)

    monkeypatch.setattr(writer, "MOST_WAITING_ROWS", 50)
    monkeypatch.setattr(writer, "LONGEST_WAIT", 3600)
    service, release = start(TEAMS, token="root", **VALUES), threading.Event()
    service.service.writer.submit("busy", lambda stream: release.wait(), create=True)
    with ThreadPoolExecutor(9) as pool:
        try:
            flood = [send("t-other", f"secret.{number}") for number in range(8)]
            eventually(lambda: sum(request.done() for request in flood) == 3)
            modest = send("t-write", "eta.a")
            eventually(lambda: modest.done() or "eta.a" in service.service.writer._queues)
        finally:
            release.set()
    assert sorted(request.result().status_code for request in flood) == [200] * 5 + [503] * 3
    assert modest.result().status_code == 200
    assert ("eta.a",) in sql(service, "SELECT name FROM streams ORDER BY stream LIMIT 3")


def test_a_flood_of_reads_leaves_threads_for_another_team(start, monkeypatch):
    def stuck(database, query, sees):
        if sees("secret.a"):
            release.wait()
        return {}

    monkeypatch.setattr(app, "LONGEST_WAIT", 0.2)
    monkeypatch.setattr(audit, "read", stuck)
    service, release = start(TEAMS, **VALUES), threading.Event()
    with ThreadPoolExecutor(40) as pool:
        try:
            flood = [pool.submit(ask, service, "t-other", "get", "/v1/audit") for _ in range(40)]
            eventually(lambda: sum(request.done() for request in flood) == 40 - app.READS_AT_ONCE)
            assert ask(service, "t-read", "get", "/v1/streams").status_code == 200
        finally:
            release.set()
    assert {request.result().status_code for request in flood} == {200, 503}
