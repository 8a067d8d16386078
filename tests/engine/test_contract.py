"""What every method promises. Methods are found from the settings, so a new one arrives tested."""

import json
import pickle
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from driftband.engine import methods
from driftband.engine.arrays import texts
from driftband.engine.batch import PredictionRow, Predictions
from driftband.engine.calibrator import Calibrator
from driftband.engine.issued import Sets, pack_status
from driftband.engine.scores import CLASS_SCORES, NUMBER_SCORES
from driftband.model.config import stream_settings
from driftband.model.fields import NO_HORIZON, NO_TIME
from driftband.model.settings import MethodName
from tests.engine.streams import covered, in_batches, run, spans

CASES = [
    (name, kind)
    for name in get_args(MethodName)
    for kind in ("number", "class")
    if kind in methods.find(name, kind).kinds
]
every_method = pytest.mark.parametrize(("name", "kind"), CASES)
every_learner = pytest.mark.parametrize(("name", "kind"), [case for case in CASES if case[0] != "given"])
examples = settings(
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=[HealthCheck.too_slow],
)
HOUR = 3_600_000_000


def make_rows(rng, kind, rows, series=1, extremes=False, fault=False):
    """Predictions with every field, and their outcomes. Values are rounded, so that scores tie."""
    columns = {
        "series": texts(f"s{code}" for code in rng.integers(series, size=rows)),
        "horizon": rng.choice([NO_HORIZON, 2][:series], rows),
        "time": np.where(rng.random(rows) < 0.1, NO_TIME, (480_000 + np.arange(rows)) * HOUR),
        "labels": {"zone": texts(rng.choice(["a", "b", ""], rows, p=[0.8, 0.1, 0.1]).tolist())},
        "features": {"load": np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows))},
        "weight": rng.choice([np.nan, 0.5, 2.0], rows),
    }
    if kind == "class":
        names = [f"c{code}" for code in range(11 if rows > 200 else 64)]  # Some rows name more than a ticket lists.
        table = rng.integers(4, size=(rows, len(names))) + np.eye(len(names))[0]
        table[:, 3:][rng.random((rows, len(names) - 3)) < 0.5] = np.nan  # Rows name different classes.
        table /= np.nansum(table, axis=1, keepdims=True)
        outcomes = texts(rng.choice([*names[:3] * 30, *names[3:], "unheard of"], rows).tolist())
        return Predictions.of(rows, probabilities=dict(zip(names, table.T.copy(), strict=True)), **columns), outcomes
    values = rng.normal(size=(5, rows)).round(1)
    values[2] = np.abs(values[2]) + 0.1
    if extremes:
        gross = rng.random(values.shape) < 0.1
        values[gross] = rng.choice([1.7e308, -1.7e308, 5e-324, 1e154], gross.sum())
    if fault:  # It passes, and so is set aside.
        values[1, rows // 2 : rows * 2 // 3] += 1000
    lower, upper = np.sort(values[3:], axis=0)
    columns |= {"prediction_scale": np.abs(values[2]), "prediction_lower": lower, "prediction_upper": upper}
    return Predictions.of(rows, prediction=values[0], **columns), values[1]


@st.composite
def histories(draw, name, kind, extremes=False):
    """Settings, rows, and an order of events in which outcomes come promptly, late, out of order or never."""
    chosen = stream_settings(
        method=name,
        score=draw(st.sampled_from(CLASS_SCORES if kind == "class" else NUMBER_SCORES)),
        levels=draw(st.sampled_from([[0.8], [0.3, 0.6, 0.9]])),
        window=draw(st.sampled_from([500, 20, 3])),
        gamma=draw(st.sampled_from([0.005, 0.4])),
        sides=draw(st.sampled_from(["both", "both", "lower", "upper"])),
        per_class=kind == "class" and draw(st.booleans()),
        group_by=draw(st.sampled_from([[], ["zone"]])),
    )
    rng, rows = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.sampled_from([150, 60, 2]))
    predictions, outcomes = make_rows(rng, kind, rows, draw(st.integers(1, 2)), extremes, draw(st.booleans()))
    delays = rng.integers(draw(st.sampled_from([1, 4, 40])), size=rows) + 0.5
    order = np.argsort(np.concatenate([np.arange(rows), np.arange(rows) + delays]), kind="stable")
    events = np.concatenate([np.arange(rows), ~np.arange(rows)])[order]
    return chosen, predictions, outcomes, events[(events >= 0) | (rng.random(2 * rows) < 0.95)]


