import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from driftband import Monitor
from driftband.model.config import load, parse, stream_settings, with_values
from driftband.model.errors import SettingsError
from driftband.model.settings import Section, Settings, StreamSettings, percent, seconds

CONFIG = Path(__file__).parents[1] / "config.toml"


def test_the_example_file_holds_the_defaults_and_names_every_setting():
    assert load(CONFIG) == Settings()
    pages = [CONFIG.parent / "docs" / f"{name}.md" for name in ("settings", "sql", "prometheus-sources")]
    for text in (CONFIG.read_text(), "".join(page.read_text() for page in pages)):
        for section in Section.__subclasses__():
            for key in section.__struct_fields__:
                assert re.search(rf"^(# )?{key} = |`{key}`|\.{key}\]", text, re.MULTILINE), key


def test_a_stream_overrides_the_defaults_key_by_key():
    settings = parse(tomllib.loads("[defaults]\nwindow = 9\nlevels = [0.5]\n[streams.a]\nlevels = [97.5, 0.8]"))
    assert (settings.stream("a").window, settings.stream("a").levels) == (9, (0.8, 0.975))
    assert settings.stream("other").levels == (0.5,)
    assert [percent(level) for level in (0.9, 0.975, 0.57, 0.999)] == ["90", "97.5", "57", "99.9"]


def test_the_sections_that_match_a_stream_apply_from_the_most_general_to_its_own():
    settings = parse(
        tomllib.loads("""
            defaults = {window = 9, minimum = 0}
            [streams]
            "eta.eu.*" = {levels = [95], alert_labels = {region = "eu"}}
            "eta.*" = {levels = [80], quantiles = "hub", alert_labels = {team = "eta"}}
            "eta.eu.bikes" = {window = 5, alert_labels = {region = "nl"}}
            "*.cold" = {maximum = 5}
            "sun.*" = {minimum = 10}
        """)
    )
    us, cars, bikes = map(settings.stream, ("eta.us", "eta.eu.cars", "eta.eu.bikes"))
    assert (us.window, us.levels, len(us.quantiles), us.alert_labels) == (9, (0.8,), 23, {"team": "eta"})
    assert (cars.window, cars.levels, cars.alert_labels) == (9, (0.95,), {"team": "eta", "region": "eu"})
    assert (bikes.window, bikes.levels, bikes.alert_labels) == (5, (0.95,), {"team": "eta", "region": "nl"})
    assert settings.stream("eta") == settings.stream("beta.us") == settings.defaults
    assert (settings.stream("eta.cold").maximum, settings.stream("eta.cold").levels) == (5, (0.8,))
    with pytest.raises(SettingsError, match=r"sun\.cold disagree on `minimum`"):
        settings.stream("sun.cold")


def test_receivers_come_from_the_environment_only_when_they_are_needed(monkeypatch):
    notify = parse({"notify": {"slack": ["https://a"], "slack_env": "HOOKS"}}).notify
    with pytest.raises(SettingsError, match=r"`notify\.slack_env`"):
        notify.urls()
    monkeypatch.setenv("HOOKS", "https://b/1,2, https://c\n")
    assert notify.urls()["slack"] == ("https://a", "https://b/1,2", "https://c")


def test_retain_takes_months_and_years_and_stored_minutes_stay_minutes():
    days = [seconds(stream_settings(retain=text).retain) / 86_400 for text in ("12mo", "1y", "43200s")]
    assert days == [365.25, 365.25, 0.5]
    stored = with_values(StreamSettings(), {"retain": "1m"})
    assert seconds(stream_settings(stored, window=9).retain) == 60


@pytest.mark.parametrize("level", [-0.9, 0, 1, 100, 1.5, 49, float("nan")])
def test_a_bad_level_is_refused_by_name(level):
    with pytest.raises(SettingsError, match="`levels`"):
        stream_settings(levels=[level])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('revision = "2"', "`revision` is a whole number"),
        ("[sever]", "`sever`; the nearest known one is `server`"),
        ("[server]\nport = 'x'", "`server.port`"),
        ("server = 1", "`server` must be a table"),
        ("[worker]\nsettle_every = '0s'", "`worker.settle_every`"),
        ("[defaults]\nmethod = 'acy'", "`defaults.method`: .*choose from aci, auto"),
        ("[defaults]\nlevels = [0.9, 90]", "`defaults.levels`: a level is given twice"),
        ("[defaults]\ntimezone = 'Europe'", "`defaults.timezone`"),
        ("[defaults]\nminimum = 1\n[streams.a]\nmaximum = 0", "`streams.a.minimum`"),
        ("[defaults]\nalert_labels = {model = 'eta'}", "sets the label 'model' itself"),
        ("[streams.'a b']", "`streams.a b`"),
        ("[defaults]\nretain = '1m'", '`defaults.retain`: .*"1mo" for months, or "60s" for minutes'),
        ("[streams.'a.*']\nretain = '6 M'", '"6mo" for months, or "360s"'),
        ("[streams.'a.*']\nwindow = 0", r"`streams.a.\*.window`"),
        ("[streams.'a.*'.source]\nurl = 'x'", "belongs to one stream"),
        ("[tokens.a]\nenv = 'A'", "`tokens.a`: .*`streams`"),
        ("[tokens.a]\nenv = 's3-cret'\nstreams = ['a']", "`tokens.a.env`: is the name of a variable"),
        ("[tokens.a]\nenv = 'A'\nstreams = ['a, b']", "`tokens.a.streams`"),
        ("[tokens.a]\nenv = 'A'\nstreams = ['a']\ncan = 'all'", "choose from admin, read, write"),
        ("[defaults", "settings.toml"),
    ],
)
def test_a_bad_file_names_its_key(tmp_path, text, message):
    path = tmp_path / "settings.toml"
    path.write_text(text, encoding="utf-8-sig")
    with pytest.raises(SettingsError, match=message):
        load(path)


def test_levels_from_arithmetic_are_the_levels_meant():
    assert stream_settings(levels=list(map(float, np.arange(0.05, 1, 0.05)))).levels == tuple(
        n / 20 for n in range(1, 20)
    )
    monitor = Monitor(method="rolling", levels=np.arange(0.05, 1, 0.05)[-1:])
    for error in range(1, 20):
        monitor.predict(id=error, prediction=0)
        monitor.observe(id=error, outcome=error)
    assert monitor.predict(prediction=0)["intervals"] == [{"level": 0.95, "lower": -19, "upper": 19}]


@pytest.mark.parametrize(("score", "level", "needed"), [("absolute", 0.9, 9), ("signed", 0.9, 19), ("lac", 0.999, 999)])
def test_a_file_needs_a_window_that_can_bound_its_level(score, level, needed):
    stream = {"method": "rolling", "score": score, "levels": [0.5, level]}
    assert parse({"streams": {"a": stream | {"window": needed}}}).stream("a").window == needed
    with pytest.raises(SettingsError, match=f"`streams.a.window`: the level {level} needs at least {needed},"):
        parse({"streams": {"a": stream | {"window": needed - 1}}})
