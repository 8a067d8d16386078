"""Opens the fixtures that `make.py` and `make_0_2_0.py` made with the released code."""

import json
import lzma
import re
from functools import cache
from pathlib import Path
from statistics import NormalDist

import numpy as np
import psycopg
import pytest

ERRORS = NormalDist(0, 2)  # What the fixtures' errors were drawn from.


def read(name, release="0.1.0"):
    return lzma.decompress((Path(__file__).with_name(release) / f"{name}.xz").read_bytes())


@cache
def answers(release="0.1.0"):
    return json.loads(read("answers.json", release))


def restore(url, release="0.1.0"):
    """Put the released ledger in an empty database, and return what the release answered from it."""
    if url.startswith("sqlite"):
        Path(url.removeprefix("sqlite:///")).write_bytes(read("ledger.sqlite", release))
        return answers(release)["sqlite"]
    # Without psql's own commands, and into the schema that the URL names.
    script = re.sub(r"(?m)^(\\|SELECT pg_catalog.set_config).*$", "", read("ledger.sql", release).decode())
    with psycopg.connect(url) as connection:
        connection.execute(script.replace("public.", ""))
    return answers(release)["postgres"]


def as_released(now, released):
    """Today's answer without the fields that have been added since, so that it can be compared with the release's."""
    if isinstance(now, dict) and isinstance(released, dict):
        return {key: as_released(now[key], released[key]) for key in released if key in now}
    if isinstance(now, list | tuple) and isinstance(released, list) and len(now) == len(released):
        return list(map(as_released, now, released))
    return now


def counters(status):
    levels = [(level["level"], level["coverage"]) for level in status["levels"]]
    counts = {key: status[key] for key in ("method", "predictions", "settled", "pending", "unmatched")}
    return counts | {"levels": levels}


def check_retries(record, predict, observe):
    sent = record["sent"]
    assert as_released(predict(sent["predictions"]), sent["replies"]) == sent["replies"]
    counts = observe(record["sent_outcomes"])
    assert (counts["stored"], counts["duplicates"]) == (0, len(record["sent_outcomes"]))


def settle_waiting_rows(record, predict, observe):
    observe(record["outcomes_of_pending"])
    predict(record["predictions_of_early"])
    observe(record["outcomes_of_pending"])  # Waits until the early outcomes have settled too.


def check_next_intervals(record, predict, observe):
    """`rolling` gives the release's bits. Any other method may improve, but must not start again from nothing."""
    predictions, outcomes = zip(*record["next"], strict=True)
    replies = predict(list(predictions))
    assert {reply["status"] for reply in replies} == {"ready"}
    if record["status"]["method"] == "rolling":
        assert as_released(replies, record["next_replies"]) == record["next_replies"]
    elif "sets" in replies[0]:
        sets = [reply["sets"][0]["classes"] for reply in replies]
        covered = [row["outcome"] in classes for row, classes in zip(outcomes, sets, strict=True)]
        assert sum(covered) / len(sets) == pytest.approx(0.9, abs=0.07)
        assert sum(map(len, sets)) / len(sets) < 2.3
    else:
        for interval in replies[0]["intervals"]:  # One interval follows the latest errors, so it gets more room.
            ideal = 2 * ERRORS.inv_cdf(0.5 + interval["level"] / 2)
            assert 0.6 < (interval["upper"] - interval["lower"]) / ideal < 1.7
        observe(list(outcomes))
        for day, errors in enumerate(np.random.default_rng(0).normal(0, ERRORS.stdev, (8, 12)).tolist(), 11):
            keys = [{"series": "north", "time": f"2024-01-{day}T{2 * hour:02}:00"} for hour in range(12)]
            replies += predict([key | {"horizon": 1, "prediction": 100} for key in keys])
            observe([key | {"outcome": 100 + error} for key, error in zip(keys, errors, strict=True)])
        shares = [_true_coverage(reply["prediction"], reply["intervals"][-1]) for reply in replies]
        assert np.mean(shares) == pytest.approx(0.9, abs=0.06)


def _true_coverage(prediction, interval):
    return ERRORS.cdf(interval["upper"] - prediction) - ERRORS.cdf(interval["lower"] - prediction)