def answers(issued):
    """For each row, all that was issued, exactly."""
    values = issued.names() if isinstance(issued, Sets) else [row.tobytes() for row in issued.bounds]
    if isinstance(issued, Sets) and issued.probabilities is not None:
        for sets, row in zip(values, issued.probabilities.tolist(), strict=True):
            sets.append({name: value for name, value in zip(issued.classes, row, strict=True) if value == value})
    return list(zip(values, pack_status(issued).tolist(), strict=True))


def as_sent(predictions):
    """Without the names that none of these rows gives, as a request would bring them."""
    return replace(
        predictions,
        labels={name: column for name, column in predictions.labels.items() if (column != "").any()},
        **{
            field: {name: part for name, part in reversed(getattr(predictions, field).items()) if (part == part).any()}
            for field in ("features", "probabilities")
        },
    )


def at_once(chosen, predictions, outcomes, events):
    stream = Calibrator(chosen, predictions.kind)
    tickets = stream.blank_tickets(len(predictions))
    return stream, stream.replay(predictions, outcomes, events, tickets), tickets


@every_method
@examples
@given(data=st.data())
def test_batch_cuts_and_restarts_change_no_bit(name, kind, data):
    chosen, predictions, outcomes, events = history = data.draw(histories(name, kind))
    whole, expected, expected_tickets = at_once(*history)
    cuts = sorted(data.draw(st.sets(st.integers(1, len(events)), max_size=12)))

    found, stored, tickets = {}, {}, whole.blank_tickets(len(predictions))
    for part in filter(len, np.split(events, cuts)):
        stream = Calibrator(chosen, kind)
        stream.state.load(stored[key] for key in sorted(stored))
        rows, local = np.unique(np.where(part < 0, ~part, part), return_inverse=True)
        held = tickets[rows]
        issued = stream.replay(as_sent(predictions[rows]), outcomes[rows], np.where(part < 0, ~local, local), held)
        tickets[rows] = held
        found |= zip(part[part >= 0].tolist(), answers(issued[local[part >= 0]]), strict=True)
        stored |= {page[:2]: page for page in stream.state.take_changes()}

    assert found == dict(enumerate(answers(expected)))
    assert tickets.tobytes() == expected_tickets.tobytes()
    assert [stored[key] for key in sorted(stored)] == list(stream.state.pages()) == list(whole.state.pages())
    assert stream.method.describe() == whole.method.describe()


@every_method
@settings(examples, max_examples=6)
@given(data=st.data())
@pytest.mark.slow
def test_issue_and_learn_agree_with_a_replay_and_only_learning_writes(name, kind, data):
    chosen, predictions, outcomes, events = history = data.draw(histories(name, kind))
    whole, expected, _ = at_once(*history)

    stream, found, tickets = Calibrator(chosen, kind), [], {}
    for part in np.split(events, np.flatnonzero(np.diff(events < 0)) + 1):
        if part[0] >= 0:
            before = list(stream.state.pages())
            issued, made = stream.issue(as_sent(predictions[part]))
            assert list(stream.state.pages()) == before
            assert not list(stream.state.take_changes())
            found += answers(issued)
            tickets |= {row: ticket.tobytes() for row, ticket in zip(part.tolist(), made, strict=True)}
        else:  # Tickets come back from the ledger as bytes, which cannot be written to.
            held = np.frombuffer(b"".join(tickets[row] for row in (~part).tolist()), np.uint8)
            held = held.reshape(len(part), stream.method.ticket.itemsize)
            stream.learn(as_sent(predictions[~part]), held, outcomes[~part])
            list(stream.state.take_changes())

    assert found == answers(expected)
    assert list(stream.state.pages()) == list(whole.state.pages())


def as_row(predictions, index):
    sent = vars(as_sent(predictions[index : index + 1]))
    return PredictionRow(
        **{
            field: ({name: part.item() for name, part in value.items()} or None)
            if isinstance(value, dict)
            else value.item()
            for field, value in sent.items()
        }
    )


@every_method
@settings(examples, max_examples=8)
@given(data=st.data())
@pytest.mark.slow
def test_single_rows_give_the_bits_of_a_batch(name, kind, data):
    chosen, predictions, outcomes, events = data.draw(histories(name, kind, extremes=data.draw(st.booleans())))
    shaping = [{}, {"timezone": "Australia/Sydney", "minimum": -1.0, "contain_prediction": True}]
    chosen = stream_settings(chosen, **data.draw(st.sampled_from(shaping)))
    predictions = replace(predictions, horizon=np.where(predictions.horizon > 0, 1001, predictions.horizon))
    whole, expected, expected_tickets = at_once(chosen, predictions, outcomes, events)

    stream, found, tickets, stored = Calibrator(chosen, kind), [], [], {}
    for event in events.tolist():
        if event >= 0:
            values, status, ticket = stream.issue_one(as_row(predictions, event))
            found.append((values if kind == "class" else np.array(values).tobytes(), status))
            tickets.append(ticket)
        else:
            stream.learn_one(as_row(predictions, ~event), tickets[~event], outcomes.tolist()[~event])
            stored |= {page[:2]: page for page in stream.state.take_changes()}

    assert found == answers(expected)
    assert b"".join(tickets) == expected_tickets.tobytes()
    assert [stored[key] for key in sorted(stored)] == list(whole.state.pages())


@every_method
@examples
@given(data=st.data())
@pytest.mark.slow
def test_nothing_depends_on_later_outcomes_or_on_the_time_of_issue(name, kind, data):
    chosen, predictions, outcomes, events = history = data.draw(histories(name, kind))
    past = events[: data.draw(st.integers(1, len(events)))]
    altered = np.full_like(outcomes, "c1" if kind == "class" else 1e6)
    altered[~past[past < 0]] = outcomes[~past[past < 0]]
    restamped = replace(predictions, issued_at=np.arange(len(predictions))[::-1] * HOUR)

    early = past[past >= 0]
    assert answers(at_once(chosen, restamped, altered, events)[1][early]) == answers(at_once(*history)[1][early])


@every_method
@settings(examples, max_examples=40)
@given(data=st.data())
@pytest.mark.slow
def test_results_are_well_formed_whatever_the_numbers(name, kind, data):
    _, predictions, _, _ = history = data.draw(histories(name, kind, extremes=data.draw(st.booleans())))
    before = pickle.dumps(history)
    stream, issued, _ = at_once(*history)

    assert pickle.dumps(history) == before
    assert json.loads(json.dumps(stream.method.describe(), allow_nan=False))["scores"] >= 0
    if kind == "class":
        named = ~np.isnan(predictions.classes()[1])[:, None]
        assert (issued.members[:, 1:] >= issued.members[:, :-1]).all()
        assert (issued.members <= named).all()
        assert (issued.members == named)[issued.warming].all()
    else:
        lower, upper = issued.bounds[:, :, 0], issued.bounds[:, :, 1]
        assert ((lower <= upper) & (lower < np.inf) & (upper > -np.inf)).all()
        assert ((lower[:, 1:] <= lower[:, :-1]) & (upper[:, 1:] >= upper[:, :-1])).all()
        assert (issued.bounds[issued.warming] == [-np.inf, np.inf]).all()


@every_method
def test_an_empty_batch_changes_nothing(name, kind):
    predictions, outcomes = make_rows(np.random.default_rng(0), kind, 0)
    stream = Calibrator(stream_settings(method=name), kind)
    issued, tickets = stream.issue(predictions)
    stream.learn(predictions, tickets, outcomes)
    assert (answers(issued), list(stream.state.pages()), stream.method.describe()["scores"]) == ([], [], 0)


@every_learner
def test_state_stops_growing(name, kind):
    stream, sizes = Calibrator(stream_settings(method=name), kind), []
    for seed in range(3):
        predictions, outcomes = make_rows(np.random.default_rng(seed), kind, 12_000)
        run(stream, outcomes, predictions)
        sizes.append(sum(len(page.data) for page in stream.state.pages()))
    assert 0 < sizes[1] == sizes[2]


@every_learner
def test_a_long_warm_up_is_said_and_moves_no_controller(name, kind):
    predictions, outcomes = make_rows(np.random.default_rng(0), kind, 1400)
    predictions = replace(predictions, time=np.full(1400, NO_TIME))
    events = np.concatenate([in_batches(800, 800), in_batches(1400)[1600:]])
    issued = run(Calibrator(stream_settings(method=name), kind), outcomes, predictions, events)

    assert issued.warming[:800].all()
    assert not issued.warming[800:].any()
    assert covered(issued, outcomes)[800:1000].mean() > 0.83
    assert 0.86 < covered(issued, outcomes)[800:].mean() < 0.96


@pytest.mark.parametrize("name", [name for name, kind in CASES if kind == "number" and name != "given"])
@pytest.mark.parametrize("score", ["absolute", "signed"])
@pytest.mark.parametrize("gross", [1e9, 1.7e308])
def test_gross_errors_do_no_lasting_harm(name, score, gross):
    predictions, outcomes = np.zeros(6000), np.random.default_rng(0).normal(size=6000)
    outcomes[[2, 300]], predictions[[2, 300]] = [gross, -gross], [-gross, gross]
    stream = Calibrator(stream_settings(method=name, score=score))
    issued = run(stream, outcomes, Predictions.of(6000, prediction=predictions))

    assert 0.86 < covered(issued, outcomes)[4000:].mean() < 0.94
    assert 2.8 < np.median(spans(issued)[4000:]) < 4.0  # The ideal width is 3.29.
